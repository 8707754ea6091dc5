//! The built program, driven as a user would.

mod chat;
mod gguf;
mod models;
mod parity;
mod run;
mod score;
mod support;
mod tasks;
mod workloads;
