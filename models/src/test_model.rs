//! Tiny seeded models that need no files, for checking one device against another.

use std::ops::Range;

use anyhow::Result;
use corvid_kernels::{
    Batch, Draw, KvType, LogitsRequest, Prediction, Previous, Row, Slot, StateLink, StateSlot,
    WeightType, Weights,
};
use rand::{Rng, SeedableRng};
use serde_json::{Map, Value, json};

use crate::architecture::{Architecture, Part, Role, TensorKind};
use crate::config::Config;
use crate::family;
use crate::placement::Placement;
use crate::precision::Precision;

/// This size is no multiple of any kernel's tile.
const VOCABULARY: u32 = 301;

/// These batch sizes cut a prompt of 50 tokens and five branches of 6 so that each kind of matrix
/// product runs.
const BATCHES: [usize; 4] = [41, 33, 5, 1];
const PROMPT: u32 = 50;
const BRANCH: u32 = 6;

pub struct TestModel {
    pub family: &'static str,
    pub precision: Precision,
    architecture: Architecture,
}

/// The answers of a test model on one placement.
pub struct TestOutput {
    pub predictions: Vec<Prediction>,
    /// Each CUDA kernel that gave way to a plainer one, with the reason.
    pub fallbacks: Vec<String>,
}

impl TestModel {
    /// Returns each kind of layer at f32, and a Llama at each kind of precision.
    pub fn all() -> Result<Vec<Self>> {
        let kinds = [
            ("llama", json!({})),
            ("mistral", json!({"sliding_window": 19, "num_key_value_heads": 1})),
            ("qwen2", json!({})),
            ("qwen3", json!({"head_dim": 128})),
            ("phi3", json!({"head_dim": 96, "partial_rotary_factor": 0.75})),
            (
                "gemma2",
                json!({"head_dim": 256, "sliding_window": 19, "attn_logit_softcapping": 4.0}),
            ),
            (
                "gemma3_text",
                json!({"head_dim": 64, "sliding_window": 19, "sliding_window_pattern": 2}),
            ),
            ("glm4", json!({})),
            ("gpt2", json!({})),
            ("bloom", json!({})),
            (
                "qwen3_moe",
                json!({"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 64}),
            ),
            (
                "gpt_oss",
                json!({"num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 64, "sliding_window": 19}),
            ),
            (
                "gemma4_text",
                json!({
                    "num_hidden_layers": 4, "hidden_size": 64, "intermediate_size": 64, "head_dim": 32,
                    "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "full_attention"],
                    "sliding_window": 19, "global_head_dim": 64, "attention_k_eq_v": true,
                    "num_kv_shared_layers": 2, "hidden_size_per_layer_input": 32,
                    "enable_moe_block": true, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 32,
                }),
            ),
            (
                "qwen3_5_text",
                json!({
                    "full_attention_interval": 2, "head_dim": 64,
                    "linear_num_key_heads": 1, "linear_num_value_heads": 2,
                }),
            ),
        ];
        let precisions = ["f16", "bf16", "q8_0", "q5_0", "q4_0", "q5_k_m", "q4_k_m"];
        // Tensor cores serve only 16-bit keys, so the kinds of attention run at f16 too.
        let attention = ["mistral", "qwen3", "phi3", "gemma2", "bloom", "qwen3_5_text"];
        let at_f16 = kinds.clone().into_iter().filter(|(family, _)| attention.contains(family));
        // So do experts and sinks. Each row takes every expert, so that rounding changes no choice.
        let all_active =
            json!({"num_local_experts": 3, "num_experts_per_tok": 3, "intermediate_size": 64});
        let at_f16 = at_f16.chain([("gpt_oss", all_active)]);
        (kinds.into_iter().map(|(family, changes)| Self::new(family, changes, "f32")))
            .chain(at_f16.map(|(family, changes)| Self::new(family, changes, "f16")))
            .chain(precisions.map(|precision| Self::new("llama", json!({}), precision)))
            .collect()
    }

    fn new(family: &'static str, changes: Value, precision: &str) -> Result<Self> {
        let mut config: Map<_, _> = serde_json::from_value(json!({
            "model_type": family, "vocab_size": VOCABULARY, "hidden_size": 256, "intermediate_size": 256,
            "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
            "max_position_embeddings": 128,
        }))?;
        config.extend(serde_json::from_value::<Map<_, _>>(changes)?);
        let architecture = family::read(&mut Config::new(family.into(), config))?.architecture;
        Ok(Self { family, precision: precision.parse().map_err(anyhow::Error::msg)?, architecture })
    }

    /// Returns the type of most of the model's matrices.
    pub fn main_type(&self) -> WeightType {
        match self.precision {
            Precision::Mix(main, _) => main,
            Precision::Auto => WeightType::F32,
        }
    }

    /// Layers that share their keys and values must be on one device.
    pub fn can_be_split(&self) -> bool {
        !self.architecture.attentions().any(|attention| attention.reuses_kv())
    }

    /// Computes every token's log-probability, and a draw, at each node of a small tree.
    pub fn run(&self, placement: &Placement) -> Result<TestOutput> {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        // A split model reads a tied embedding again, for its last device.
        let mut embedding = None;
        let mut read_tensor = |role: Role, kind| {
            let shape @ [rows, columns] = self.architecture.shape(role, kind);
            let bound = (columns as f32).sqrt().recip() * 2.0;
            let (range, dtype) = match (kind, !role.is_matrix()) {
                (TensorKind::Bias, _) => (-0.3..0.3, WeightType::F32),
                _ if matches!(role, Role::Layer(_, Part::DecayRates)) => {
                    (-0.5..0.0, WeightType::F32)
                }
                (TensorKind::Weight, true) => (0.5..1.5, WeightType::F32),
                (TensorKind::Weight, false) => (
                    -bound..bound,
                    self.precision.matrix_type(&self.architecture, role, WeightType::F32),
                ),
            };
            let mut draw =
                || Vec::from_iter((0..rows * columns).map(|_| random.random_range(range.clone())));
            let values = match role {
                Role::Embedding => embedding.get_or_insert_with(draw).clone(),
                _ => draw(),
            };
            Weights::from_f32(shape, &values)?.convert(dtype)
        };
        let kv = if self.main_type() == WeightType::F32 { KvType::F32 } else { KvType::F16 };
        let layers_by_device = vec![
            self.architecture.layer_count() / placement.devices.len();
            placement.devices.len()
        ];
        let mut built =
            placement.build_decoder(&self.architecture, kv, &layers_by_device, &mut read_tensor)?;

        let (rows, parents): (Vec<_>, Vec<_>) =
            (0..BATCHES.iter().sum::<usize>() as u32).map(node).unzip();
        let (mut batch, mut predictions) = (0..0, Vec::new());
        for count in BATCHES {
            batch = batch.end..batch.end + count;
            let (rows, is_recurrent) = (&rows[batch.clone()], self.architecture.state_bytes() > 0);
            let states = if is_recurrent { links(&parents, &batch) } else { Vec::new() };
            let requests =
                Vec::from_iter(rows.iter().enumerate().map(|(index, row)| LogitsRequest {
                    row: index,
                    targets: (0..VOCABULARY).collect(),
                    draws: vec![Draw::new(0.5, 0, row.slot.0)],
                }));
            predictions.extend(built.decoder.forward(&Batch {
                rows,
                logits_requests: &requests,
                parents: &parents,
                states: &states,
            })?);
        }
        Ok(TestOutput { predictions, fallbacks: built.fallbacks })
    }
}

/// Links the rows of a batch, and keeps each state that a later batch starts from.
fn links(parents: &[Option<Slot>], batch: &Range<usize>) -> Vec<StateLink> {
    Vec::from_iter(batch.clone().map(|row| StateLink {
        previous: match parents[row] {
            None => Previous::Start,
            Some(parent) if batch.contains(&parent.index()) => {
                Previous::Row(parent.index() - batch.start)
            }
            Some(Slot(parent)) => Previous::Kept(StateSlot(parent)),
        },
        keep:
            parents[batch.end..].contains(&Some(Slot(row as u32))).then_some(StateSlot(row as u32)),
    }))
}

/// Returns the tree's row at a slot, and its parent.
fn node(slot: u32) -> (Row, Option<Slot>) {
    let position = slot.checked_sub(PROMPT).map_or(slot, |beyond| PROMPT + beyond % BRANCH);
    let parent = if position == PROMPT { Some(PROMPT - 1) } else { slot.checked_sub(1) };
    (
        Row { token: (VOCABULARY - 1 + slot * 97) % VOCABULARY, position, slot: Slot(slot) },
        parent.map(Slot),
    )
}
