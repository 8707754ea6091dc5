//! Every backend that this CPU can run, against slow plain arithmetic in f64.

use std::ops::Range;

use candle_core::Device;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::*;

/// Runs a generic check on each tuned instruction set, and on the portable backend.
macro_rules! on_every_backend {
    ($check:ident) => {
        for isa in Isa::available() {
            $check(&Cpu::new(isa, 3).unwrap());
        }
        $check(&Portable::new(Device::Cpu));
    };
}

const FLOATS: [WeightType; 3] = [WeightType::F32, WeightType::F16, WeightType::BF16];

const QUANTIZED: [WeightType; 7] = {
    use WeightType::*;
    [Q8_0, Q4_0, Q5_0, Q5_1, Q4K, Q5K, Q6K]
};
const THROUGH_CANDLE: [WeightType; 3] = [WeightType::Q4_1, WeightType::Q2K, WeightType::Q3K];

fn all_types() -> impl Iterator<Item = WeightType> {
    FLOATS.into_iter().chain(QUANTIZED).chain(THROUGH_CANDLE)
}

fn random(seed: usize, count: usize, range: Range<f32>) -> Vec<f32> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed as u64);
    (0..count).map(|_| rng.random_range(range.clone())).collect()
}

fn weights(dtype: WeightType, [outputs, depth]: [usize; 2]) -> Weights {
    let values = random(outputs + depth, outputs * depth, -1.0..1.0);
    Weights::from_f32([outputs, depth], &values).unwrap().convert(dtype).unwrap()
}

