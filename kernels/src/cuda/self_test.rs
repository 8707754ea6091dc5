//! Before a kernel is used, it runs on the GPU against the portable backend on the CPU.

use std::fmt;

use anyhow::{Context, Result};

use super::Cuda;
use crate::{
    Activation, Attention, Backend, Batch, DeltaHeads, DeltaNet, Device, Draw, Epilogue,
    ExpertWeights, Experts, Geometry, Heads, KvType, Linear, LogitsRequest, Lookup, Norm, NormKind,
    Portable, Previous, QueryScaling, Rotary, Routing, Row, Slot, StateLink, StateSlot, WeightType,
    Weights, type_name,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    NormsAndHead,
    Products(WeightType),
    Experts(WeightType),
    ColumnOrder,
    Attention(Heads, KvType),
    Recurrence(DeltaHeads),
}

impl fmt::Display for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::NormsAndHead => write!(formatter, "norms and output layer"),
            Self::Products(dtype) => write!(formatter, "{} products", type_name(dtype)),
            Self::Experts(dtype) => write!(formatter, "{} experts", type_name(dtype)),
            Self::ColumnOrder => write!(formatter, "reordering of columns"),
            Self::Attention(..) => write!(formatter, "attention"),
            Self::Recurrence(_) => write!(formatter, "recurrence"),
        }
    }
}

impl Step {
    /// Returns what was wrong with its results, if anything.
    pub fn fault(self, cuda: &Cuda) -> Result<Option<String>> {
        let expected = self.run(&Portable::new(Device::CPU), true)?;
        let ours = self
            .run(cuda, false)
            .context("one of Corvid's CUDA kernels failed in its self-test")?;
        let largest = |values: &mut dyn Iterator<Item = f32>| {
            values.map(f32::abs).max_by(f32::total_cmp).unwrap_or(0.0)
        };
        // NaN sorts last.
        let error = |(ours, expected): (&Vec<f32>, &Vec<f32>)| {
            largest(&mut ours.iter().zip(expected).map(|(a, b)| a - b))
                / largest(&mut expected.iter().copied())
        };
        let error = largest(&mut ours.iter().zip(&expected).map(error));
        let is_right = error <= self.tolerance();
        Ok((!is_right)
            .then(|| format!("differed from the CPU's by {error:.1e} of the largest value")))
    }

    /// Each allows for the rounding that the step is meant to have.
    fn tolerance(self) -> f32 {
        match self {
            Self::NormsAndHead | Self::Attention(_, KvType::F32) | Self::Recurrence(_) => 1e-4,
            Self::Attention(_, KvType::F16) => 4e-3,
            Self::ColumnOrder => 4e-3,
            // A value on the edge of two levels may round either way.
            Self::Attention(_, KvType::Q8_0) => 3e-2,
            Self::Attention(_, KvType::Q4_0) => 0.2,
            Self::Products(dtype) | Self::Experts(dtype) => match dtype {
                WeightType::F32 => 1e-4,
                WeightType::F16 => 4e-3,
                _ => 2e-2,
            },
        }
    }

    fn run<B: Backend>(self, backend: &B, is_reference: bool) -> Result<Vec<Vec<f32>>> {
        let run_as = |dtype| if is_reference { WeightType::F32 } else { dtype };
        match self {
            Self::NormsAndHead => norms_and_head(backend),
            Self::Products(dtype) => products(backend, dtype, run_as(dtype)),
            Self::Experts(dtype) => experts(backend, dtype, run_as(dtype)),
            Self::ColumnOrder => column_order(backend, run_as(WeightType::F16)),
            Self::Attention(heads, kv) => attention(backend, heads, kv),
            Self::Recurrence(heads) => recurrence(backend, heads),
        }
    }
}

/// Returns values from -1 to 1 with no short period.
fn noise(seed: u64, count: usize) -> Vec<f32> {
    let bits = (seed << 32..).take(count).map(crate::draw::split_mix);
    Vec::from_iter(bits.map(|bits| (bits >> 48) as f32 / 32768.0 - 1.0))
}

fn weights(seed: u64, shape: [usize; 2], dtype: WeightType) -> Result<Weights> {
    let values = Vec::from_iter(noise(seed, shape[0] * shape[1]).iter().map(|value| value / 16.0));
    Weights::from_f32(shape, &values)?.convert_or_draw(dtype)
}

