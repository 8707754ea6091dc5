//! Tests of attention over a tree.

use super::*;

/// A random forest of tokens with scattered slots, and one layer's attention over it.
pub struct Forest {
    pub heads: Heads,
    pub interleaved_pairs: usize,
    rows: Vec<Row>,
    parents: Vec<Option<Slot>>,
    qkv: Vec<f32>,
    rotary: Rotary,
    window: Option<u32>,
    soft_cap: Option<f32>,
    slopes: Option<Vec<f32>>,
    sinks: Option<Vec<f32>>,
    /// The weights of the norms of the queries, the keys and the values.
    norms: [Option<Vec<f32>>; 3],
    query_scaling: Option<QueryScaling>,
    /// A second layer reads the first one's cache, and gives the result.
    reuses_kv: bool,
}

impl Forest {
    const TOKENS: usize = 211;
    const SCALE: f32 = 0.3;
    const EPSILON: f32 = 0.1;
    /// So many seeds bring out every option.
    pub const SEEDS: usize = 10;

    pub fn new(seed: usize) -> Self {
        let (query, kv, size) =
            [(3, 1, 64), (2, 2, 24), (8, 2, 16), (1, 1, 80), (7, 1, 96)][seed % 5];
        Self::with_heads(seed, Heads { query, kv, size })
    }

    pub fn with_heads(seed: usize, heads @ Heads { query, kv, size }: Heads) -> Self {
        let (rows, parents) = random_tree(seed, Self::TOKENS);
        Self {
            heads,
            interleaved_pairs: [size / 2, size / 4, 0][seed % 3],
            rows,
            parents,
            qkv: random(seed, Self::TOKENS * (query + 2 * kv) * size, -2.0..2.0),
            rotary: Rotary {
                frequencies: random(seed, size / [2, 4][seed % 2], 0.0..1.0),
                gain: 1.1,
            },
            window: (seed % 3 == 1).then_some(9),
            soft_cap: (seed % 3 == 2).then_some(2.0),
            slopes: (4..7).contains(&seed).then(|| random(seed, query, 0.0..0.5)),
            sinks: (6..8).contains(&seed).then(|| random(seed, query, -2.0..6.0)),
            norms: match seed {
                7 => [query * size, kv * size, 0],
                8 => [size; 3],
                _ => [0; 3],
            }
            .map(|length| (length > 0).then(|| random(length, length, 0.5..1.5))),
            query_scaling: (seed == 9).then_some(QueryScaling { beta: 0.3, period: 7 }),
            reuses_kv: seed == 8,
        }
    }

    fn width(&self) -> usize {
        self.qkv.len() / Self::TOKENS
    }

    pub fn run<B: Backend>(&self, backend: &B, kv: KvType, batch_size: usize) -> Vec<f32> {
        let vector =
            |values: &Option<Vec<f32>>| values.clone().map(|own| backend.vector(own).unwrap());
        let norm = |part: usize| {
            let weight = vector(&self.norms[part])?;
            Some(Norm { kind: NormKind::Rms, epsilon: Self::EPSILON, weight, bias: None })
        };
        let attention = |reuses_kv: bool| Attention {
            heads: self.heads,
            scale: Self::SCALE,
            rotary: Some(0),
            query_norm: norm(0),
            key_norm: norm(1).filter(|_| !reuses_kv),
            value_norm: norm(2).filter(|_| !reuses_kv),
            query_scaling: self.query_scaling,
            reuses_kv,
            only_logits_rows: false,
            interleaved_pairs: self.interleaved_pairs,
            window: self.window,
            soft_cap: self.soft_cap,
            slopes: vector(&self.slopes),
            sinks: vector(&self.sinks),
        };
        let (first, second) = (attention(false), attention(true));
        let mut cache = backend.cache(self.heads, kv);
        let batches = self.rows.chunks(batch_size).zip(self.qkv.chunks(batch_size * self.width()));
        Vec::from_iter(batches.flat_map(|(rows, qkv)| {
            let batch = Batch { rows, logits_requests: &[], parents: &self.parents, states: &[] };
            let rotaries = std::slice::from_ref(&self.rotary);
            let plan = backend
                .plan(&batch, &Geometry { heads: &[self.heads], rotaries, vocabulary: 1 })
                .unwrap();
            let rows = || upload(backend, qkv, self.width());
            let mut out = backend.attention(rows(), &first, &mut cache, &plan).unwrap();
            if self.reuses_kv {
                let queries = backend.columns(&rows(), 0..self.heads.query_width()).unwrap();
                out = backend.attention(queries, &second, &mut cache, &plan).unwrap();
            }
            backend.download(&out).unwrap()
        }))
    }

