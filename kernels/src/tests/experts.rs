//! Tests of mixtures of experts.

use super::*;

/// Random experts, with random rows and router logits.
pub struct Mixture {
    /// Those of the gate, the up and the down projection.
    dtypes: [WeightType; 3],
    routing: Routing,
    activation: Activation,
    has_biases: bool,
    x: Vec<f32>,
    logits: Vec<f32>,
}

impl Mixture {
    /// The favoured expert gets more rows than one job takes.
    pub const ROWS: usize = 203;
    const COUNT: usize = 7;
    const WIDTH: usize = 96;
    const HIDDEN: usize = 160;

    pub fn new(seed: usize, dtype: WeightType) -> Self {
        let mut logits = random(seed, Self::ROWS * Self::COUNT, -2.0..2.0);
        for row in logits.chunks_mut(Self::COUNT) {
            // One expert is always chosen and one never, and two tie.
            (row[1], row[4], row[5]) = (2.5, -9.0, row[2]);
        }
        Self {
            dtypes: [dtype; 3],
            routing: Routing {
                active: 1 + seed % 3,
                renormalize: seed.is_multiple_of(2),
                scales: random(seed, Self::COUNT, 0.5..1.5),
            },
            activation: [Activation::Silu, Activation::ClampedSwiglu { alpha: 1.7, limit: 0.5 }]
                [seed / 2 % 2],
            has_biases: seed > 1,
            x: random(seed, Self::ROWS * Self::WIDTH, -0.2..0.2),
            logits,
        }
    }

    /// Returns the gate, the up or the down projection of all experts, and its biases.
    fn part(&self, part: usize) -> (Weights, Vec<f32>) {
        let [outputs, depth] =
            if part < 2 { [Self::HIDDEN, Self::WIDTH] } else { [Self::WIDTH, Self::HIDDEN] };
        let shape = [Self::COUNT * outputs, depth];
        let values = random(part, shape[0] * depth, -1.0..1.0);
        let bias = random(part, shape[0], -0.3..0.3);
        let bias =
            Vec::from_iter(bias.iter().map(|&bias| if self.has_biases { bias } else { 0.0 }));
        (Weights::from_f32(shape, &values).unwrap().convert(self.dtypes[part]).unwrap(), bias)
    }

    pub fn run<B: Backend>(&self, backend: &B, batch_size: usize) -> Vec<f32> {
        let linear = |parts: Range<usize>| {
            let (parts, mut biases): (Vec<_>, Vec<_>) = parts.map(|part| self.part(part)).unzip();
            biases.retain(|_| self.has_biases);
            backend.expert_linear(ExpertWeights { count: Self::COUNT, parts, biases }).unwrap()
        };
        let (routing, activation) = (self.routing.clone(), self.activation);
        let experts = Experts { routing, activation, gate_up: linear(0..2), down: linear(2..3) };
        let batches = self
            .x
            .chunks(batch_size * Self::WIDTH)
            .zip(self.logits.chunks(batch_size * Self::COUNT));
        Vec::from_iter(batches.flat_map(|(x, logits)| {
            let (x, logits) =
                (upload(backend, x, Self::WIDTH), upload(backend, logits, Self::COUNT));
            backend.download(&backend.experts(&x, &logits, &experts).unwrap()).unwrap()
        }))
    }

