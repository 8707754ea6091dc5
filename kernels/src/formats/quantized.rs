//! Blocks of small integers, with a scale and perhaps an offset for each 16 or more.

use super::{Format, Quantize};

/// So many neighbouring weights share a scale in every type.
pub const PART: usize = 16;

/// Sixteen neighbouring weights, each of which is `scale · level + offset`.
pub struct Part {
    pub levels: [i8; PART],
    pub scale: f32,
    pub offset: f32,
}

impl Part {
    /// Takes `zero` from each of the `stored` levels.
    #[inline(always)]
    pub fn centred(stored: [u8; PART], zero: u8, scale: f32) -> Self {
        Self { levels: stored.map(|level| level.wrapping_sub(zero) as i8), scale, offset: 0.0 }
    }

    #[inline(always)]
    pub fn with_offset(stored: [u8; PART], scale: f32, offset: f32) -> Self {
        Self { offset, ..Self::centred(stored, 0, scale) }
    }

    /// Takes each level from a table of signed bytes.
    #[inline(always)]
    pub fn looked_up(indices: [u8; PART], table: &[u8], scale: f32) -> Self {
        Self::centred(indices.map(|index| table[usize::from(index)]), 0, scale)
    }
}

pub trait Quantized: Copy + 'static {
    const NAME: &str;
    /// The number of weights in a block.
    const WEIGHTS: usize;
    const BYTES: usize;
    const TABLE: &[u8] = &[];
    /// Writes one block, with the bytes that `llama-quantize` writes when it has no importance matrix.
    const QUANTIZE: Option<Quantize> = None;

    const FORMAT: Format = Format {
        name: Self::NAME,
        block_size: Self::WEIGHTS,
        type_size: Self::BYTES,
        table: Self::TABLE,
        expand: expand::<Self>,
        is_finite: is_finite::<Self>,
        quantize: if Self::QUANTIZE.is_some() { Some(quantize::<Self>) } else { None },
    };

    /// Reads what the block's parts share, and returns a function from a part's number to the part.
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part;
}

fn expand<Q: Quantized>(bytes: &[u8], values: &mut [f32]) {
    for (block, values) in bytes.chunks_exact(Q::BYTES).zip(values.chunks_exact_mut(Q::WEIGHTS)) {
        let part = Q::parts(block);
        for (index, values) in values.as_chunks_mut().0.iter_mut().enumerate() {
            let Part { levels, scale, offset } = part(index);
            *values = levels.map(|level| scale * f32::from(level) + offset);
        }
    }
}

/// A block's floats are factors of all its parts, so the first part tells.
fn is_finite<Q: Quantized>(bytes: &[u8]) -> bool {
    bytes.chunks_exact(Q::BYTES).all(|block| {
        let Part { scale, offset, .. } = Q::parts(block)(0);
        (scale * f32::from(i8::MIN) + offset).is_finite()
    })
}

fn quantize<Q: Quantized>(values: &[f32], bytes: &mut [u8]) {
    let Some(quantize) = Q::QUANTIZE else { return };
    for (values, block) in values.chunks_exact(Q::WEIGHTS).zip(bytes.chunks_exact_mut(Q::BYTES)) {
        quantize(values, block);
    }
}

/// Adds `zero` to each level of a table.
pub const fn unsigned(levels: [i8; 16], zero: u8) -> [u8; 16] {
    let (mut unsigned, mut index) = ([0; 16], 0);
    while index < 16 {
        unsigned[index] = zero.wrapping_add_signed(levels[index]);
        index += 1;
    }
    unsigned
}
