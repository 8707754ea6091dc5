//! Before a kernel is used, it runs on the GPU against the portable backend on the CPU.

use anyhow::{Context, Result};

use super::Cuda;
use crate::{
    Activation, Attention, Backend, Batch, Device, Draw, Epilogue, Geometry, Heads, KvType, Linear,
    LogitsRequest, Lookup, Norm, NormKind, Portable, Rotary, Row, Slot, WeightType, Weights,
};

#[derive(Debug, Clone, Copy)]
pub enum Step {
    NormsAndHead,
    Products(WeightType),
    Attention(Heads, KvType),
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
            Self::NormsAndHead
            | Self::Products(WeightType::F32)
            | Self::Attention(_, KvType::F32) => 1e-4,
            Self::Products(WeightType::F16) | Self::Attention(_, KvType::F16) => 4e-3,
            Self::Products(_) => 2e-2,
        }
    }

    fn run<B: Backend>(self, backend: &B, is_reference: bool) -> Result<Vec<Vec<f32>>> {
        match self {
            Self::NormsAndHead => norms_and_head(backend),
            Self::Products(dtype) => {
                products(backend, dtype, if is_reference { WeightType::F32 } else { dtype })
            }
            Self::Attention(heads, kv) => attention(backend, heads, kv),
        }
    }
}

/// Returns values from -1 to 1 with no short period.
fn noise(seed: u64, count: usize) -> Vec<f32> {
    let bits = (seed << 32..).take(count).map(crate::draw::split_mix);
    Vec::from_iter(bits.map(|bits| (bits >> 48) as f32 / 32768.0 - 1.0))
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
    let geometry =
        Geometry { heads: Heads { query: 1, kv: 1, size: 2 }, rotaries: &[], vocabulary };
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

/// The weights are rounded to `dtype`, and then run in the type `run_as`.
fn products<B: Backend>(
    backend: &B,
    dtype: WeightType,
    run_as: WeightType,
) -> Result<Vec<Vec<f32>>> {
    const OUTPUTS: usize = 22;
    const DEPTH: usize = 2304;
    let values = Vec::from_iter(noise(6, OUTPUTS * DEPTH).iter().map(|value| value / 16.0));
    let weights = Weights::from_f32([OUTPUTS, DEPTH], &values)?.convert(dtype)?.convert(run_as)?;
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

/// Computes a prompt with several continuations, and then one decoding step, whose keys are split.
fn attention<B: Backend>(backend: &B, heads: Heads, kv: KvType) -> Result<Vec<Vec<f32>>> {
    const PROMPT: usize = 135;
    const BRANCH: usize = 7;
    const ROWS: usize = PROMPT + 3 * BRANCH;
    let (mut rows, mut parents) = (Vec::<Row>::new(), vec![None; ROWS]);
    for index in 0..ROWS {
        let forks = index >= PROMPT && (index - PROMPT).is_multiple_of(BRANCH);
        let (parent, slot) =
            (if forks { rows.get(PROMPT - 1) } else { rows.last() }, index * 37 % ROWS);
        parents[slot] = parent.map(|parent| parent.slot);
        rows.push(Row {
            token: 0,
            position: parent.map_or(0, |parent| parent.position + 1),
            slot: Slot(slot as u32),
        });
    }
    let tips = Vec::from_iter(rows[PROMPT..].chunks(BRANCH).map(|branch| branch[BRANCH - 1]));

    let frequencies =
        |pairs: usize| Vec::from_iter((0..pairs.max(1)).map(|pair| 0.9f32.powi(pair as i32)));
    let rotaries =
        [2, 4].map(|share| Rotary { frequencies: frequencies(heads.size / share), gain: 1.0 });
    let geometry = Geometry { heads, rotaries: &rotaries, vocabulary: 1 };
    let scale = 4.0 / (heads.size as f32).sqrt();
    let plain = || Attention {
        heads,
        scale,
        rotary: Some(0),
        qk_norm: None,
        window: None,
        soft_cap: None,
        slopes: None,
    };
    let qk_norm = |epsilon| norm(backend, NormKind::Rms, heads.size, epsilon);
    let with_every_option = Attention {
        rotary: Some(1),
        qk_norm: Some([qk_norm(0.1)?, qk_norm(0.2)?]),
        window: Some(45),
        soft_cap: Some(3.0),
        slopes: Some(
            backend
                .vector(noise(10, heads.query).iter().map(|value| 0.1 + value / 20.0).collect())?,
        ),
        ..plain()
    };
    let (width, mut results) = (heads.query_width() + 2 * heads.kv_width(), Vec::new());
    for layer in [plain(), with_every_option] {
        let mut cache = backend.cache(heads, kv);
        for rows in [&rows, &tips] {
            let plan = backend.plan(
                &Batch { rows, logits_requests: &[], parents: &parents, states: &[] },
                &geometry,
            )?;
            let qkv = backend.upload(&noise(rows.len() as u64, rows.len() * width), width)?;
            results.push(backend.download(&backend.attention(qkv, &layer, &mut cache, &plan)?)?);
        }
    }
    Ok(results)
}
