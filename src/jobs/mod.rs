//! All that Corvid does, for either front. A job is a plain serializable spec and a function.
//!
//! Each function also takes a [`JobContext`](crate::context::JobContext), through which it reports
//! events, learns that it is cancelled, and starts child processes. It returns its results as data.

pub mod bench;
pub mod by_tensor;
mod cache;
pub mod compare;
pub mod data;
mod datasets;
pub mod doctor;
pub mod dry_run;
mod episodes;
pub mod finished;
mod folder_name;
pub mod forge;
pub mod grade;
pub mod items;
pub mod merge;
pub mod mixes;
mod model_record;
mod os_path;
mod output_file;
pub mod quantize;
pub mod report;
pub mod run;
pub mod score;
pub mod submit;
mod unscored;
pub mod worker;
