//! The type that keys and values are cached in.

use std::fmt;
use std::str::FromStr;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::KvType;
use serde::{Deserialize, Serialize};

use crate::architecture::Architecture;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum KvPrecision {
    /// The cache is f32 beside weights of f32, and otherwise f16.
    #[default]
    Auto,
    Fixed(KvType),
}

impl KvPrecision {
    /// Returns the type that was asked for, unless that is `auto`.
    pub fn fixed(self) -> Option<KvType> {
        if let Self::Fixed(kv) = self { Some(kv) } else { None }
    }

    /// Refuses a network whose heads are not whole blocks.
    pub(crate) fn check(self, architecture: &Architecture) -> Result<()> {
        let block = self.fixed().map_or(1, KvType::block_size);
        let mut sizes = architecture.head_shapes().into_iter().map(|heads| heads.size);
        if let Some(size) = sizes.find(|size| !size.is_multiple_of(block)) {
            refuse!(
                "a {self} KV cache holds blocks of {block} values, which do not divide this model's head size of {size}; pass --kv-precision f16"
            );
        }
        Ok(())
    }
}

impl fmt::Display for KvPrecision {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto => formatter.write_str("auto"),
            Self::Fixed(kv) => kv.fmt(formatter),
        }
    }
}

impl FromStr for KvPrecision {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let all = || [Self::Auto].into_iter().chain(KvType::ALL.map(Self::Fixed));
        let unknown = || Vec::from_iter(all().map(String::from)).join(", ");
        let found = all().find(|own| own.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| format!("for the KV cache, choose one of {}", unknown()))
    }
}

impl From<KvPrecision> for String {
    fn from(precision: KvPrecision) -> Self {
        precision.to_string()
    }
}

impl TryFrom<String> for KvPrecision {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}
