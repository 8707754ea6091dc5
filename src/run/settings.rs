//! How a launch ran its model, as the manifest records it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Settings {
    /// `cpu`, or each GPU with its own name.
    pub device: String,
    /// How many copies of the model ran, one on each device, if there were several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<usize>,
    /// How many layers each device took, if one copy was split over several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers_by_device: Vec<usize>,
    pub kernels: String,
    /// Each CUDA kernel that gave way to the portable one, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernel_fallbacks: Vec<String>,
    pub threads: usize,
    pub batch_tokens: usize,
    pub kv_tokens: usize,
}
