//! Tests of attention over a tree.

use super::*;

/// A random forest of tokens with scattered slots, and one layer's attention over it.
pub struct Forest {
    pub heads: Heads,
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

    pub fn new(seed: usize) -> Self {
        let (query, kv, size) = [(3, 1, 64), (2, 2, 24), (8, 2, 16), (1, 1, 80)][seed % 4];
        Self::with_heads(seed, Heads { query, kv, size })
    }

    pub fn with_heads(seed: usize, heads @ Heads { query, kv, size }: Heads) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed as u64);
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
            heads,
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

    pub fn run<B: Backend>(&self, backend: &B, kv: KvType, batch_size: usize) -> Vec<f32> {
        let attention = Attention {
            heads: self.heads,
            scale: Self::SCALE,
            rotary: Some(0),
            qk_norm: None,
            window: self.window,
            soft_cap: self.soft_cap,
            slopes: self.slopes.clone().map(|slopes| backend.vector(slopes).unwrap()),
        };
        let mut cache = backend.cache(self.heads, kv);
        let batches = self.rows.chunks(batch_size).zip(self.qkv.chunks(batch_size * self.width()));
        Vec::from_iter(batches.flat_map(|(rows, qkv)| {
            let batch = Batch { rows, logits_requests: &[], parents: &self.parents };
            let rotaries = std::slice::from_ref(&self.rotary);
            let plan = backend
                .plan(&batch, &Geometry { heads: self.heads, rotaries, vocabulary: 1 })
                .unwrap();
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

    pub fn plain(&self) -> Vec<f64> {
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
