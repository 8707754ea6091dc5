//! Plain floats, whose block is one weight.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::Format;

/// The bits of an f16's exponent. They are all set only in NaN and the infinities.
const F16_EXPONENT: i16 = 0x7c00;
/// The bits of a bf16's exponent, and so of the upper half of an f32.
const BF16_EXPONENT: i16 = 0x7f80;

/// Halves are converted through a buffer of this many, since a file's bytes may not be aligned.
const AT_ONCE: usize = 1024;

pub const F32: Format = Format {
    name: "f32",
    block_size: 1,
    type_size: 4,
    table: &[],
    expand: |bytes, values| cast_slice_mut(values).copy_from_slice(bytes),
    is_finite: is_finite::<4, BF16_EXPONENT>,
    quantize: Some(|values, bytes| bytes.copy_from_slice(cast_slice(values))),
};

pub const F16: Format = Format {
    name: "f16",
    type_size: 2,
    expand: widen::<f16>,
    is_finite: is_finite::<2, F16_EXPONENT>,
    quantize: Some(narrow::<f16>),
    ..F32
};

pub const BF16: Format = Format {
    name: "bf16",
    expand: widen::<bf16>,
    is_finite: is_finite::<2, BF16_EXPONENT>,
    quantize: Some(narrow::<bf16>),
    ..F16
};

fn widen<T: Pod>(bytes: &[u8], values: &mut [f32])
where
    [T]: HalfFloatSliceExt,
{
    let mut halves = [T::zeroed(); AT_ONCE];
    for (bytes, values) in bytes.chunks(2 * AT_ONCE).zip(values.chunks_mut(AT_ONCE)) {
        let halves = &mut halves[..values.len()];
        cast_slice_mut(halves).copy_from_slice(bytes);
        halves.convert_to_f32_slice(values);
    }
}

fn narrow<T: Pod>(values: &[f32], bytes: &mut [u8])
where
    [T]: HalfFloatSliceExt,
{
    let mut halves = [T::zeroed(); AT_ONCE];
    for (bytes, values) in bytes.chunks_mut(2 * AT_ONCE).zip(values.chunks(AT_ONCE)) {
        let halves = &mut halves[..values.len()];
        halves.convert_from_f32_slice(values);
        bytes.copy_from_slice(cast_slice(halves));
    }
}

/// The exponent lies in a value's last two bytes. With no early exit, the loop is vectorized.
fn is_finite<const SIZE: usize, const EXPONENT: i16>(bytes: &[u8]) -> bool {
    let values = bytes.as_chunks::<SIZE>().0.iter();
    let bits =
        values.map(|value| i16::from_le_bytes([value[SIZE - 2], value[SIZE - 1]]) & EXPONENT);
    bits.fold(0, i16::max) != EXPONENT
}
