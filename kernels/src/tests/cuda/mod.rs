//! Tests of the CUDA backend. The same ones run on a GPU, and on the CPU under `tests/cuda/shim/run`.

mod layers;
mod machine_code;

use super::attention::Forest;
use super::delta_net::Recurrence;
use super::experts::Mixture;
use super::*;

fn gpu(tensor_cores: bool) -> Cuda {
    Cuda::new(&Device::open(DeviceName::Gpu(Platform::Cuda, 0)).unwrap(), tensor_cores).unwrap()
}

fn with_attention(heads: Heads, kv: KvType, tensor_cores: bool) -> Cuda {
    let mut cuda = gpu(tensor_cores);
    assert_eq!(cuda.prepare_attention(heads, kv).unwrap(), None);
    cuda
}

#[test]
#[ignore = "needs a GPU or the shim"]
fn plain_attention_matches_each_path_taken_alone() {
    for seed in 0..Forest::SEEDS {
        let forest = Forest::new(seed);
        let (kv, batch_size, tolerance) =
            [(KvType::F32, 90, 2e-5), (KvType::F16, 13, 1e-2)][seed / 3 % 2];
        let got = forest.run(&with_attention(forest.heads, kv, false), kv, batch_size);
        assert_close(&got, &forest.plain(), tolerance, &format!("seed {seed}"));
    }
}

/// Batches of one row split their keys over blocks, and large ones fill all of a block's warps.
#[test]
#[ignore = "needs a GPU or the shim"]
fn tensor_attention_matches_each_path_taken_alone() {
    let shapes = [(3, 1, 64), (4, 1, 128), (8, 2, 16), (1, 1, 80), (7, 1, 96), (2, 1, 256)];
    for seed in 0..Forest::SEEDS {
        let (query, kv, size) = *shapes.get(seed).unwrap_or(&shapes[2]);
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
fn both_attentions_match_over_a_quantized_cache() {
    for (index, (forest, kv)) in quantized_cache::cases().enumerate() {
        // Each type of cache meets both kernels.
        let cuda = with_attention(forest.heads, kv, index % 4 == 0 || index % 4 == 3);
        quantized_cache::assert_matches(&cuda, &forest, kv);
    }
}

/// As in Gemma 4, the larger heads are too large for tensor cores.
#[test]
#[ignore = "needs a GPU or the shim"]
fn one_backend_attends_with_two_shapes_of_heads() {
    let shapes = [256, 512].map(|size| Heads { query: 2, kv: 1, size });
    let mut cuda = with_attention(shapes[0], KvType::F16, true);
    assert_eq!(cuda.prepare_attention(shapes[1], KvType::F16).unwrap(), None);
    assert_eq!(cuda.name(), "cuda");
    for heads in shapes {
        let forest = Forest::with_heads(7, heads);
        let got = forest.run(&cuda, KvType::F16, 90);
        assert_close(&got, &forest.plain(), 1.5e-2, &format!("{heads:?}"));
    }
}

/// A batch of all rows but one is grouped by expert, and the last row is multiplied alone.
#[test]
#[ignore = "needs a GPU or the shim"]
fn experts_match_each_row_taken_alone() {
    use WeightType::*;
    let on_tensor_cores = [(F16, 1.5e-2), (BF16, 0.12), (Q8_0, 0.15)];
    for (tensor_cores, types) in
        [(true, &on_tensor_cores[..]), (false, &[(F32, 1e-4), (Q8_0, 1e-4)])]
    {
        let cuda = gpu(tensor_cores);
        for (&(dtype, tolerance), seed) in types.iter().flat_map(|own| [own; 4]).zip((0..4).cycle())
        {
            let (mixture, case) = (Mixture::new(seed, dtype), format!("{dtype:?} seed {seed}"));
            assert_close(
                &mixture.run(&cuda, Mixture::ROWS - 1),
                &mixture.plain(),
                tolerance,
                &case,
            );
        }
    }
    experts::spoils_only_the_row_whose_router_is_not_finite(&gpu(false));
}

/// The weights are made on the device, and the gate and the up projection differ in type.
#[test]
#[ignore = "needs a GPU or the shim"]
fn many_experts_of_every_type_match_the_cpu() {
    fn run<B: Backend>(backend: &B, types: [WeightType; 2], in_f32: bool) -> Vec<f32> {
        const COUNT: usize = 37;
        let part = |dtype, outputs: usize, step: usize| {
            let run =
                weights(dtype, [61, 256]).convert(if in_f32 { WeightType::F32 } else { dtype });
            let starts = Vec::from_iter((0..COUNT * outputs).map(|row| row * step % 61));
            run.unwrap().slices_from(&starts, 256).unwrap()
        };
        let linear = |parts| {
            backend.expert_linear(ExpertWeights { count: COUNT, parts, biases: vec![] }).unwrap()
        };
        let experts = Experts {
            routing: Routing { active: 3, renormalize: false, scales: vec![1.0; COUNT] },
            activation: Activation::GeluTanh,
            gate_up: linear(vec![part(types[0], 256, 7), part(types[1], 256, 11)]),
            down: linear(vec![part(types[0], 9, 13)]),
        };
        Vec::from_iter([2, 7].into_iter().flat_map(|rows| {
            let x = upload(backend, &random(rows, rows * 256, -0.2..0.2), 256);
            let logits = upload(backend, &random(rows, rows * COUNT, -2.0..2.0), COUNT);
            backend.download(&backend.experts(&x, &logits, &experts).unwrap()).unwrap()
        }))
    }
    let (cuda, types) = (gpu(true), Vec::from_iter(all_types()));
    for pair in types.chunks(2).map(|pair| [pair[0], pair[pair.len() - 1]]) {
        let expected = run(&Portable::new(Device::CPU), pair, true);
        let expected = Vec::from_iter(expected.into_iter().map(f64::from));
        assert_close(&run(&cuda, pair, false), &expected, 2e-2, &format!("{pair:?}"));
    }
}

#[test]
#[ignore = "needs a GPU or the shim"]
fn the_recurrence_matches_each_path_taken_alone() {
    for seed in 0..Recurrence::SEEDS {
        let (layer, mut cuda) = (Recurrence::new(seed), gpu(true));
        cuda.prepare_recurrence(layer.params.heads).unwrap();
        for batch_size in [2, 40, Recurrence::TOKENS] {
            let case = format!("seed {seed} in batches of {batch_size}");
            assert_close(&layer.run(&cuda, batch_size), &layer.plain(), 1e-5, &case);
        }
    }
}

#[test]
#[ignore = "needs a GPU or the shim"]
fn the_head_and_the_steps_between_products_match_plain_arithmetic() {
    let cuda = gpu(true);
    head::matches_a_full_log_softmax(&cuda);
    head::breaks_ties_low_and_flags_what_is_not_finite(&cuda);
    rowwise::norms_and_activations_match(&cuda);
    rowwise::embeddings_are_exact(&cuda);
    products::keep_the_order_and_bias_of_stacked_parts(&cuda);
}

#[test]
#[ignore = "needs a GPU or the shim"]
fn products_follow_the_order_of_each_part_and_each_expert() {
    let cuda = gpu(true);
    column_order::follow_each_parts_order(&cuda);
    column_order::follow_each_experts_order(&cuda, 5e-2);
}

/// Up to 16 rows meet the exact weights in f32. More meet them in bf16, which holds these inputs.
#[test]
#[ignore = "needs a GPU or the shim"]
fn every_type_of_weights_is_multiplied_by_any_number_of_rows() {
    let cuda = gpu(true);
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
    let cuda = gpu(true);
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
