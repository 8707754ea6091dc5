//! Running tasks into a run folder, and reading results out of one.

mod driver;
mod folder;
mod log;
mod manifest;
mod merge;
mod progress;
mod saved;
mod settings;
mod shard;
mod summary;

pub use driver::{Assignment, drive};
pub use folder::{Kept, RunFolder};
pub use manifest::{Launch, LaunchSettings, LocalModel, Manifest, Subject, TaskRecord};
pub use merge::merge;
pub use progress::Progress;
pub use saved::SavedRun;
pub use settings::Settings;
pub use shard::Shard;
pub use summary::Summary;
