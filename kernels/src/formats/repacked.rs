//! Blocks for the checkpoints that keep their scales apart from their levels, such as GPTQ's.
//!
//! A block is a header and then its levels. The header opens with an f32, so it holds a scale of any
//! type exactly. Of each 32 levels of 4 bits, the first 16 are the low nibbles. A group that is longer
//! than a block repeats its header.

use std::array::from_fn;

use half::f16;

use super::field::{Field, word};
use super::{Format, PART, WeightType};

/// What a block's levels stand for, and what follows the scale in its header.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Grid {
    /// `scale · (level - zero)`, with a byte for the zero point and a spare one.
    Int4,
    Int8,
    /// `scale · level + offset`, with an f32 for the offset.
    Affine4,
    Affine8,
    /// The scale times a float of 8 bits (E4M3).
    Fp8,
    /// The scale times one of [`NF4_VALUES`].
    Nf4,
    /// Floats of 4 bits (E2M1), with an E4M3 scale for each 16. The first scale multiplies those, or if
    /// it is negative, its size divides them.
    Nvfp4,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum BlockLength {
    Of32,
    Of64,
    Of128,
}

/// The quantiles of a normal distribution that QLoRA defines.
#[rustfmt::skip]
pub const NF4_VALUES: [f32; 16] = [
    -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036, 0.0,
    0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617, 0.722_956_84, 1.0,
];

const E2M1_VALUES: [f32; 16] =
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0];

/// An E4M3 is the upper bits of an f16 that is 256 times smaller, but for the one code for NaN.
static E4M3_VALUES: [f32; 256] = {
    let (mut values, mut code) = ([f32::NAN; 256], 0);
    while code < 256 {
        if code & 0x7f != 0x7f {
            let bits = ((code & 0x80) << 8 | (code & 0x7f) << 7) as u16;
            values[code] = f16::from_bits(bits).to_f32_const() * 256.0;
        }
        code += 1;
    }
    values
};

/// The tensor's scale in NVFP4, which is positive.
#[derive(Clone, Copy)]
pub enum TensorScale {
    Factor(f32),
    Divisor(f32),
}

/// The start of a block. It may be longer than the block's type takes.
#[derive(Clone, Copy)]
pub struct BlockHeader([u8; 12]);

impl BlockHeader {
    fn new(scale: f32, rest: &[u8]) -> Self {
        let mut bytes = [0; 12];
        bytes[..4].copy_from_slice(&scale.to_le_bytes());
        bytes[4..].iter_mut().zip(rest).for_each(|(to, from)| *to = *from);
        Self(bytes)
    }

    pub fn scaled(scale: f32) -> Self {
        Self::new(scale, &[])
    }

    pub fn with_zero_point(scale: f32, zero: u8) -> Self {
        Self::new(scale, &[zero])
    }

    pub fn with_offset(scale: f32, offset: f32) -> Self {
        Self::new(scale, &offset.to_le_bytes())
    }

    /// Takes the E4M3 `scales` from the block's first on.
    pub fn with_scales(tensor_scale: TensorScale, scales: &[u8]) -> Self {
        match tensor_scale {
            TensorScale::Factor(factor) => Self::new(factor, scales),
            TensorScale::Divisor(divisor) => Self::new(-divisor, scales),
        }
    }

    /// Returns the header of an MXFP4 block, whose levels lie as these types' do.
    pub fn exponent(exponent: u8) -> Self {
        Self([exponent; 12])
    }
}

impl Grid {
    const ALL: [Self; 7] =
        [Self::Int4, Self::Int8, Self::Affine4, Self::Affine8, Self::Fp8, Self::Nf4, Self::Nvfp4];

    const fn bits(self) -> usize {
        if matches!(self, Self::Int8 | Self::Affine8 | Self::Fp8) { 8 } else { 4 }
    }

    const fn header_bytes(self, weights: usize) -> usize {
        match self {
            Self::Int4 | Self::Int8 => 6,
            Self::Affine4 | Self::Affine8 => 8,
            Self::Fp8 | Self::Nf4 => 4,
            Self::Nvfp4 => 4 + weights / PART,
        }
    }

    #[inline(always)]
    fn weights(self, block: &[u8], part: usize, levels: [u8; PART]) -> [f32; PART] {
        let scale = f32::from_bits(word(block, 0));
        let looked_up = |table: &[f32], scale: f32| {
            from_fn(|index| scale * table[usize::from(levels[index]) % table.len()])
        };
        match self {
            Self::Int4 | Self::Int8 => {
                from_fn(|index| scale * (f32::from(levels[index]) - f32::from(block[4])))
            }
            Self::Affine4 | Self::Affine8 => {
                let offset = f32::from_bits(word(block, 4));
                from_fn(|index| scale * f32::from(levels[index]) + offset)
            }
            Self::Fp8 => looked_up(&E4M3_VALUES, scale),
            Self::Nf4 => looked_up(&NF4_VALUES, scale),
            Self::Nvfp4 => {
                let own = E4M3_VALUES[usize::from(block[4 + part])];
                looked_up(&E2M1_VALUES, if scale < 0.0 { own / -scale } else { own * scale })
            }
        }
    }

