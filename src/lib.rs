//! Corvid runs published cognitive experiments on open-weight language models.
//!
//! Its interface is the `corvid` program. `docs/architecture.md` describes how it is built.

mod answerer;
mod bench;
mod cli;
mod compare;
mod device;
mod engine;
mod forge;
mod machine;
mod memory;
mod python;
mod remote;
mod report;
mod run;
mod score;
mod slurm;
mod storage;
mod table;

pub use cli::main;