    pub fn plain(&self) -> Vec<f64> {
        let parts =
            [0, 1, 2].map(|part| self.part(part)).map(|(w, bias)| (w.to_f32().unwrap(), bias));
        let project = |part: usize, expert: usize, x: &[f32]| {
            let (weights, bias) = &parts[part];
            let outputs = bias.len() / Self::COUNT;
            let rows = expert * outputs..(expert + 1) * outputs;
            Vec::from_iter(rows.map(|row| dot(x, &weights[row * x.len()..]) + f64::from(bias[row])))
        };
        let activate = |(gate, up): (f64, f64)| match self.activation {
            Activation::ClampedSwiglu { alpha, limit } => {
                let (gate, limit) = (gate.min(limit.into()), f64::from(limit));
                (gate * sigmoid(f64::from(alpha) * gate) * (up.clamp(-limit, limit) + 1.0)) as f32
            }
            _ => (gate * sigmoid(gate) * up) as f32,
        };
        let rows = self.x.chunks(Self::WIDTH).zip(self.logits.chunks(Self::COUNT));
        Vec::from_iter(rows.flat_map(|(x, logits)| {
            let mut order = Vec::from_iter(0..Self::COUNT);
            order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
            let chosen = &order[..self.routing.active];
            let share = |&expert: &usize| f64::from(logits[expert]).exp();
            let total: f64 =
                if self.routing.renormalize { chosen } else { &order }.iter().map(share).sum();
            let mut sum = vec![0.0; Self::WIDTH];
            for &expert in chosen {
                let hidden =
                    project(0, expert, x).into_iter().zip(project(1, expert, x)).map(activate);
                let weight = share(&expert) / total * f64::from(self.routing.scales[expert]);
                let output = project(2, expert, &Vec::from_iter(hidden));
                sum.iter_mut().zip(output).for_each(|(sum, output)| *sum += weight * output);
            }
            sum
        }))
    }
}

#[test]
fn experts_match_each_row_taken_alone() {
    fn check<B: Backend>(backend: &B) {
        let types = [(WeightType::F32, 1e-5), (WeightType::F16, 2e-3), (WeightType::Q8_0, 3e-2)];
        for (seed, (dtype, share)) in (0..4).flat_map(|seed| types.map(|own| (seed, own))) {
            let mixture = Mixture::new(seed, dtype);
            let (expected, case) =
                (mixture.plain(), format!("{} {dtype:?} seed {seed}", backend.name()));
            let largest = expected.iter().copied().fold(0.0, f64::max);
            assert_close(
                &mixture.run(backend, Mixture::ROWS - 1),
                &expected,
                share * largest,
                &case,
            );
        }
    }
    on_every_backend!(check);
}

#[test]
fn a_gate_and_an_up_projection_of_two_types_each_round_in_their_own_way() {
    for isa in Isa::available() {
        for up in [WeightType::F32, WeightType::Q4_1] {
            let mut mixture = Mixture::new(2, WeightType::Q8_0);
            mixture.dtypes[1] = up;
            let (found, expected) = (mixture.run(&Cpu::new(isa, 2).unwrap(), 50), mixture.plain());
            let largest = expected.iter().copied().fold(0.0, f64::max);
            assert_close(&found, &expected, 3e-2 * largest, &format!("{} {up:?}", isa.name()));
        }
    }
}

#[test]
fn experts_have_the_same_bits_in_any_batch() {
    for isa in Isa::available() {
        for (seed, dtype) in
            [WeightType::F32, WeightType::BF16, WeightType::Q4_0].into_iter().enumerate()
        {
            let mixture = Mixture::new(seed, dtype);
            let alone = mixture.run(&Cpu::new(isa, 1).unwrap(), 1);
            for (threads, batch_size) in [(2, 1), (9, 5), (3, Mixture::ROWS)] {
                let together = mixture.run(&Cpu::new(isa, threads).unwrap(), batch_size);
                assert!(alone == together, "{} {dtype:?} in batches of {batch_size}", isa.name());
            }
        }
    }
}

pub fn spoils_only_the_row_whose_router_is_not_finite<B: Backend>(backend: &B) {
    for bad in [f32::NAN, -f32::NAN, f32::INFINITY] {
        let mut mixture = Mixture::new(2, WeightType::F32);
        mixture.logits[3 * Mixture::COUNT + 4] = bad;
        let out = mixture.run(backend, Mixture::ROWS);
        let spoiled = (0..Mixture::ROWS).filter(|row| out[row * Mixture::WIDTH].is_nan());
        assert_eq!(Vec::from_iter(spoiled), [3], "{}", backend.name());
    }
}

#[test]
fn a_router_that_is_not_finite_spoils_its_own_row_alone() {
    on_every_backend!(spoils_only_the_row_whose_router_is_not_finite);
}
