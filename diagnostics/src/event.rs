//! The events of a job. They are plain data, so a worker process can pass them on.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The text may quote a file or a model, so a front must escape it.
    Notice { level: Level, text: String },
    /// A stage has begun or advanced.
    Progress(Progress),
    /// The stage of the last progress event has ended, complete or not.
    StageEnded,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// It says what the job is doing.
    Info,
    /// It names something that bears on the results, and is no fault.
    Note,
    /// It names something that may make the results wrong.
    Warning,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// What is being done, such as `downloading model.safetensors`.
    pub stage: String,
    pub unit: Unit,
    /// This includes what an earlier call had done.
    pub done: u64,
    pub total: u64,
    /// The tokens that this stage has computed. A server does not report them.
    pub tokens_computed: u64,
}

/// What a stage counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Bytes,
    Tensors,
    Episodes,
    Requests,
    Windows,
    Layers,
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bytes => "bytes",
            Self::Tensors => "tensors",
            Self::Episodes => "episodes",
            Self::Requests => "requests",
            Self::Windows => "windows",
            Self::Layers => "layers",
        }
    }
}
