//! Tests of Gated DeltaNet over a tree.

use super::*;

/// A random forest of tokens, and one recurrent layer over it.
pub struct Recurrence {
    pub params: DeltaNet<Vec<f32>>,
    rows: Vec<Row>,
    parents: Vec<Option<Slot>>,
    x: Vec<f32>,
}

impl Recurrence {
    pub const TOKENS: usize = 83;
    pub const SEEDS: usize = 4;

    pub fn new(seed: usize) -> Self {
        let shapes = [[2, 4, 16, 24, 4], [1, 1, 128, 128, 4], [2, 6, 21, 80, 2], [3, 6, 32, 32, 3]];
        let [key, value, key_size, value_size, taps] = shapes[seed % shapes.len()];
        let heads = DeltaHeads { key, value, key_size, value_size, taps };
        let params = DeltaNet {
            heads,
            convolution: random(seed, taps * heads.channels(), -1.0..1.0),
            decay_rates: random(seed, value, -0.5..0.0),
            time_biases: random(seed + 1, value, -2.0..1.0),
            cycles_key_heads: seed % 4 > 1,
        };
        let (rows, parents) = random_tree(seed, Self::TOKENS);
        let mut x = random(seed + 2, Self::TOKENS * heads.input_width(), -2.0..2.0);
        // A plain softplus would overflow here.
        x[20 * heads.input_width() - 1] = 200.0;
        Self { params, rows, parents, x }
    }

    fn parent(&self, row: usize) -> Option<usize> {
        let slot = self.parents[self.rows[row].slot.index()]?;
        self.rows.iter().position(|row| row.slot == slot)
    }

    /// Keeps the state of each row that has a child in a later batch.
    fn link(&self, row: usize, batch: &Range<usize>) -> StateLink {
        let previous = match self.parent(row) {
            None => Previous::Start,
            Some(parent) if batch.contains(&parent) => Previous::Row(parent - batch.start),
            Some(parent) => Previous::Kept(StateSlot(self.rows[parent].slot.0)),
        };
        let is_needed = (batch.end..Self::TOKENS).any(|later| self.parent(later) == Some(row));
        StateLink { previous, keep: is_needed.then_some(StateSlot(self.rows[row].slot.0)) }
    }

    /// Runs each batch twice, as after a failure.
    pub fn run<B: Backend>(&self, backend: &B, batch_size: usize) -> Vec<f32> {
        let (heads, vector) =
            (self.params.heads, |values: &Vec<f32>| backend.vector(values.clone()).unwrap());
        let params = DeltaNet {
            heads,
            convolution: vector(&self.params.convolution),
            decay_rates: vector(&self.params.decay_rates),
            time_biases: vector(&self.params.time_biases),
            cycles_key_heads: self.params.cycles_key_heads,
        };
        let (mut states, width) = (backend.states(heads), heads.input_width());
        Vec::from_iter((0..Self::TOKENS).step_by(batch_size).flat_map(|start| {
            let range = start..Self::TOKENS.min(start + batch_size);
            let links = Vec::from_iter(range.clone().map(|row| self.link(row, &range)));
            let rows = &self.rows[range.clone()];
            let batch =
                Batch { rows, logits_requests: &[], parents: &self.parents, states: &links };
            let geometry = Geometry { heads: &[HEADS], rotaries: &[], vocabulary: 1 };
            let plan = backend.plan(&batch, &geometry).unwrap();
            let [_, out] = [(); 2].map(|()| {
                let x = upload(backend, &self.x[start * width..range.end * width], width);
                backend.recurrence(x, &params, &mut states, &plan).unwrap()
            });
            backend.download(&out).unwrap()
        }))
    }

    fn input(&self, row: usize, column: usize) -> f64 {
        self.x[row * self.params.heads.input_width() + column].into()
    }

