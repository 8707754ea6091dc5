//! The built program, driven as a user would.

mod adapters;
mod analogies;
#[cfg(target_os = "linux")]
mod bad_data;
mod bad_models;
mod bench;
mod browser;
mod by_tensor;
mod chat;
mod checkpoints;
mod compare;
mod definitions;
mod device;
mod differential;
mod downloads;
mod forge;
mod gate;
mod gguf;
mod gguf_reading;
mod grade;
mod harness;
mod help;
mod hub;
mod interruption;
mod kv_cache;
mod letters;
mod library;
mod llama_server;
mod mishap;
mod models;
mod n_back;
mod notices;
mod own_task;
mod parity;
mod prefixes;
mod python;
mod quantize;
mod quantized_checkpoints;
mod recommendation;
mod recurrent;
mod report;
mod report_in_browser;
mod run;
mod score;
mod seeded;
mod served;
mod served_budget;
mod served_scores;
mod served_speed;
mod served_thinking;
mod server;
mod shards;
#[cfg(target_os = "linux")]
mod slurm;
#[cfg(unix)]
mod speed_records;
mod statuses;
#[cfg(unix)]
mod submit;
mod support;
mod tasks;
mod temperature;
mod thematic;
mod thinking;
mod verdicts;
mod workloads;
