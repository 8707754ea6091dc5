//! Finding weights that are NaN or infinite. Left in, they spoil only some answers, or shift them.

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, refuse};
use corvid_kernels::WeightType::{self, *};
use corvid_kernels::{Weights, type_name};
use rayon::prelude::*;

const BLOCKS_PER_CHUNK: usize = 1 << 17;

/// The bits of an f16's exponent. They are all set only in NaN and the infinities.
const F16_EXPONENT: i16 = 0x7c00;
/// The bits of a bf16's exponent, and so of the upper half of an f32.
const BF16_EXPONENT: i16 = 0x7f80;

/// Converts `weights` to `dtype`. Checking the result, not the source, also finds what overflows
/// that type.
pub fn convert(weights: Weights, dtype: WeightType, name: &str) -> Result<Weights> {
    let stored = weights.dtype();
    let converted = weights
        .convert(dtype)
        .or_refuse(|cause| format!("cannot convert '{name}': {cause}; fetch the weights again"))?;
    if !all_finite(&converted) {
        let fix = if dtype == stored { "" } else { "try --precision auto, or " };
        refuse!(
            "'{name}' holds values that are not finite as {}; {fix}fetch the weights again",
            type_name(dtype)
        );
    }
    Ok(converted)
}

/// Only the scales of a quantized block are read, since the rest are integers.
fn all_finite(weights: &Weights) -> bool {
    let (dtype, block) = (weights.dtype(), weights.dtype().type_size());
    weights.bytes().par_chunks(BLOCKS_PER_CHUNK * block).all(|bytes| {
        let scales = |start: usize, size: usize| {
            bytes.chunks_exact(block).map(move |block| &block[start..][..size])
        };
        match dtype {
            F32 => finite::<4, BF16_EXPONENT>(bytes),
            F16 => finite::<2, F16_EXPONENT>(bytes),
            BF16 => finite::<2, BF16_EXPONENT>(bytes),
            Q8K => scales(0, 4).all(finite::<4, BF16_EXPONENT>),
            Q4_0 | Q5_0 | Q8_0 => scales(0, 2).all(finite::<2, F16_EXPONENT>),
            Q4_1 | Q5_1 | Q8_1 | Q4K | Q5K => scales(0, 4).all(finite::<2, F16_EXPONENT>),
            Q2K => scales(block - 4, 4).all(finite::<2, F16_EXPONENT>),
            Q3K | Q6K => scales(block - 2, 2).all(finite::<2, F16_EXPONENT>),
        }
    })
}

/// The exponent lies in a value's last two bytes. With no early exit, the loop is vectorized.
fn finite<const SIZE: usize, const EXPONENT: i16>(bytes: &[u8]) -> bool {
    let values = bytes.as_chunks::<SIZE>().0.iter();
    let bits =
        values.map(|value| i16::from_le_bytes([value[SIZE - 2], value[SIZE - 1]]) & EXPONENT);
    bits.fold(0, i16::max) != EXPONENT
}

#[test]
fn a_damaged_block_is_found_just_when_it_decodes_to_what_is_not_finite() {
    let values = Vec::from_iter((0..512).map(|index| (index as f32).sin()));
    for dtype in [F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K] {
        let sound = Weights::from_f32([2, 256], &values).unwrap().convert(dtype).unwrap();
        let mut found = 0;
        for (start, bits) in (0..sound.bytes().len())
            .step_by(2)
            .flat_map(|start| [0xffffu16, 0x7c00, 0xff80, 0x7bff].map(|bits| (start, bits)))
        {
            let mut bytes = sound.bytes().to_vec();
            bytes[start..start + 2].copy_from_slice(&bits.to_le_bytes());
            let damaged = Weights::new(dtype, [2, 256], bytes).unwrap();
            let expected = damaged.to_f32().unwrap().iter().all(|value| value.is_finite());
            assert_eq!(all_finite(&damaged), expected, "{dtype:?}, {bits:x} at {start}");
            found += usize::from(!expected);
        }
        assert!(found > 0, "{dtype:?}");
    }
}
