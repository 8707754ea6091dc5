//! The type that each tensor runs in.

use std::fmt;
use std::str::FromStr;

use corvid_kernels::WeightType::{self, *};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::architecture::{Architecture, Part, Role, TensorKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    /// Each tensor keeps the type that the checkpoint stores it in.
    Auto,
    /// Most matrices take this type, and some get more bits, as in llama.cpp.
    Mix(WeightType, MixSize),
}

/// The `_s` or `_m` of a K-quant, which says how many sensitive tensors get more bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MixSize {
    Small,
    Medium,
}

impl Precision {
    /// Every precision by its name, from the most exact to the least.
    pub const NAMED: [(&str, Self); 16] = [
        ("auto", Self::Auto),
        ("f32", Self::Mix(F32, MixSize::Small)),
        ("bf16", Self::Mix(BF16, MixSize::Small)),
        ("f16", Self::Mix(F16, MixSize::Small)),
        ("q8_0", Self::Mix(Q8_0, MixSize::Small)),
        ("q6_k", Self::Mix(Q6K, MixSize::Small)),
        ("q5_k_m", Self::Mix(Q5K, MixSize::Medium)),
        ("q5_k_s", Self::Mix(Q5K, MixSize::Small)),
        ("q5_0", Self::Mix(Q5_0, MixSize::Small)),
        ("q4_k_m", Self::Mix(Q4K, MixSize::Medium)),
        ("q4_k_s", Self::Mix(Q4K, MixSize::Small)),
        ("iq4_nl", Self::Mix(Iq4Nl, MixSize::Small)),
        ("iq4_xs", Self::Mix(Iq4Xs, MixSize::Small)),
        ("q4_0", Self::Mix(Q4_0, MixSize::Small)),
        ("q3_k_m", Self::Mix(Q3K, MixSize::Medium)),
        ("q2_k", Self::Mix(Q2K, MixSize::Small)),
    ];

    /// Returns the type that a matrix runs in.
    pub(crate) fn matrix_type(
        self,
        architecture: &Architecture,
        role: Role,
        stored: WeightType,
    ) -> WeightType {
        let (main, size) = match (self, role) {
            // A small error in a router changes which experts run.
            (_, Role::Layer(_, Part::Router | Part::SharedExpertGate)) => return F32,
            (Self::Auto, _) => return stored,
            (Self::Mix(float @ (F32 | F16 | BF16), _), _) => return float,
            (_, Role::LayerInputProjection) => return stored,
            (Self::Mix(main, size), _) => (main, size),
        };
        let [_, columns] = architecture.shape(role, TensorKind::Weight);
        let is_output = match role {
            Role::Embedding | Role::LayerInputEmbedding => architecture.tied_embeddings,
            other => other == Role::Output,
        };
        let wanted = match role {
            _ if is_output && (main == Q8_0 || !columns.is_multiple_of(main.block_size())) => Q8_0,
            _ if is_output => Q6K,
            Role::Positions => F32,
            Role::Layer(layer, part) => type_in_layer(architecture, layer, part, main, size),
            _ => main,
        };
        fitting(wanted, columns)
    }

    /// Returns the type of a matrix that no rule singles out, unless it stays as it is stored.
    pub(crate) fn usual_type(self, columns: usize) -> Option<WeightType> {
        let Self::Mix(main, _) = self else { return None };
        Some(fitting(main, columns))
    }
}

/// Rows that do not fill blocks of 256 take a type with blocks of 32, or else none.
fn fitting(wanted: WeightType, columns: usize) -> WeightType {
    let smaller_blocks = match wanted {
        Q2K | Q3K => Q4_0,
        Iq4Xs => Iq4Nl,
        Q4K => Q5_0,
        Q5K => Q5_1,
        Q6K => Q8_0,
        other => other,
    };
    [wanted, smaller_blocks]
        .into_iter()
        .find(|dtype| columns.is_multiple_of(dtype.block_size()))
        .unwrap_or(F16)
}

/// Returns the type that llama.cpp gives a layer's matrix in a mix.
fn type_in_layer(
    architecture: &Architecture,
    layer: usize,
    part: Part,
    main: WeightType,
    size: MixSize,
) -> WeightType {
    use Part::*;
    let (layers, drafts) = (architecture.layers.len(), usize::from(architecture.draft_layers));
    let gives_values = |&layer: &usize| {
        [Value, DeltaInput].iter().any(|&part| architecture.has(Role::Layer(layer, part)))
    };
    let values_before = |layer| (0..layer).filter(gives_values).count();
    let (index, count) = match part {
        Value | DeltaInput => (values_before(layer), values_before(layers) + drafts),
        _ => (layer, layers + drafts),
    };
    let is_sensitive = index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
    let heads = architecture.first_attention().heads;
    let is_70b = layers == 80 && heads.kv < heads.query;
    let has_8_experts =
        architecture.layers[layer].experts().is_some_and(|experts| experts.count == 8);
    let shares_values = heads.query >= 4 * heads.kv;
    let (is_value, is_down) =
        (matches!(part, Value | DeltaInput), matches!(part, Down | ExpertDown));
    let dtype = match (main, size) {
        _ if has_8_experts && (is_value || part == Key) => Q8_0,
        (Q2K | Q3K | Q4K | Iq4Nl | Iq4Xs, _) if has_8_experts && part == AttentionOutput => Q5K,
        (Q2K, _) if is_value && shares_values => Q4K,
        (Q2K, _) if is_value || is_down || part == AttentionOutput => Q3K,
        (Q3K, _) if (is_value && index < 2) || (is_down && index < count / 16) => Q5K,
        (Q3K, _) if is_value || is_down || part == AttentionOutput => Q4K,
        (Iq4Nl | Iq4Xs, _) if (is_value && shares_values) || (is_down && index < count / 8) => Q5K,
        (Q4K, MixSize::Small) if (is_value && index < 4) || (is_down && index < count / 8) => Q5K,
        (Q4K | Q5K, MixSize::Medium) if (is_value || is_down) && is_sensitive => Q6K,
        _ => main,
    };
    if is_70b && is_value && matches!(dtype, Q3K | Q4K) { Q5K } else { dtype }
}

/// A precision is stored as its name.
impl Serialize for Precision {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Precision {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let named = Self::NAMED.iter().find(|(_, precision)| precision == self);
        formatter.write_str(named.ok_or(fmt::Error)?.0)
    }
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::NAMED.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        let unknown = || format!("choose one of {}", Self::NAMED.map(|(name, _)| name).join(", "));
        found.map(|&(_, precision)| precision).ok_or_else(unknown)
    }
}