fn upload<B: Backend>(backend: &B, values: &[f32], width: usize) -> B::Rows {
    let count = values.len() / width;
    let table = backend.matrix(vec![Weights::from_f32([count, width], values).unwrap()]);
    let ids = Vec::from_iter(0..count as u32);
    backend.embed(&table.unwrap(), &ids, 1.0).unwrap()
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

/// Eighths survive rounding to 16 bits, so a tuned kernel has no excuse for an error.
fn eighths(seed: usize, count: usize) -> Vec<f32> {
    random(seed, count, -16.0..16.0).iter().map(|x| x.round() / 8.0).collect()
}

#[test]
fn products_match_below_on_and_above_each_edge() {
    fn check<B: Backend>(backend: &B) {
        let shapes = [[1, 1], [15, 31], [64, 32], [65, 33], [130, 800]];
        for (dtype, shape) in FLOATS.into_iter().flat_map(|dtype| shapes.map(|s| (dtype, s))) {
            for rows in [1, 2, 3, 4, 5, 6, 7, 13] {
                let (x, weights) = (eighths(rows, rows * shape[1]), weights(dtype, shape));
                let expected = plain_product(&x, &weights.to_f32().unwrap(), shape[1]);
                // The portable backend rounds its result to the weights' type.
                let rounds = backend.name() == "portable" && dtype != WeightType::F32;
                let tolerance = if rounds { 0.5 } else { 2e-4 };
                let case = format!("{} {dtype:?} {rows} x {shape:?}", backend.name());
                assert_close(&product(backend, &x, vec![weights]), &expected, tolerance, &case);
            }
        }
    }
    on_every_backend!(check);
}

/// Whole numbers that survive quantizing to 8 bits: each 32 start with 127 and 0, and no later pair
/// sums to more.
fn bytes(seed: usize, count: usize) -> Vec<f32> {
    let values = random(seed, count, -63.0..63.0).into_iter().enumerate();
    values
        .map(|(index, value)| [127.0, 0.0].get(index % 32).copied().unwrap_or(value.round()))
        .collect()
}

fn with_each_tuned_type(check: impl Fn(&Cpu, WeightType)) {
    for isa in Isa::available() {
        QUANTIZED.into_iter().for_each(|dtype| check(&Cpu::new(isa, 2).unwrap(), dtype));
    }
}

#[test]
fn integer_products_match_candles_dequantized_weights() {
    with_each_tuned_type(|cpu, dtype| {
        for rows in [1, 2, 3, 4, 5, 6, 13] {
            let (x, weights) = (bytes(rows, rows * 512), weights(dtype, [70, 512]));
            let expected = plain_product(&x, &weights.to_f32().unwrap(), 512);
            let case = format!("{} {dtype:?} {rows} rows", cpu.name());
            assert_close(&product(cpu, &x, vec![weights]), &expected, 0.01, &case);
        }
    });
}

#[test]
fn the_largest_levels_times_the_largest_activations_do_not_saturate() {
    with_each_tuned_type(|cpu, dtype| {
        let against_one =
            |sign: f32| (0..256).map(move |index| if index % 16 == 0 { -sign } else { sign });
        let extremes = Vec::from_iter(
            against_one(1.0).chain(against_one(-1.0)).chain([1.0; 256]).chain([-1.0; 256]),
        );
        let weights = Weights::from_f32([4, 256], &extremes).unwrap().convert(dtype).unwrap();
        let expected = plain_product(&extremes, &weights.to_f32().unwrap(), 256);
        // Where pairs are limited, 63.5 rounds to 64.
        let (tolerance, case) = (256.0 / 127.0 + 0.1, format!("{} {dtype:?}", cpu.name()));
        assert_close(&product(cpu, &extremes, vec![weights]), &expected, tolerance, &case);
    });
}

#[test]
fn every_type_stays_close_on_real_valued_inputs_beside_other_types() {
    fn check<B: Backend>(backend: &B) {
        let parts = Vec::from_iter(all_types().map(|dtype| weights(dtype, [24, 256])));
        let stacked = Vec::from_iter(parts.iter().flat_map(|part| part.to_f32().unwrap()));
        let x = random(9, 70 * 256, -1.0..1.0);
        assert_close(
            &product(backend, &x, parts),
            &plain_product(&x, &stacked, 256),
            0.2,
            &backend.name(),
        );
    }
    on_every_backend!(check);
}

#[test]
fn quantizing_activations_hides_no_overflow() {
    with_each_tuned_type(|cpu, dtype| {
        for bad in [f32::NAN, f32::INFINITY] {
            let x = [vec![1.0; 255], vec![bad]].concat();
            let out = product(cpu, &x, vec![weights(dtype, [3, 256])]);
            assert!(out.iter().all(|value| !value.is_finite()), "{} {dtype:?}", cpu.name());
        }
    });
}

#[test]
fn stacked_parts_keep_their_order_and_bias() {
    fn check<B: Backend>(backend: &B) {
        let parts = [(FLOATS[0], 70), (FLOATS[0], 9), (FLOATS[1], 20)];
        let parts = Vec::from(parts.map(|(dtype, outputs)| weights(dtype, [outputs, 40])));
        let stacked = Vec::from_iter(parts.iter().flat_map(|part| part.to_f32().unwrap()));
        let (x, bias) = (eighths(1, 300 * 40), random(2, 99, -5.0..5.0));
        let mut expected = plain_product(&x, &stacked, 40);
        for (sum, bias) in expected.iter_mut().zip(bias.iter().cycle()) {
            *sum += f64::from(*bias);
        }
        let linear = Linear {
            matrix: backend.matrix(parts).unwrap(),
            bias: Some(backend.vector(bias).unwrap()),
        };
        let out = backend.linear(&upload(backend, &x, 40), &linear).unwrap();
        assert_close(&backend.download(&out).unwrap(), &expected, 0.03, &backend.name());
    }
    on_every_backend!(check);
}

#[test]
fn a_row_of_a_product_has_the_same_bits_in_any_batch() {
    for (isa, dtype) in
        Isa::available().into_iter().flat_map(|isa| all_types().map(move |t| (isa, t)))
    {
        let (shape, x) = ([70, 1024], random(5, 29 * 1024, -3.0..3.0));
        let whole = product(&Cpu::new(isa, 3).unwrap(), &x, vec![weights(dtype, shape)]);
        let cpu = Cpu::new(isa, 1).unwrap();
        for rows in [1, 4] {
            let pieces = x.chunks(rows * shape[1]);
            let pieces = pieces.flat_map(|x| product(&cpu, x, vec![weights(dtype, shape)]));
            assert!(whole.iter().copied().eq(pieces), "{} {dtype:?}", isa.name());
        }
    }
}

#[test]
fn embeddings_come_back_out_of_packed_weights() {
    fn check<B: Backend>(backend: &B) {
        for dtype in all_types() {
            let table = weights(dtype, [70, 256]);
            let rows = table.select_rows(&[69, 0, 17]).unwrap().to_f32().unwrap();
            let expected = Vec::from_iter(rows.iter().map(|&value| 2.0 * f64::from(value)));
            let out = backend.embed(&backend.matrix(vec![table]).unwrap(), &[69, 0, 17], 2.0);
            let case = format!("{} {dtype:?}", backend.name());
            assert_close(&backend.download(&out.unwrap()).unwrap(), &expected, 0.0, &case);
        }
    }
    on_every_backend!(check);
}

#[test]
fn norms_and_activations_match() {
    fn check<B: Backend>(backend: &B) {
        let (x, gain, bias) =
            (random(1, 38, -9.0..12.0), random(2, 38, -2.0..2.0), random(3, 38, -1.0..1.0));
        let (rows, wide) =
            (upload(backend, &x, 38), Vec::from_iter(x.iter().map(|&x| f64::from(x))));
        let compare = |out: anyhow::Result<B::Rows>, expected: Vec<f64>| {
            assert_close(
                &backend.download(&out.unwrap()).unwrap(),
                &expected,
                2e-5,
                &backend.name(),
            );
        };
        for (kind, mean) in
            [(NormKind::Rms, 0.0), (NormKind::Layer, wide.iter().sum::<f64>() / 38.0)]
        {
            let spread = (wide.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / 38.0 + 0.5).sqrt();
            let norm = Norm {
                kind,
                epsilon: 0.5,
                weight: backend.vector(gain.clone()).unwrap(),
                bias: Some(backend.vector(bias.clone()).unwrap()),
            };
            let value =
                |i: usize| (wide[i] - mean) / spread * f64::from(gain[i]) + f64::from(bias[i]);
            compare(backend.norm(&rows, &norm), (0..38).map(value).collect());
        }
        let silu = |i: usize| wide[i] / (1.0 + (-wide[i]).exp()) * wide[i + 19];
        compare(backend.activate(&rows, Activation::Silu, true), (0..19).map(silu).collect());
        let slope = (2.0 / std::f64::consts::PI).sqrt();
        let gelu = |x: &f64| x / 2.0 * (1.0 + (slope * (x + 0.044715 * x.powi(3))).tanh());
        compare(
            backend.activate(&rows, Activation::GeluTanh, false),
            wide.iter().map(gelu).collect(),
        );
    }
    on_every_backend!(check);
}

fn predict<B: Backend>(backend: &B, x: &[f32], head: Weights, cap: Option<f32>) -> Vec<Prediction> {
    let [vocabulary, depth] = head.shape();
    let queries = Vec::from_iter(
        (0..x.len() / depth).map(|row| Query { row, targets: (0..vocabulary as u32).collect() }),
    );
    let matrix = backend.matrix(vec![head]).unwrap();
    backend.head(&upload(backend, x, depth), &matrix, cap, &queries).unwrap()
}

#[test]
fn the_head_matches_a_full_log_softmax() {
    fn check<B: Backend>(backend: &B) {
        for (vocabulary, cap) in [(5, None), (64, None), (333, None), (333, Some(7.0))] {
            let (x, head) = (random(4, 8 * 48, -4.0..4.0), weights(FLOATS[0], [vocabulary, 48]));
            let logits = plain_product(&x, &head.to_f32().unwrap(), 48);
            for (got, logits) in
                predict(backend, &x, head, cap).iter().zip(logits.chunks(vocabulary))
            {
                let best = (0..vocabulary).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
                let logits = Vec::from_iter(logits.iter().map(|&logit| capped(logit, cap)));
                let total = logits.iter().map(|logit| logit.exp()).sum::<f64>().ln();
                let expected = Vec::from_iter(logits.iter().map(|logit| logit - total));
                assert_close(&got.logprobs, &expected, 5e-5, &backend.name());
                assert_eq!((Some(got.best as usize), got.finite), (best, true));
            }
        }
    }
    on_every_backend!(check);
}

#[test]
fn the_head_breaks_ties_low_and_flags_what_is_not_finite() {
    fn check<B: Backend>(backend: &B) {
        let with = |changes: &[(usize, f32)]| {
            let mut logits = vec![0.0; 200];
            changes.iter().for_each(|&(token, logit)| logits[token] = logit);
            predict(backend, &[1.0], Weights::from_f32([200, 1], &logits).unwrap(), None).remove(0)
        };
        assert_eq!(with(&[(70, 3.0), (75, 3.0), (190, 3.0)]).best, 70);
        for bad in [f32::NAN, f32::INFINITY] {
            assert!(!with(&[(130, bad)]).finite, "{} {bad}", backend.name());
        }
    }
    on_every_backend!(check);
}

fn capped(value: f64, cap: Option<f32>) -> f64 {
    cap.map(f64::from).map_or(value, |cap| cap * (value / cap).tanh())
}

/// A random forest of tokens with scattered slots, and one layer's attention over it.
struct Forest {
    heads: Heads,
    rows: Vec<Row>,
    parents: Vec<Option<Slot>>,
    qkv: Vec<f32>,
    rotary: Rotary,
    window: Option<u32>,
    soft_cap: Option<f32>,
    slopes: Option<Vec<f32>>,
}

impl Forest {
    const TOKENS: usize = 211;
    const SCALE: f32 = 0.3;

    fn new(seed: usize) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed as u64);
        let (query, kv, size) = [(3, 1, 64), (2, 2, 24), (8, 2, 16), (1, 1, 80)][seed % 4];
        let (mut rows, mut parents) = (Vec::<Row>::new(), vec![None; Self::TOKENS]);
        for index in 0..Self::TOKENS {
            let parent = match rng.random_range(0..100) {
                _ if index == 0 => None,
                0 => None,
                1..6 => Some(rows[rng.random_range(index / 2..index)]),
                _ => Some(rows[index - 1]),
            };
            let slot = Slot((index * 37 % Self::TOKENS) as u32);
            parents[slot.index()] = parent.map(|parent| parent.slot);
            let position = parent.map_or(0, |parent| parent.position + 1);
            rows.push(Row { token: 0, position, slot });
        }
        Self {
            heads: Heads { query, kv, size },
            rows,
            parents,
            qkv: random(seed, Self::TOKENS * (query + 2 * kv) * size, -2.0..2.0),
            rotary: Rotary {
                frequencies: random(seed, size / [2, 4][seed % 2], 0.0..1.0),
                gain: 1.1,
            },
            window: (seed % 3 == 1).then_some(9),
            soft_cap: (seed % 3 == 2).then_some(2.0),
            slopes: (seed > 3).then(|| random(seed, query, 0.0..0.5)),
        }
    }

    fn width(&self) -> usize {
        self.qkv.len() / Self::TOKENS
    }

    fn run<B: Backend>(&self, backend: &B, kv: KvType, batch_size: usize) -> Vec<f32> {
        let attention = Attention {
            heads: self.heads,
            scale: Self::SCALE,
            rotary: Some(0),
            head_norms: None,
            window: self.window,
            soft_cap: self.soft_cap,
            slopes: self.slopes.clone().map(|slopes| backend.vector(slopes).unwrap()),
        };
        let mut cache = backend.cache(self.heads, kv);
        let batches = self.rows.chunks(batch_size).zip(self.qkv.chunks(batch_size * self.width()));
        Vec::from_iter(batches.flat_map(|(rows, qkv)| {
            let batch = Batch { rows, queries: &[], parents: &self.parents };
            let plan = backend.plan(&batch, std::slice::from_ref(&self.rotary)).unwrap();
            let qkv = upload(backend, qkv, self.width());
            backend
                .download(&backend.attention(qkv, &attention, &mut cache, &plan).unwrap())
                .unwrap()
        }))
    }

    fn head(&self, row: usize, head: usize) -> &[f32] {
        &self.qkv[row * self.width() + head * self.heads.size..][..self.heads.size]
    }

    fn rotated(&self, row: usize, head: usize) -> Vec<f32> {
        let (mut x, pairs) = (self.head(row, head).to_vec(), self.rotary.frequencies.len());
        for (i, frequency) in self.rotary.frequencies.iter().enumerate() {
            let (sin, cos) = (self.rows[row].position as f32 * frequency).sin_cos();
            let (a, b) = (x[i] * self.rotary.gain, x[i + pairs] * self.rotary.gain);
            (x[i], x[i + pairs]) = (a * cos - b * sin, a * sin + b * cos);
        }
        x
    }

    fn plain(&self) -> Vec<f64> {
        let Heads { query, kv, size } = self.heads;
        let parent = |&row: &usize| {
            let slot = self.parents[self.rows[row].slot.index()]?;
            self.rows.iter().position(|row| row.slot == slot)
        };
        let mut out = Vec::new();
        for row in 0..Self::TOKENS {
            let window = self.window.map_or(usize::MAX, |window| window as usize);
            let path = Vec::from_iter(std::iter::successors(Some(row), parent).take(window));
            for head in 0..query {
                let key_head = query + head * kv / query;
                let slope = self.slopes.as_ref().map_or(0.0, |slopes| f64::from(slopes[head]));
                let own = self.rotated(row, head);
                let weights = Vec::from_iter(path.iter().enumerate().map(|(distance, &key)| {
                    let score = dot(&own, &self.rotated(key, key_head)) * f64::from(Self::SCALE);
                    (capped(score, self.soft_cap) - slope * distance as f64).exp()
                }));
                out.extend((0..size).map(|i| {
                    let value = |key| f64::from(self.head(key, key_head + kv)[i]);
                    let sum: f64 = path.iter().zip(&weights).map(|(&key, w)| w * value(key)).sum();
                    sum / weights.iter().sum::<f64>()
                }));
            }
        }
        out
    }
}

