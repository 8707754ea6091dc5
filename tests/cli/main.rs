//! The built program, driven as a user would.

mod parity;
mod run;
mod score;
mod support;
mod tasks;
mod workloads;