/// Returns values from 0.05 to 0.15, times the `factor`.
fn small<B: Backend>(backend: &B, count: usize, factor: f32) -> Result<B::Vector> {
    backend.vector(noise(10, count).iter().map(|value| factor * (0.1 + value / 20.0)).collect())
}

/// Returns a row for each of the `parents`, which are earlier rows, and each slot's parent. The
/// slots are scattered.
fn tree(parents: &[Option<usize>]) -> (Vec<Row>, Vec<Option<Slot>>) {
    let (mut rows, mut by_slot) = (Vec::<Row>::new(), vec![None; parents.len()]);
    for (index, parent) in parents.iter().enumerate() {
        let (parent, slot) = (parent.map(|parent| rows[parent]), index * 37 % parents.len());
        by_slot[slot] = parent.map(|parent| parent.slot);
        let position = parent.map_or(0, |parent| parent.position + 1);
        rows.push(Row { token: 0, position, slot: Slot(slot as u32) });
    }
    (rows, by_slot)
}

fn norm<B: Backend>(
    backend: &B,
    kind: NormKind,
    width: usize,
    epsilon: f32,
) -> Result<Norm<B::Vector>> {
    let bias = (kind == NormKind::Layer).then(|| backend.vector(noise(1, width))).transpose()?;
    Ok(Norm {
        kind,
        epsilon,
        weight: backend.vector(noise(epsilon.to_bits().into(), width))?,
        bias,
    })
}

/// Plans a batch in which each token is a sequence of its own.
fn plan_apart<B: Backend>(
    backend: &B,
    tokens: &[u32],
    logits_requests: &[LogitsRequest],
    vocabulary: usize,
) -> Result<B::Plan> {
    let rows = Vec::from_iter((0..).zip(tokens).map(|(slot, &token)| Row {
        token,
        position: 0,
        slot: Slot(slot),
    }));
    let geometry = Geometry { heads: &[], rotaries: &[], vocabulary };
    backend.plan(
        &Batch { rows: &rows, logits_requests, parents: &vec![None; rows.len()], states: &[] },
        &geometry,
    )
}

fn norms_and_head<B: Backend>(backend: &B) -> Result<Vec<Vec<f32>>> {
    const WIDTH: usize = 2 * 1103;
    const VOCABULARY: usize = 9001;
    let rows = |seed| backend.upload(&noise(seed, 3 * WIDTH), WIDTH);
    let requests = [2, 0].map(|row| LogitsRequest {
        row,
        targets: vec![VOCABULARY as u32 - 1, row as u32],
        draws: Vec::from_iter((0..2).map(|seed| Draw::new(0.2, seed, row as u32))),
    });
    let (x, plan) = (rows(2)?, plan_apart(backend, &[0; 3], &requests, VOCABULARY)?);
    let outputs = [
        backend.norm(&x, &norm(backend, NormKind::Rms, WIDTH, 0.5)?)?,
        backend.add_normed(rows(3)?, &x, &norm(backend, NormKind::Layer, WIDTH, 0.1)?)?,
        backend.add(rows(3)?, &x)?,
        backend.activate(&x, Activation::Silu, true)?,
        backend.activate(&x, Activation::GeluTanh, false)?,
        backend.activate(&x, Activation::ClampedSwiglu { alpha: 1.7, limit: 0.5 }, true)?,
        backend.norm(&x, &norm(backend, NormKind::Rms, WIDTH / 2, 0.2)?)?,
        backend.scale(rows(3)?, 0.3)?,
        backend.gate(rows(3)?, &x, Activation::Silu)?,
        backend.gate(rows(3)?, &backend.columns(&x, 5..6)?, Activation::Sigmoid)?,
        backend.select(&x, &plan)?,
    ];
    let mut results =
        outputs.iter().map(|rows| backend.download(rows)).collect::<Result<Vec<_>>>()?;
    let head =
        backend.matrix(vec![Weights::from_f32([VOCABULARY, 8], &noise(4, VOCABULARY * 8))?])?;
    for own in
        backend.head(&backend.upload(&noise(5, 16), 8)?, &head, Some(3.0), &requests, &plan)?
    {
        results.push(own.logprobs);
        results.push(Vec::from_iter(
            [own.best].into_iter().chain(own.drawn).map(|token| token as f32),
        ));
    }
    Ok(results)
}