#[test]
fn tree_attention_matches_each_path_taken_alone() {
    fn check<B: Backend>(backend: &B) {
        for seed in 0..6 {
            let forest = Forest::new(seed);
            let (expected, case) = (forest.plain(), format!("{} seed {seed}", backend.name()));
            assert_close(&forest.run(backend, KvType::F32, 90), &expected, 2e-5, &case);
            assert_close(&forest.run(backend, KvType::F16, 7), &expected, 1e-2, &case);
        }
    }
    on_every_backend!(check);
}

#[test]
fn tree_attention_has_the_same_bits_in_any_batch() {
    for isa in Isa::available() {
        for (seed, kv) in (0..6).zip([KvType::F32, KvType::F16].into_iter().cycle()) {
            let forest = Forest::new(seed);
            let alone = forest.run(&Cpu::new(isa, 1).unwrap(), kv, 1);
            for batch_size in [5, 64, Forest::TOKENS] {
                let together = forest.run(&Cpu::new(isa, 3).unwrap(), kv, batch_size);
                assert!(alone == together, "{} seed {seed} in batches of {batch_size}", isa.name());
            }
        }
    }
}

#[test]
fn quantizing_keeps_plain_blocks_and_refuses_what_is_not_finite() {
    for dtype in QUANTIZED {
        let round_trip =
            |values: &[f32]| Weights::from_f32([1, 256], values)?.convert(dtype)?.to_f32();
        let one_live_group = [vec![0.0; 224], random(1, 32, -1.0..1.0)].concat();
        for values in [vec![0.0; 256], vec![0.5; 256], vec![-0.5; 256], one_live_group] {
            let expected = Vec::from_iter(values.iter().map(|&value| f64::from(value)));
            assert_close(&round_trip(&values).unwrap(), &expected, 0.13, &format!("{dtype:?}"));
        }
        assert!(round_trip(&[vec![1.0; 255], vec![f32::NAN]].concat()).is_err());
    }
}

#[test]
fn a_value_that_overflows_spoils_only_the_rows_that_see_it() {
    for (isa, bad) in
        Isa::available().into_iter().flat_map(|isa| [f32::NAN, 1e6].map(|bad| (isa, bad)))
    {
        let (cpu, mut forest) = (Cpu::new(isa, 1).unwrap(), Forest::new(0));
        let last_value_of_a_row = 100 * forest.width() - 1;
        forest.qkv[last_value_of_a_row] = bad;
        let spoiled = |batch_size| {
            Vec::from_iter(forest.run(&cpu, KvType::F16, batch_size).iter().map(|x| x.is_nan()))
        };
        assert!(
            spoiled(1).contains(&true) && spoiled(1) == spoiled(Forest::TOKENS),
            "{}",
            isa.name()
        );
    }
}