    fn convolved(&self, row: usize, channels: Range<usize>) -> Vec<f64> {
        let heads = self.params.heads;
        let path = Vec::from_iter(
            std::iter::successors(Some(row), |&row| self.parent(row)).take(heads.taps),
        );
        Vec::from_iter(channels.map(|channel| {
            let weight =
                |tap: usize| f64::from(self.params.convolution[tap * heads.channels() + channel]);
            let sum: f64 = path
                .iter()
                .enumerate()
                .map(|(tap, &row)| weight(tap) * self.input(row, channel))
                .sum();
            sum * sigmoid(sum)
        }))
    }

    pub fn plain(&self) -> Vec<f64> {
        let heads @ DeltaHeads { key_size, value_size, .. } = self.params.heads;
        let inner = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        // Each state is a list of the columns of all heads.
        let (mut states, mut out) = (Vec::<Vec<Vec<f64>>>::new(), Vec::new());
        for row in 0..Self::TOKENS {
            let zero = || vec![vec![0.0; key_size]; heads.value_width()];
            let mut state = self.parent(row).map_or_else(zero, |parent| states[parent].clone());
            let values = self.convolved(row, 2 * heads.key_width()..heads.channels());
            for (head, columns) in state.chunks_mut(value_size).enumerate() {
                let cycles = self.params.cycles_key_heads;
                let key_head =
                    if cycles { head % heads.key } else { head * heads.key / heads.value };
                let [query, key] = [key_head, heads.key + key_head].map(|index| {
                    let x = self.convolved(row, index * key_size..(index + 1) * key_size);
                    let length = (inner(&x, &x) + 1e-6).sqrt();
                    Vec::from_iter(x.iter().map(|x| x / length))
                });
                let rate = sigmoid(self.input(row, heads.channels() + head));
                let time = self.input(row, heads.channels() + heads.value + head)
                    + f64::from(self.params.time_biases[head]);
                let decay = (f64::from(self.params.decay_rates[head]) * time.exp().ln_1p()).exp();
                for (column, value) in columns.iter_mut().zip(&values[head * value_size..]) {
                    column.iter_mut().for_each(|entry| *entry *= decay);
                    let delta = rate * (value - inner(column, &key));
                    column.iter_mut().zip(&key).for_each(|(entry, key)| *entry += key * delta);
                    out.push(inner(column, &query) / (key_size as f64).sqrt());
                }
            }
            states.push(state);
        }
        out
    }
}

#[test]
fn the_recurrence_matches_each_path_taken_alone() {
    fn check<B: Backend>(backend: &B) {
        for seed in 0..Recurrence::SEEDS {
            let (layer, case) = (Recurrence::new(seed), format!("{} seed {seed}", backend.name()));
            assert_close(&layer.run(backend, [40, 2][seed % 2]), &layer.plain(), 1e-5, &case);
        }
    }
    on_every_backend!(check);
}

#[test]
fn the_recurrence_has_the_same_bits_wherever_a_batch_is_cut() {
    for (isa, seed) in Isa::available()
        .into_iter()
        .flat_map(|isa| (0..Recurrence::SEEDS).map(move |seed| (isa, seed)))
    {
        let layer = Recurrence::new(seed);
        let alone = layer.run(&Cpu::new(isa, 1).unwrap(), 1);
        for batch_size in [2, 17, Recurrence::TOKENS] {
            let together = layer.run(&Cpu::new(isa, 3).unwrap(), batch_size);
            assert!(alone == together, "{} seed {seed} in batches of {batch_size}", isa.name());
        }
    }
}

#[test]
fn a_batch_that_would_overwrite_a_state_that_it_reads_is_refused() {
    let rows = [Row { token: 0, position: 1, slot: Slot(1) }];
    let scans = |keep| {
        let states =
            [StateLink { previous: Previous::Kept(StateSlot(0)), keep: Some(StateSlot(keep)) }];
        Batch {
            rows: &rows,
            logits_requests: &[],
            parents: &[None, Some(Slot(0))],
            states: &states,
        }
        .scans()
    };
    assert!(scans(1).is_ok() && scans(0).is_err());
}