    pub(super) fn format(self, length: BlockLength) -> Format {
        macro_rules! formats {
            ($grid:ident, $name:literal) => {{
                const GRID: usize = Grid::$grid as usize;
                match length {
                    BlockLength::Of32 => format::<GRID, 32>(concat!($name, "_b32")),
                    BlockLength::Of64 => format::<GRID, 64>(concat!($name, "_b64")),
                    BlockLength::Of128 => format::<GRID, 128>(concat!($name, "_b128")),
                }
            }};
        }
        match self {
            Self::Int4 => formats!(Int4, "int4"),
            Self::Int8 => formats!(Int8, "int8"),
            Self::Affine4 => formats!(Affine4, "affine4"),
            Self::Affine8 => formats!(Affine8, "affine8"),
            Self::Fp8 => formats!(Fp8, "fp8"),
            Self::Nf4 => formats!(Nf4, "nf4"),
            Self::Nvfp4 => formats!(Nvfp4, "nvfp4"),
        }
    }
}

impl WeightType {
    /// Returns the type with the longest blocks that divide both a `group` and a row of `columns`.
    pub fn repacked(grid: Grid, group: usize, columns: usize) -> Option<Self> {
        let lengths = [BlockLength::Of128, BlockLength::Of64, BlockLength::Of32];
        lengths.into_iter().map(|length| Self::Repacked(grid, length)).find(|dtype| {
            [group, columns].iter().all(|&size| size > 0 && size.is_multiple_of(dtype.block_size()))
        })
    }

    /// Returns each grid at one length of block, and among them each length.
    pub(super) fn some_repacked() -> impl Iterator<Item = Self> {
        let lengths =
            [BlockLength::Of128, BlockLength::Of32, BlockLength::Of64].into_iter().cycle();
        Grid::ALL.into_iter().zip(lengths).map(|(grid, length)| Self::Repacked(grid, length))
    }

    /// Returns the place of the levels in a block that is a header and then those.
    pub(crate) fn levels(self) -> Option<Field> {
        match self {
            Self::Repacked(grid, _) => Some(levels(grid, self.block_size())),
            Self::Mxfp4 => Some(super::mxfp4::INDICES),
            _ => None,
        }
    }
}

const fn levels(grid: Grid, weights: usize) -> Field {
    Field { start: grid.header_bytes(weights), bits: grid.bits(), run: PART }
}

/// Writes a block, whose levels lie in `field`.
pub(crate) fn write_block(block: &mut [u8], field: Field, header: BlockHeader, levels: &[u8]) {
    let (head, body) = block.split_at_mut(field.start);
    head.copy_from_slice(&header.0[..field.start]);
    if field.bits == 8 {
        return body.copy_from_slice(levels);
    }
    let pairs = levels.as_chunks::<PART>().0.as_chunks().0;
    for (bytes, [low, high]) in body.as_chunks_mut::<PART>().0.iter_mut().zip(pairs) {
        *bytes = from_fn(|index| low[index] & 15 | high[index] << 4);
    }
}

/// A grid is passed by its place in [`Grid::ALL`], since an enum cannot be a constant parameter.
const fn format<const GRID: usize, const WEIGHTS: usize>(name: &'static str) -> Format {
    Format {
        name,
        block_size: WEIGHTS,
        type_size: block_bytes(Grid::ALL[GRID], WEIGHTS),
        table: &[],
        expand: expand::<GRID, WEIGHTS>,
        is_finite: is_finite::<GRID, WEIGHTS>,
        quantize: None,
    }
}

const fn block_bytes(grid: Grid, weights: usize) -> usize {
    grid.header_bytes(weights) + weights * grid.bits() / 8
}

fn expand<const GRID: usize, const WEIGHTS: usize>(bytes: &[u8], values: &mut [f32]) {
    let grid = const { Grid::ALL[GRID] };
    let blocks = bytes.chunks_exact(block_bytes(grid, WEIGHTS));
    for (block, values) in blocks.zip(values.as_chunks_mut::<WEIGHTS>().0) {
        for (part, values) in values.as_chunks_mut().0.iter_mut().enumerate() {
            *values = grid.weights(block, part, levels(grid, WEIGHTS).part(block, part));
        }
    }
}

/// A level of FP8 can itself be NaN, so the blocks are expanded.
fn is_finite<const GRID: usize, const WEIGHTS: usize>(bytes: &[u8]) -> bool {
    let mut values = [0.0; WEIGHTS];
    bytes.chunks_exact(block_bytes(Grid::ALL[GRID], WEIGHTS)).all(|block| {
        expand::<GRID, WEIGHTS>(block, &mut values);
        values.iter().fold(true, |all, value| all & value.is_finite())
    })
}
