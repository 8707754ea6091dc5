//! How a backend turned out to run, as manifests and speed records keep it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum LaunchSettings {
    Local(LocalSettings),
    Served(ServerSettings),
}

impl LaunchSettings {
    pub fn local(&self) -> Option<&LocalSettings> {
        if let Self::Local(settings) = self { Some(settings) } else { None }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LocalSettings {
    /// This is `cpu`, or each GPU with its own name.
    pub device: String,
    /// The number of copies of the model, one on each device, if there were several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<usize>,
    /// The number of layers on each device, if one copy was split over several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers_by_device: Vec<usize>,
    pub kernels: String,
    /// Each CUDA kernel that gave way to a plainer one, with the reason.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernel_fallbacks: Vec<String>,
    pub threads: usize,
    pub batch_tokens: usize,
    pub kv_tokens: usize,
    /// The number of recurrent states that could be kept, if the model has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recurrent_states: Option<usize>,
    /// The memory that those states may take.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_budget_bytes: Option<usize>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ServerSettings {
    pub endpoint: String,
    pub concurrency: usize,
    /// The fields of a request that the server would not take, and so chose for itself.
    pub refused: Vec<String>,
    /// These two are absent if nothing of their kind was scored.
    pub scores_text: Option<bool>,
    pub scores_chat: Option<bool>,
    /// The fields that were sent to switch thinking off, and not refused.
    #[serde(default)]
    pub thinking_switches: Vec<String>,
    /// The replies in which the model thought. It is absent where they were not counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replies_with_trace: Option<u64>,
    /// The server put plain prompts into the model's chat template.
    #[serde(default)]
    pub templates_text: bool,
}
