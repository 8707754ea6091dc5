//! Corvid runs published cognitive experiments on open-weight language models.
//!
//! Most of it is reached through the `corvid` program. This library does two things for a Rust
//! program of your own: [`Model::answer`] scores requests, and [`Model::run`] runs a [`Task`] that
//! you define into a run folder, which `corvid report` and `corvid compare` then read.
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
//! The package's `examples/` folder has a whole program for each.

mod answerer;
mod bench;
mod cli;
mod compare;
mod device;
mod engine;
mod forge;
mod library;
mod machine;
mod memory;
mod python;
mod remote;
mod replicas;
mod report;
mod run;
mod score;
mod slurm;
mod storage;
mod table;
mod text;

pub use cli::main;
pub use library::{Error, Item, Model, Options, Prompt, Reply, Request, Score, Scores, Task};
