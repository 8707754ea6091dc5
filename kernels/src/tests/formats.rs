//! Tests of each type's expansion and quantizer.

use super::*;

/// `tests/reference/weight_types.py` computed the checksums, from the same bytes.
#[test]
fn each_expansion_has_the_bits_of_the_gguf_packages() {
    const BLOCKS: usize = 2048;
    let byte = |index: u64| (index.wrapping_pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
    let checksum = |dtype: WeightType| {
        let bytes = Vec::from_iter((0..).map(byte).take(BLOCKS * dtype.type_size()));
        let weights = dtype.expand(&bytes).into_iter().zip(1u64..);
        let counted = weights.filter(|(weight, _)| weight.is_finite() && *weight != 0.0);
        counted
            .map(|(weight, place)| u64::from(weight.to_bits()) * place)
            .fold(0, u64::wrapping_add)
    };
    let recorded = Vec::from_iter(include_str!("expansions.txt").lines());
    for dtype in quantized_types().filter(|dtype| dtype.ggml_id().is_some()) {
        let line = format!("{} {}", type_name(dtype), checksum(dtype));
        assert!(recorded.contains(&line.as_str()), "{line}");
    }
}

#[test]
fn q8_k_expands_as_in_candle() {
    use candle_core::quantized::{GgmlDType, QTensor};
    use candle_core::{Device, Tensor};
    let values = Tensor::from_vec(random(1, 512, -1.0..1.0), 512, &Device::Cpu).unwrap();
    let blocks = QTensor::quantize(&values, GgmlDType::Q8K).unwrap();
    let expected = blocks.dequantize(&Device::Cpu).unwrap().to_vec1::<f32>().unwrap();
    assert_eq!(WeightType::Q8K.expand(&blocks.data().unwrap()), expected);
}

#[test]
fn a_damaged_block_is_found_whenever_it_expands_to_what_is_not_finite() {
    for dtype in WeightType::all() {
        let sound = weights(dtype, [2, 256]);
        assert!(sound.is_finite(), "{dtype:?}");
        // A scale wider than an f16 can be so large that some level would overflow, which may count
        // as damage too. For every other type the check is exact.
        let has_wide_scales =
            matches!(dtype, WeightType::Q8K | WeightType::Mxfp4 | WeightType::Repacked(..));
        let mut found = 0;
        for start in 0..sound.bytes().len() - 1 {
            for bits in [0xffffu16, 0x7c00, 0xff80, 0x7bff] {
                let mut bytes = sound.bytes().to_vec();
                bytes[start..start + 2].copy_from_slice(&bits.to_le_bytes());
                let damaged = Weights::new(dtype, [2, 256], bytes).unwrap();
                let weights = damaged.to_f32().unwrap();
                let is_finite = weights.iter().all(|weight| weight.is_finite());
                let is_huge = has_wide_scales && weights.iter().any(|weight| weight.abs() >= 1e30);
                let is_sound = is_finite && !is_huge;
                let passes = damaged.is_finite();
                assert!(
                    if passes { is_finite } else { !is_sound },
                    "{dtype:?}, {bits:x} at {start}"
                );
                found += usize::from(!passes);
            }
        }
        // No scale of NVFP4 is NaN, and that of IQ1_M lies in four places.
        assert!(found > 0 || matches!(dtype, WeightType::Nvfp4 | WeightType::Iq1M), "{dtype:?}");
    }
}

#[test]
fn a_type_without_a_quantizer_is_drawn_at_the_size_of_the_weights() {
    for dtype in WeightType::all().filter(|dtype| !dtype.has_quantizer()) {
        let drawn = weights(dtype, [8, 256]).to_f32().unwrap();
        let largest = drawn.into_iter().map(f32::abs).fold(0.0, f32::max);
        assert!((0.3..=1.0).contains(&largest), "{dtype:?} reaches {largest}");
        assert!(weights(WeightType::F32, [1, 256]).convert(dtype).is_err());
    }
}

#[test]
fn quantizing_keeps_plain_blocks_and_refuses_what_is_not_finite() {
    for dtype in quantized_types().filter(|dtype| dtype.has_quantizer()) {
        let tolerance = if matches!(dtype, WeightType::Q2K | WeightType::Q3K) { 0.4 } else { 0.13 };
        let round_trip =
            |values: &[f32]| Weights::from_f32([1, 256], values)?.convert(dtype)?.to_f32();
        let one_live_group = [vec![0.0; 224], random(1, 32, -1.0..1.0)].concat();
        for values in [vec![0.0; 256], vec![0.5; 256], vec![-0.5; 256], one_live_group] {
            let expected = Vec::from_iter(values.iter().map(|&value| f64::from(value)));
            assert_close(
                &round_trip(&values).unwrap(),
                &expected,
                tolerance,
                &format!("{dtype:?}"),
            );
        }
        assert!(round_trip(&[vec![1.0; 255], vec![f32::NAN]].concat()).is_err());
    }
}
