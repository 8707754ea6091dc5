//! The built program, driven as a user would.

mod chat;
mod device;
mod gguf;
mod grade;
mod llama_server;
mod models;
mod own_task;
mod parity;
mod run;
mod score;
mod served;
mod server;
mod support;
mod tasks;
mod workloads;
