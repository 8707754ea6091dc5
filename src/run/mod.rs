//! Running tasks into a run folder, and reading results out of one.

mod driver;
mod folder;
mod manifest;
mod progress;
mod saved;
mod settings;
mod summary;

pub use driver::{Assignment, drive};
pub use folder::RunFolder;
pub use manifest::{Launch, LaunchSettings, LocalModel, Manifest, Subject, TaskRecord};
pub use progress::Progress;
pub use saved::SavedRun;
pub use settings::Settings;
pub use summary::Summary;
