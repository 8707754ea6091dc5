//! The types that weights are stored in, with one file for each.
//!
//! A type needs only a [`Format`]: the size of its blocks and their exact expansion. Every backend can
//! then multiply by it. Most are [`Quantized`] blocks of integers, and those that are common enough to
//! pay for it are also [`Tuned`](crate::cpu::Tuned).

mod field;
mod fit;
mod floats;
mod grid;
mod iq1_m;
mod iq1_s;
mod iq2_s;
mod iq2_xs;
mod iq2_xxs;
mod iq3_s;
mod iq3_xxs;
mod iq4_nl;
mod iq4_xs;
mod mxfp4;
mod nvfp4;
mod q2_k;
mod q3_k;
mod q4_0;
mod q4_1;
mod q4_k;
mod q5_0;
mod q5_1;
mod q5_k;
mod q6_k;
mod q8_0;
mod q8_k;
mod quantized;
pub(crate) mod random;
mod repacked;

pub(crate) use self::field::{Field, SplitField};
pub(crate) use self::quantized::{PART, Quantized};
pub(crate) use self::repacked::write_block;
pub use self::repacked::{BlockHeader, BlockLength, Grid, NF4_VALUES, TensorScale};
pub(crate) use self::{
    iq1_m::Iq1M, iq1_s::Iq1S, iq2_s::Iq2S, iq2_xs::Iq2Xs, iq2_xxs::Iq2Xxs, iq3_s::Iq3S,
    iq3_xxs::Iq3Xxs, iq4_nl::Iq4Nl, iq4_xs::Iq4Xs, mxfp4::Mxfp4, nvfp4::Nvfp4, q2_k::Q2K,
    q3_k::Q3K, q4_0::Q4_0, q4_1::Q4_1, q4_k::Q4K, q5_0::Q5_0, q5_1::Q5_1, q5_k::Q5K, q6_k::Q6K,
    q8_0::Q8_0, q8_k::Q8K,
};

/// How a row of weights is stored: as a sequence of blocks, each of which can be expanded alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WeightType {
    F32,
    F16,
    BF16,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q2K,
    Q3K,
    Q4K,
    Q5K,
    Q6K,
    Q8K,
    Iq1S,
    Iq1M,
    Iq2Xxs,
    Iq2Xs,
    Iq2S,
    Iq3Xxs,
    Iq3S,
    Iq4Nl,
    Iq4Xs,
    Mxfp4,
    Nvfp4,
    /// What a safetensors checkpoint's own quantization is put into.
    Repacked(Grid, BlockLength),
}

/// What a type's file says about it. Each function takes any whole number of blocks.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub name: &'static str,
    /// The number of weights in a block.
    pub block_size: usize,
    /// The number of bytes in a block.
    pub type_size: usize,
    /// The fixed values that a block holds indices of, if it does.
    #[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "CUDA's sources are given it"))]
    pub table: &'static [u8],
    pub expand: fn(&[u8], &mut [f32]),
    pub is_finite: fn(&[u8]) -> bool,
    pub quantize: Option<Quantize>,
}

/// Writes blocks over bytes that are zero.
pub(crate) type Quantize = fn(&[f32], &mut [u8]);

impl WeightType {
    /// The types that a GGUF can hold, by their numbers there.
    #[rustfmt::skip]
    pub const GGML: [(u32, Self); 25] = [
        (0, Self::F32), (1, Self::F16), (2, Self::Q4_0), (3, Self::Q4_1), (6, Self::Q5_0),
        (7, Self::Q5_1), (8, Self::Q8_0), (10, Self::Q2K), (11, Self::Q3K), (12, Self::Q4K),
        (13, Self::Q5K), (14, Self::Q6K), (15, Self::Q8K), (16, Self::Iq2Xxs), (17, Self::Iq2Xs),
        (18, Self::Iq3Xxs), (19, Self::Iq1S), (20, Self::Iq4Nl), (21, Self::Iq3S), (22, Self::Iq2S),
        (23, Self::Iq4Xs), (29, Self::Iq1M), (30, Self::BF16), (39, Self::Mxfp4), (40, Self::Nvfp4),
    ];

    /// Returns every type, but each grid of the repacked ones at only one length of block.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::GGML.into_iter().map(|(_, dtype)| dtype).chain(Self::some_repacked())
    }

    pub(crate) fn format(self) -> Format {
        match self {
            Self::F32 => floats::F32,
            Self::F16 => floats::F16,
            Self::BF16 => floats::BF16,
            Self::Q4_0 => Q4_0::FORMAT,
            Self::Q4_1 => Q4_1::FORMAT,
            Self::Q5_0 => Q5_0::FORMAT,
            Self::Q5_1 => Q5_1::FORMAT,
            Self::Q8_0 => Q8_0::FORMAT,
            Self::Q2K => Q2K::FORMAT,
            Self::Q3K => Q3K::FORMAT,
            Self::Q4K => Q4K::FORMAT,
            Self::Q5K => Q5K::FORMAT,
            Self::Q6K => Q6K::FORMAT,
            Self::Q8K => Q8K::FORMAT,
            Self::Iq1S => Iq1S::FORMAT,
            Self::Iq1M => Iq1M::FORMAT,
            Self::Iq2Xxs => Iq2Xxs::FORMAT,
            Self::Iq2Xs => Iq2Xs::FORMAT,
            Self::Iq2S => Iq2S::FORMAT,
            Self::Iq3Xxs => Iq3Xxs::FORMAT,
            Self::Iq3S => Iq3S::FORMAT,
            Self::Iq4Nl => Iq4Nl::FORMAT,
            Self::Iq4Xs => Iq4Xs::FORMAT,
            Self::Mxfp4 => Mxfp4::FORMAT,
            Self::Nvfp4 => Nvfp4::FORMAT,
            Self::Repacked(grid, length) => grid.format(length),
        }
    }

    /// Returns the number of weights in a block.
    pub fn block_size(self) -> usize {
        self.format().block_size
    }

    /// Returns the number of bytes in a block.
    pub fn type_size(self) -> usize {
        self.format().type_size
    }

    /// Tells whether weights of another type can be converted to this one.
    pub fn has_quantizer(self) -> bool {
        self.format().quantize.is_some()
    }

    pub fn from_ggml_id(id: u32) -> Option<Self> {
        Self::GGML.iter().find(|(own, _)| *own == id).map(|&(_, dtype)| dtype)
    }

    pub fn ggml_id(self) -> Option<u32> {
        Self::GGML.iter().find(|(_, own)| *own == self).map(|&(id, _)| id)
    }

    /// Returns the values of whole blocks.
    pub(crate) fn expand(self, bytes: &[u8]) -> Vec<f32> {
        let mut values = vec![0.0; bytes.len() / self.type_size() * self.block_size()];
        (self.format().expand)(bytes, &mut values);
        values
    }
}

/// Returns the type's usual name, such as `bf16` or `q4_k`.
pub fn type_name(dtype: WeightType) -> String {
    dtype.format().name.into()
}
