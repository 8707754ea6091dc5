//! The public library. It builds a spec, calls a job, and wraps the result in types of its own, so
//! that what lies behind them can change.

#![warn(missing_docs)]

mod bench;
mod compare;
mod error;
mod event;
mod model;
mod options;
mod request;
mod run;
mod scores;
mod task;

pub use self::bench::{Bench, Speed};
pub use self::compare::{Change, Compare, Comparison, Verdict};
pub use self::error::Error;
pub use self::event::{Event, Progress};
pub use self::model::Model;
pub use self::options::Options;
pub use self::request::{Prompt, Reply, Request};
pub use self::run::Run;
pub use self::scores::{Score, Scores};
pub use self::task::{Item, Task};
