//! The built program, driven as a user would.

mod chat;
mod forge;
mod gguf;
mod grade;
mod models;
mod own_task;
mod parity;
mod run;
mod score;
mod served;
mod server;
mod support;
mod tasks;
mod thematic;
mod workloads;
