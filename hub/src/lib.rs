//! Downloads from the Hugging Face hub, into the cache that Python's `huggingface_hub` also uses.
//!
//! [`Repository::open`] pins a revision to a commit, and [`Repository::fetch`] brings one of its
//! files to this machine. Both report to the job's monitor, and stop soon after it is cancelled.

mod cache;
mod cancellable;
mod checksum;
mod client;
mod download;
mod environment;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod http;
mod repository;
mod settings;
#[cfg(test)]
mod tests;
mod transport;

pub use checksum::file_sha256;
pub use http::{HttpClient, asked_wait};
pub use repository::Repository;
pub use settings::Hub;