fn column_order<B: Backend>(backend: &B, run_as: WeightType) -> Result<Vec<Vec<f32>>> {
    const DEPTH: usize = 2304;
    let order = (0..DEPTH as u32).map(|column| column * 5 % DEPTH as u32).collect();
    let weights = weights(6, [8, DEPTH], WeightType::F16)?.stored_in(Some(order));
    let linear = Linear { matrix: backend.matrix(vec![weights.convert(run_as)?])?, bias: None };
    let x = backend.upload(&noise(7, 3 * DEPTH), DEPTH)?;
    Ok(vec![backend.download(&backend.linear(&x, &linear)?)?])
}

/// The weights are rounded to `dtype`, and then run in the type `run_as`.
fn products<B: Backend>(
    backend: &B,
    dtype: WeightType,
    run_as: WeightType,
) -> Result<Vec<Vec<f32>>> {
    const OUTPUTS: usize = 22;
    const DEPTH: usize = 2304;
    let weights = weights(6, [OUTPUTS, DEPTH], dtype)?.convert(run_as)?;
    let linear = Linear {
        matrix: backend.matrix(vec![weights])?,
        bias: Some(backend.vector(noise(7, OUTPUTS))?),
    };
    let (norm, plan) =
        (norm(backend, NormKind::Rms, DEPTH, 0.5)?, plan_apart(backend, &[21, 3], &[], OUTPUTS)?);
    let mut results =
        vec![backend.download(&backend.embed(&linear.matrix, Lookup::Token, 2.0, &plan)?)?];
    // Each of these counts has a product of its own.
    for count in [1, 6, 19] {
        let x = backend.upload(&noise(8, count * DEPTH), DEPTH)?;
        let residual = Epilogue::AddTo(backend.upload(&noise(9, count * OUTPUTS), OUTPUTS)?);
        let gate = Epilogue::Activate { activation: Activation::Silu, gated: true };
        for (norm, epilogue) in [(None, residual), (Some(&norm), gate)] {
            results.push(backend.download(&backend.project(&x, norm, &linear, epilogue)?)?);
        }
    }
    Ok(results)
}

/// One row is multiplied alone. Many are grouped, and fill more than a tile of the first expert.
fn experts<B: Backend>(
    backend: &B,
    dtype: WeightType,
    run_as: WeightType,
) -> Result<Vec<Vec<f32>>> {
    const COUNT: usize = 3;
    let width = 48usize.next_multiple_of(dtype.block_size());
    let linear = |seeds: &[u64], outputs: usize| {
        let part = |&seed| weights(seed, [COUNT * outputs, width], dtype)?.convert(run_as);
        let parts = seeds.iter().map(part).collect::<Result<_>>()?;
        let biases = seeds.iter().map(|&seed| noise(seed, COUNT * outputs)).collect();
        backend.expert_linear(ExpertWeights { count: COUNT, parts, biases })
    };
    let mut experts = Experts {
        routing: Routing { active: 2, renormalize: false, scales: vec![1.0, 0.7, 1.4] },
        activation: Activation::Silu,
        gate_up: linear(&[11, 12], width)?,
        down: linear(&[13], 22)?,
    };
    let mut results = Vec::new();
    for (rows, renormalize) in [(1, false), (131, true)] {
        let mut logits = noise(14, rows * COUNT);
        logits.iter_mut().step_by(COUNT).for_each(|logit| *logit += 2.0);
        let (x, logits) =
            (backend.upload(&noise(15, rows * width), width)?, backend.upload(&logits, COUNT)?);
        experts.routing.renormalize = renormalize;
        results.push(backend.download(&backend.experts(&x, &logits, &experts)?)?);
    }
    Ok(results)
}

