//! The type that each tensor runs in.

use std::fmt;
use std::str::FromStr;

use corvid_kernels::WeightType;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    /// Each tensor as the checkpoint stores it.
    Auto,
    F32,
    F16,
    Bf16,
}

impl Precision {
    const NAMES: [(Self, &str); 4] =
        [(Self::Auto, "auto"), (Self::F32, "f32"), (Self::F16, "f16"), (Self::Bf16, "bf16")];

    pub(crate) fn matrix_type(self, stored: WeightType) -> WeightType {
        match self {
            Self::Auto => stored,
            Self::F32 => WeightType::F32,
            Self::F16 => WeightType::F16,
            Self::Bf16 => WeightType::BF16,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let name = Self::NAMES.iter().find(|(precision, _)| precision == self);
        formatter.write_str(name.ok_or(fmt::Error)?.1)
    }
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        let unknown = || format!("choose one of {}", Self::NAMES.map(|(_, name)| name).join(", "));
        found.map(|&(precision, _)| precision).ok_or_else(unknown)
    }
}
