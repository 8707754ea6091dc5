//! Tests of attention over a quantized KV cache.

use super::attention::Forest;
use super::*;

/// The heads, and the sizes of the transforms that llama.cpp gives their keys and their values.
const SHAPES: [(Heads, [usize; 2]); 4] = [
    (Heads { query: 3, kv: 1, size: 64 }, [64, 64]),
    (Heads { query: 4, kv: 2, size: 96 }, [1, 1]),
    (Heads { query: 2, kv: 2, size: 128 }, [128, 64]),
    (Heads { query: 1, kv: 1, size: 192 }, [64, 64]),
];

/// The seeds bring out a window, sinks with wide norms, and reused keys.
pub fn cases() -> impl Iterator<Item = (Forest, KvType)> {
    SHAPES.into_iter().zip([0, 7, 8, 1]).flat_map(|((heads, _), seed)| {
        [KvType::Q8_0, KvType::Q4_0].map(|kv| (Forest::with_heads(seed, heads), kv))
    })
}

/// Multiplies each run of values by Sylvester's matrix.
fn transformed(values: &[f32], size: usize) -> Vec<f32> {
    let sign = |bits: usize| (-1f32).powi(bits.count_ones() as i32);
    let row = |row: usize| Vec::from_iter((0..size).map(|column| sign(row & column)));
    let products = plain_product(values, &Vec::from_iter((0..size).flat_map(row)), size);
    products.iter().map(|product| (product / (size as f64).sqrt()) as f32).collect()
}

/// A value on the edge of two levels may round either way, so the error is held to a small part of
/// what the cache changes. Other levels, or another transform, would make it larger than that change.
pub fn assert_matches<B: Backend>(backend: &B, forest: &Forest, kv: KvType) {
    let dtype = if kv == KvType::Q8_0 { WeightType::Q8_0 } else { WeightType::Q4_0 };
    let (_, [keys, values]) = SHAPES.into_iter().find(|(heads, _)| *heads == forest.heads).unwrap();
    // Queries and keys can stay in llama.cpp's order and transformed, which keeps their products.
    let rounded = |head: &[f32], size: usize, dtype: WeightType| {
        let weights = Weights::from_f32([1, head.len()], &transformed(head, size)).unwrap();
        weights.convert(dtype).unwrap().to_f32().unwrap()
    };
    let interleaved = |head: &[f32]| {
        let pairs = (0..forest.interleaved_pairs).map(|i| [i, i + forest.interleaved_pairs]);
        let order = pairs.flatten().chain(2 * forest.interleaved_pairs..head.len());
        Vec::from_iter(order.map(|index| head[index]))
    };
    let expected = forest.plain_with(|part, head| match part {
        0 => rounded(&interleaved(&head), keys, WeightType::Q8_0),
        1 => rounded(&interleaved(&head), keys, dtype),
        _ => transformed(&rounded(&head, values, dtype), values),
    });
    let distance = |other: Vec<f64>| {
        assert_eq!(other.len(), expected.len());
        other.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt()
    };
    let got = forest.run(backend, kv, 50).into_iter().map(f64::from).collect();
    let share = distance(got) / distance(forest.plain());
    assert!(share < 0.2, "{kv} on {} with {:?}: {share}", backend.name(), forest.heads);
}

#[test]
fn attention_sees_the_keys_and_values_that_llama_cpp_would_store() {
    for (forest, kv) in cases() {
        on_every_backend!(assert_matches, &forest, kv);
    }
}

#[test]
fn a_quantized_cache_gives_the_same_bits_in_any_batch() {
    for isa in Isa::available() {
        for (forest, kv) in cases() {
            let run = |threads, batch| forest.run(&Cpu::new(isa, threads).unwrap(), kv, batch);
            assert!(run(1, 1) == run(3, 64), "{kv} on {} with {:?}", isa.name(), forest.heads);
        }
    }
}