/// Computes a prompt with several continuations, and then one decoding step, whose keys are split.
fn attention<B: Backend>(backend: &B, heads: Heads, kv: KvType) -> Result<Vec<Vec<f32>>> {
    const PROMPT: usize = 135;
    const BRANCH: usize = 7;
    const ROWS: usize = PROMPT + 3 * BRANCH;
    let parent = |index: usize| {
        let forks = index >= PROMPT && (index - PROMPT).is_multiple_of(BRANCH);
        if forks { Some(PROMPT - 1) } else { index.checked_sub(1) }
    };
    let (rows, parents) = tree(&Vec::from_iter((0..ROWS).map(parent)));
    let tips = Vec::from_iter(rows[PROMPT..].chunks(BRANCH).map(|branch| branch[BRANCH - 1]));

    let frequencies =
        |pairs: usize| Vec::from_iter((0..pairs.max(1)).map(|pair| 0.9f32.powi(pair as i32)));
    let rotaries =
        [2, 4].map(|share| Rotary { frequencies: frequencies(heads.size / share), gain: 1.0 });
    let geometry = Geometry { heads: &[heads], rotaries: &rotaries, vocabulary: 1 };
    let plain = || Attention {
        rotary: Some(0),
        ..Attention::plain(heads, 4.0 / (heads.size as f32).sqrt())
    };
    let rms = |length, epsilon| norm(backend, NormKind::Rms, length, epsilon).map(Some);
    let with_options = Attention {
        rotary: Some(1),
        query_norm: rms(heads.size, 0.1)?,
        key_norm: rms(heads.size, 0.2)?,
        value_norm: rms(heads.size, 0.3)?,
        query_scaling: Some(QueryScaling { beta: 0.2, period: 50 }),
        interleaved_pairs: heads.size / 4,
        window: Some(45),
        soft_cap: Some(3.0),
        slopes: Some(small(backend, heads.query, 1.0)?),
        sinks: Some(small(backend, heads.query, 20.0)?),
        ..plain()
    };
    let with_wide_norms = Attention {
        query_norm: rms(heads.query_width(), 0.1)?,
        key_norm: rms(heads.kv_width(), 0.2)?,
        ..plain()
    };
    let reusing = Attention { reuses_kv: true, ..plain() };

    let (plain, mut cache, mut results) = (plain(), backend.cache(heads, kv), Vec::new());
    for (layer, rows) in [
        (&plain, &rows),
        (&plain, &tips),
        (&with_wide_norms, &tips),
        (&reusing, &tips),
        (&with_options, &rows),
        (&with_options, &tips),
    ] {
        let batch = Batch { rows, logits_requests: &[], parents: &parents, states: &[] };
        let plan = backend.plan(&batch, &geometry)?;
        let width = heads.query_width() + if layer.reuses_kv { 0 } else { 2 * heads.kv_width() };
        let qkv = backend.upload(&noise(rows.len() as u64, rows.len() * width), width)?;
        results.push(backend.download(&backend.attention(qkv, layer, &mut cache, &plan)?)?);
    }
    Ok(results)
}

/// Computes a chain that ends in a binary tree, and then one decoding step from each of those rows.
fn recurrence<B: Backend>(backend: &B, heads: DeltaHeads) -> Result<Vec<Vec<f32>>> {
    const CHAIN: usize = 11;
    const ROWS: usize = CHAIN + 7;
    // The kernels are the same for any number of heads, and the CPU is slow at many.
    let heads = DeltaHeads { key: 2, value: 4, ..heads };
    let parent = |row: usize| match row {
        ROWS.. => Some(row - ROWS),
        _ if row > CHAIN => Some(CHAIN + (row - CHAIN - 1) / 2),
        _ => row.checked_sub(1),
    };
    let (rows, parents) = tree(&Vec::from_iter((0..2 * ROWS).map(parent)));
    let slot = |row: usize| StateSlot(rows[row].slot.0);
    let links = Vec::from_iter((0..2 * ROWS).map(|row| match parent(row) {
        Some(parent) if row >= ROWS => {
            StateLink { previous: Previous::Kept(slot(parent)), keep: None }
        }
        parent => StateLink {
            previous: parent.map_or(Previous::Start, Previous::Row),
            keep: Some(slot(row)),
        },
    }));
    let mut layer = DeltaNet {
        heads,
        convolution: backend.vector(noise(16, heads.taps * heads.channels()))?,
        decay_rates: small(backend, heads.value, -1.0)?,
        time_biases: backend.vector(noise(17, heads.value))?,
        cycles_key_heads: false,
    };
    let (width, mut states, mut results) = (heads.input_width(), backend.states(heads), Vec::new());
    for ((rows, links), seed) in rows.chunks(ROWS).zip(links.chunks(ROWS)).zip(18..) {
        let batch = Batch { rows, logits_requests: &[], parents: &parents, states: links };
        let plan = backend.plan(&batch, &Geometry { heads: &[], rotaries: &[], vocabulary: 1 })?;
        let x = backend.upload(&noise(seed, ROWS * width), width)?;
        results.push(backend.download(&backend.recurrence(x, &layer, &mut states, &plan)?)?);
        layer.cycles_key_heads = true;
    }
    Ok(results)
}
