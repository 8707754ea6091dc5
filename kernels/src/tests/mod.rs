//! Tests of every backend that this CPU can run, against slow plain arithmetic in f64.

use std::ops::Range;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::*;

/// Runs a generic check on each tuned instruction set, and on the portable backend.
macro_rules! on_every_backend {
    ($check:ident $(, $argument:expr)*) => {
        for isa in Isa::available() {
            $check(&Cpu::new(isa, 3).unwrap() $(, $argument)*);
        }
        $check(&Portable::new(Device::CPU) $(, $argument)*);
    };
}

mod attention;
mod column_order;
#[cfg(feature = "cuda")]
mod cuda;
mod delta_net;
mod experts;
mod formats;
mod head;
mod long_contexts;
mod products;
mod quantized;
mod quantized_cache;
mod rowwise;

const HEADS: Heads = Heads { query: 2, kv: 1, size: 8 };

const FLOATS: [WeightType; 3] = [WeightType::F32, WeightType::F16, WeightType::BF16];

/// Returns the types that every backend runs. Q8_K is for the CPU alone.
fn all_types() -> impl Iterator<Item = WeightType> {
    WeightType::all().filter(|&dtype| dtype != WeightType::Q8K)
}

fn quantized_types() -> impl Iterator<Item = WeightType> {
    all_types().filter(|dtype| !FLOATS.contains(dtype))
}

fn random(seed: usize, count: usize, range: Range<f32>) -> Vec<f32> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed as u64);
    (0..count).map(|_| rng.random_range(range.clone())).collect()
}

fn weights(dtype: WeightType, [outputs, depth]: [usize; 2]) -> Weights {
    let values = random(outputs + depth, outputs * depth, -1.0..1.0);
    Weights::from_f32([outputs, depth], &values).unwrap().convert_or_draw(dtype).unwrap()
}

fn upload<B: Backend>(backend: &B, values: &[f32], width: usize) -> B::Rows {
    backend.upload(values, width).unwrap()
}

/// Plans a batch in which each token is a sequence of its own.
fn plan<B: Backend>(
    backend: &B,
    tokens: &[u32],
    logits_requests: &[LogitsRequest],
    vocabulary: usize,
) -> B::Plan {
    let rows = Vec::from_iter((0..).zip(tokens).map(|(slot, &token)| Row {
        token,
        position: 0,
        slot: Slot(slot),
    }));
    let batch =
        Batch { rows: &rows, logits_requests, parents: &vec![None; rows.len()], states: &[] };
    backend.plan(&batch, &Geometry { heads: &[HEADS], rotaries: &[], vocabulary }).unwrap()
}

/// Returns the rows of a forest with scattered slots, parents first, and each slot's parent.
fn random_tree(seed: usize, count: usize) -> (Vec<Row>, Vec<Option<Slot>>) {
    let mut rng = ChaCha8Rng::seed_from_u64(seed as u64);
    let (mut rows, mut parents) = (Vec::<Row>::new(), vec![None; count]);
    for index in 0..count {
        let parent = match rng.random_range(0..100) {
            _ if index == 0 => None,
            0 => None,
            1..6 => Some(rows[rng.random_range(index / 2..index)]),
            _ => Some(rows[index - 1]),
        };
        let slot = Slot((index * 37 % count) as u32);
        parents[slot.index()] = parent.map(|parent| parent.slot);
        let position = parent.map_or(0, |parent| parent.position + 1);
        rows.push(Row { token: 0, position, slot });
    }
    (rows, parents)
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

fn plain_product(x: &[f32], weights: &[f32], depth: usize) -> Vec<f64> {
    let rows = x.chunks(depth);
    rows.flat_map(|x| weights.chunks(depth).map(|w| dot(x, w))).collect()
}

fn product<B: Backend>(backend: &B, x: &[f32], parts: Vec<Weights>) -> Vec<f32> {
    let x = upload(backend, x, parts[0].shape()[1]);
    let matrix = backend.matrix(parts).unwrap();
    let out = backend.linear(&x, &Linear { matrix, bias: None }).unwrap();
    backend.download(&out).unwrap()
}

#[track_caller]
fn assert_close(got: &[f32], expected: &[f64], tolerance: f64, case: &str) {
    assert_eq!(got.len(), expected.len(), "{case}");
    for (index, (&got, expected)) in got.iter().zip(expected).enumerate() {
        let error = (f64::from(got) - expected).abs();
        assert!(error <= tolerance, "{case}: value {index} is {got}, not {expected}");
    }
}

fn capped(value: f64, cap: Option<f32>) -> f64 {
    cap.map(f64::from).map_or(value, |cap| cap * (value / cap).tanh())
}
