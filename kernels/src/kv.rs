//! The types of the KV cache. The quantized ones hold what llama.cpp's do.
//!
//! As there, queries are rounded to Q8_0 before they meet quantized keys. All else is done in floats.

use std::fmt;

use half::f16;

use crate::WeightType;

/// The number of values that share a scale in a quantized cache.
pub(crate) const KV_BLOCK: usize = 32;

/// A block of queries is scaled as if its largest were at least this, so that no gain overflows.
pub(crate) const LEAST_QUERY: f32 = 1e-30;

/// The type in which keys and values are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KvType {
    F32,
    F16,
    Q8_0,
    Q4_0,
}

/// The sizes of the Hadamard transforms that spread a head's outliers before it is quantized.
///
/// Such a transform keeps dot products and is its own inverse. So queries take the keys' transform,
/// and attention's output takes the values' once more.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Hadamard {
    pub keys: usize,
}

impl Hadamard {
    pub const VALUES: usize = 64;
}

impl KvType {
    pub const ALL: [Self; 4] = [Self::F32, Self::F16, Self::Q8_0, Self::Q4_0];

    /// Returns the bits of one value, without its share of a scale.
    pub(crate) const fn bits(self) -> usize {
        match self {
            Self::F32 => 32,
            Self::F16 => 16,
            Self::Q8_0 => 8,
            Self::Q4_0 => 4,
        }
    }

    pub(crate) const fn is_quantized(self) -> bool {
        self.bits() < 16
    }

    /// Returns the number that a head's size must be a multiple of.
    pub fn block_size(self) -> usize {
        if self.is_quantized() { KV_BLOCK } else { 1 }
    }

    /// Returns the size of so many `values`, which are whole blocks.
    pub fn bytes(self, values: usize) -> usize {
        let scales = if self.is_quantized() { values / KV_BLOCK } else { 0 };
        values * self.bits() / 8 + scales * size_of::<f16>()
    }

    /// Returns the transforms that llama.cpp gives heads of this size, if it gives them any.
    #[inline(always)]
    pub(crate) fn hadamard(self, head_size: usize) -> Option<Hadamard> {
        (self.is_quantized() && head_size.is_multiple_of(Hadamard::VALUES))
            .then(|| Hadamard { keys: 1 << head_size.trailing_zeros() })
    }

    /// Writes one block of a quantized type: its scale in f16, and then its levels.
    pub(crate) fn quantize(self, values: &[f32], block: &mut [u8]) {
        let dtype = if self == Self::Q8_0 { WeightType::Q8_0 } else { WeightType::Q4_0 };
        block.fill(0);
        dtype.format().quantize.expect("both types have a quantizer")(values, block);
        // Rounding would turn a NaN into a number, and so hide an overflow.
        if values.iter().any(|value| !value.is_finite()) {
            block[..size_of::<f16>()].copy_from_slice(&f16::NAN.to_le_bytes());
        }
    }
}

impl fmt::Display for KvType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}
