//! What mixes of tensor types lose: the results of `compare --by-tensor` and of `quantize`.

use std::collections::BTreeMap;

use serde::Serialize;

/// How far a mix's predictions lie from the original's.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Loss {
    /// The mean KL divergence over the whole vocabulary, in nats.
    pub kl: f64,
    /// Each window or item counts as one draw, so a few give no interval.
    pub ci95: Option<[f64; 2]>,
    pub top_agreement: f64,
}

/// The tokens that a loss was measured on.
#[derive(Debug, Clone, Serialize)]
pub struct SampleRecord {
    /// The text's path, or the tasks' names.
    pub source: String,
    /// The number of windows or items.
    pub sequences: usize,
    pub positions: usize,
}

#[derive(Debug, Serialize)]
pub struct TensorLosses {
    pub model: String,
    pub base: String,
    pub precision: String,
    pub sample: SampleRecord,
    /// Every tensor is quantized at once here.
    pub total: TensorGroup,
    /// The kind that loses most comes first.
    pub kinds: Vec<TensorGroup>,
    pub bands: Vec<TensorGroup>,
    pub notices: Vec<String>,
}

impl TensorLosses {
    pub const FILE: &str = "by-tensor.json";
}

/// Tensors that were quantized while all others stayed as they are stored.
#[derive(Debug, Serialize)]
pub struct TensorGroup {
    pub name: String,
    /// The number of its tensors that have each type.
    pub types: BTreeMap<String, usize>,
    /// This is negative where the precision is wider than the stored one.
    pub bytes_saved: i64,
    #[serde(flatten)]
    pub loss: Loss,
    /// A group that saves nothing has none.
    pub kl_per_gib_saved: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Quantization {
    pub model: String,
    pub out: String,
    pub bytes: usize,
    /// The stock mix that the file holds, or `searched`.
    pub mix: String,
    /// For each kind of matrix, the number that have each type.
    pub kinds: BTreeMap<String, BTreeMap<String, usize>>,
    pub tensor_types: BTreeMap<String, String>,
    pub searched_on: Option<SampleRecord>,
    /// No search saw these tokens.
    pub measured_on: Option<SampleRecord>,
    #[serde(flatten)]
    pub loss: Option<Loss>,
    pub nearest_stock: Option<StockRival>,
    pub notices: Vec<String>,
}

/// The stock mix whose size is nearest a searched one's, measured on the same tokens.
#[derive(Debug, Serialize)]
pub struct StockRival {
    pub mix: String,
    pub bytes: usize,
    #[serde(flatten)]
    pub loss: Loss,
    /// The searched mix's KL over this one's, unless this one loses nothing.
    pub kl_ratio: Option<f64>,
    pub kl_ratio_ci95: Option<[f64; 2]>,
}