    /// Returns one head of a row's queries, keys and values, after its norm.
    fn head(&self, row: usize, head: usize) -> Vec<f32> {
        let Heads { query, kv, size } = self.heads;
        let part = usize::from(head >= query) + usize::from(head >= query + kv);
        let first = [0, query, query + kv][part];
        let (values, start) =
            (&self.qkv[row * self.width() + first * size..], (head - first) * size);
        let Some(weight) = &self.norms[part] else { return values[start..][..size].to_vec() };
        let run = &values[start / weight.len() * weight.len()..][..weight.len()];
        let spread = (dot(run, run) as f32 / run.len() as f32 + Self::EPSILON).sqrt();
        Vec::from_iter((start..start + size).map(|i| values[i] / spread * weight[i % weight.len()]))
    }

    fn rotated(&self, row: usize, head: usize) -> Vec<f32> {
        let (mut x, pairs) = (self.head(row, head), self.rotary.frequencies.len());
        for (i, frequency) in self.rotary.frequencies.iter().enumerate() {
            let (sin, cos) = (self.rows[row].position as f32 * frequency).sin_cos();
            let (a, b) = (x[i] * self.rotary.gain, x[i + pairs] * self.rotary.gain);
            (x[i], x[i + pairs]) = (a * cos - b * sin, a * sin + b * cos);
        }
        x
    }

    pub fn plain(&self) -> Vec<f64> {
        self.plain_with(|_, head| head)
    }

    /// Takes what the cache's type makes of one head: of a query (0), a key (1) or a value (2).
    pub fn plain_with(&self, rounded: impl Fn(usize, Vec<f32>) -> Vec<f32>) -> Vec<f64> {
        let Heads { query, kv, size } = self.heads;
        let entry = |index: usize| {
            let (row, head) = (index / kv, query + index % kv);
            [rounded(1, self.rotated(row, head)), rounded(2, self.head(row, head + kv))]
        };
        let entries = Vec::from_iter((0..Self::TOKENS * kv).map(entry));
        let parent = |&row: &usize| {
            let slot = self.parents[self.rows[row].slot.index()]?;
            self.rows.iter().position(|row| row.slot == slot)
        };
        let mut out = Vec::new();
        for row in 0..Self::TOKENS {
            let window = self.window.map_or(usize::MAX, |window| window as usize);
            let path = Vec::from_iter(std::iter::successors(Some(row), parent).take(window));
            for head in 0..query {
                let entry = |row: usize| &entries[row * kv + head * kv / query];
                let slope = self.slopes.as_ref().map_or(0.0, |slopes| f64::from(slopes[head]));
                let sink = self.sinks.as_ref().map_or(0.0, |sinks| f64::from(sinks[head]).exp());
                let growth = self.query_scaling.map_or(0.0, |QueryScaling { beta, period }| {
                    f64::from(beta) * f64::from(1 + self.rows[row].position / period).ln()
                });
                let (own, scale) =
                    (rounded(0, self.rotated(row, head)), f64::from(Self::SCALE) * (1.0 + growth));
                let values = Vec::from_iter(path.iter().map(|&key| &entry(key)[1]));
                let weights = Vec::from_iter(path.iter().enumerate().map(|(distance, &key)| {
                    let score = dot(&own, &entry(key)[0]) * scale;
                    (capped(score, self.soft_cap) - slope * distance as f64).exp()
                }));
                out.extend((0..size).map(|i| {
                    let sum: f64 =
                        values.iter().zip(&weights).map(|(v, w)| w * f64::from(v[i])).sum();
                    sum / (weights.iter().sum::<f64>() + sink)
                }));
            }
        }
        out
    }
}

#[test]
fn tree_attention_matches_each_path_taken_alone() {
    fn check<B: Backend>(backend: &B) {
        for seed in 0..Forest::SEEDS {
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
        for (seed, kv) in (0..Forest::SEEDS).zip([KvType::F32, KvType::F16].into_iter().cycle()) {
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
fn a_value_that_overflows_spoils_only_the_rows_that_see_it() {
    use KvType::{F16, Q4_0, Q8_0};
    for isa in Isa::available() {
        for (kv, bad) in [(F16, f32::NAN), (F16, 1e6), (Q8_0, f32::NAN), (Q8_0, 1e8), (Q4_0, 1e7)] {
            let (cpu, mut forest) = (Cpu::new(isa, 1).unwrap(), Forest::new(0));
            let last_value_of_a_row = 100 * forest.width() - 1;
            forest.qkv[last_value_of_a_row] = bad;
            let spoiled = |batch_size| {
                Vec::from_iter(forest.run(&cpu, kv, batch_size).iter().map(|x| x.is_nan()))
            };
            assert!(
                spoiled(1).contains(&true) && spoiled(1) == spoiled(Forest::TOKENS),
                "{bad} in {kv} on {}",
                isa.name()
            );
        }
    }
}
