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
    pub const NAMED: [(&str, Self); 12] = [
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
        ("q4_0", Self::Mix(Q4_0, MixSize::Small)),
    ];

    /// Returns the type that a matrix runs in. `fused` says that queries, keys and values are one
    /// stored tensor, which has one type.
    pub(crate) fn matrix_type(
        self,
        architecture: &Architecture,
        role: Role,
        fused: bool,
        stored: WeightType,
    ) -> WeightType {
        let (main, size) = match self {
            Self::Auto => return stored,
            Self::Mix(float @ (F32 | F16 | BF16), _) => return float,
            Self::Mix(main, size) => (main, size),
        };
        let layers = architecture.layers.len();
        let sensitive =
            |layer| layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
        let is_70b = layers == 80 && architecture.heads.kv < architecture.heads.query;
        let [_, columns] = architecture.shape(role, TensorKind::Weight);
        let role = match role {
            Role::Embedding if architecture.tied_embeddings => Role::Output,
            Role::Layer(layer, Part::Query | Part::Key) if fused => Role::Layer(layer, Part::Value),
            other => other,
        };
        let wanted = match (role, main, size) {
            (Role::Positions, ..) => F32,
            (Role::Output, ..) if main == Q8_0 || !columns.is_multiple_of(main.block_size()) => {
                Q8_0
            }
            (Role::Output, ..) => Q6K,
            (Role::Layer(layer, Part::Value | Part::Down), _, MixSize::Medium)
                if sensitive(layer) =>
            {
                Q6K
            }
            (Role::Layer(layer, Part::Value), Q4K, _)
                if is_70b || (size == MixSize::Small && layer < 4) =>
            {
                Q5K
            }
            (Role::Layer(layer, Part::Down), Q4K, MixSize::Small) if layer < layers / 8 => Q5K,
            _ => main,
        };
        // Rows that do not fill blocks of 256 take a type with blocks of 32, or else none.
        let smaller_blocks = match wanted {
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
