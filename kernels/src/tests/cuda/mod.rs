//! Tests of the CUDA backend. The same ones run on a GPU, and on the CPU under `tests/cuda/shim/run`.

mod layers;
mod machine_code;

use super::attention::Forest;
use super::*;

fn gpu() -> Cuda {
    Cuda::new(&Device::open(DeviceName::Gpu(Platform::Cuda, 0)).unwrap()).unwrap()
}

fn with_attention(heads: Heads, kv: KvType, tensor_cores: bool) -> Cuda {
    let mut cuda = gpu();
    assert_eq!(cuda.prepare_attention(heads, kv, tensor_cores).unwrap(), None);
    cuda
}

#[test]
#[ignore = "needs a GPU or the shim"]
fn plain_attention_matches_each_path_taken_alone() {
    for seed in 0..6 {
        let forest = Forest::new(seed);
        let (kv, batch_size, tolerance) =
            [(KvType::F32, 90, 2e-5), (KvType::F16, 13, 1e-2)][seed / 3];
        let got = forest.run(&with_attention(forest.heads, kv, false), kv, batch_size);
        assert_close(&got, &forest.plain(), tolerance, &format!("seed {seed}"));
    }
}

/// Batches of one row split their keys over blocks, and large ones fill all of a block's warps.
#[test]
#[ignore = "needs a GPU or the shim"]
fn tensor_attention_matches_each_path_taken_alone() {
    let shapes = [(3, 1, 64), (4, 1, 128), (8, 2, 16), (1, 1, 80), (7, 1, 96), (2, 1, 256)];
    for (seed, (query, kv, size)) in shapes.into_iter().enumerate() {
        let forest = Forest::with_heads(seed, Heads { query, kv, size });
        let (cuda, expected) = (with_attention(forest.heads, KvType::F16, true), forest.plain());
        assert_eq!(cuda.name(), "cuda");
        for batch_size in [1, 13, 300] {
            let case = format!("seed {seed} in batches of {batch_size}");
            assert_close(&forest.run(&cuda, KvType::F16, batch_size), &expected, 1.5e-2, &case);
        }
    }
}

#[test]
#[ignore = "needs a GPU or the shim"]
fn the_head_and_the_steps_between_products_match_plain_arithmetic() {
    let cuda = gpu();
    head::matches_a_full_log_softmax(&cuda);
    head::breaks_ties_low_and_flags_what_is_not_finite(&cuda);
    rowwise::norms_and_activations_match(&cuda);
    rowwise::embeddings_are_exact(&cuda);
    products::keep_the_order_and_bias_of_stacked_parts(&cuda);
}

/// Up to 16 rows meet the exact weights in f32. More meet them in bf16, which holds these inputs.
#[test]
#[ignore = "needs a GPU or the shim"]
fn every_type_of_weights_is_multiplied_by_any_number_of_rows() {
    let cuda = gpu();
    for dtype in all_types() {
        for (rows, shape) in [(1, [70, 2304]), (5, [3, 256]), (16, [9, 512]), (17, [70, 512])] {
            let (x, weights) = (products::eighths(rows, rows * shape[1]), weights(dtype, shape));
            let mut values = weights.to_f32().unwrap();
            if rows > 16 && !FLOATS.contains(&dtype) {
                values.iter_mut().for_each(|value| *value = half::bf16::from_f32(*value).to_f32());
            }
            let (expected, case) =
                (plain_product(&x, &values, shape[1]), format!("{dtype:?} by {rows}"));
            assert_close(&product(&cuda, &x, vec![weights]), &expected, 2e-3, &case);
        }
    }
}

#[test]
#[ignore = "needs a GPU or the shim"]
fn random_weights_that_are_made_on_the_device_are_those_of_the_host() {
    let cuda = gpu();
    for dtype in [WeightType::BF16, WeightType::Q4K, WeightType::Q6K] {
        let sliced = || weights(dtype, [6, 256]).slices_from(&[3, 0, 4, 1, 3], 512).unwrap();
        let (x, exact) = (products::eighths(1, 512), sliced().to_f32().unwrap());
        assert_close(
            &product(&cuda, &x, vec![sliced()]),
            &plain_product(&x, &exact, 512),
            2e-3,
            &type_name(dtype),
        );
    }
}
