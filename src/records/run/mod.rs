//! The run folder: its manifest, its trials and their summary.

mod folder;
mod log;
mod manifest;
mod pairs;
mod saved;
mod shard;
mod summary;

pub use folder::{RunFolder, SavedEpisodes};
pub use log::{EpisodeKey, Index};
pub use manifest::{Launch, LocalModel, Manifest, ModelRecord, TaskRecord};
pub use pairs::{TrialPair, pair_trials, pair_values};
pub use saved::SavedRun;
pub use shard::Shard;
pub use summary::Summary;

pub const MANIFEST: &str = "manifest.json";
pub const TRIALS: &str = "trials.jsonl";
pub const SUMMARY: &str = "summary.json";
