//! Corvid is a benchmark runner for open-weight language models.
//!
//! This library does from Rust what the `corvid` program does from a shell. A [`Model`], local or
//! served, answers [`Request`]s and runs a [`Task`] that is built in or your own. [`Compare`] tells
//! what quantization cost, and [`Bench`] measures speed. [`Options`] go with all three, and take a
//! callback for progress.
//!
//! ```no_run
//! use corvid::{Model, Request};
//!
//! let mut model = Model::load("HuggingFaceTB/SmolLM2-135M")?;
//! let request = Request::score("Hot is to cold as up is to", [" down", " warm"]);
//! let replies = model.answer([request])?;
//! println!("{:?}", replies[0].logprobs());
//! # Ok::<(), corvid::Error>(())
//! ```
//!
//! The package's `examples/` folder has whole programs.

mod backends;
mod cli;
mod context;
mod jobs;
mod library;
mod machine;
mod records;
mod report;
mod sandbox;
mod table;
mod terminal;
mod text;

pub use cli::{main, main_with};
pub use library::{
    Bench, Change, Compare, Comparison, Error, Event, Item, Model, Options, Progress, Prompt,
    Reply, Request, Run, Score, Scores, Speed, Task, Verdict,
};
