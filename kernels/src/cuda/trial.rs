//! Holds each kernel against the portable step on the device itself, before it is trusted.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use candle_core::{DType, Tensor};

use super::{Kernel, Tuned};
use crate::{
    Activation, Attention, Backend, Batch, Geometry, Norm, NormKind, Portable, Rotary, Row, Slot,
    WeightType,
};

/// The first round also loads what the step needs, so the quickest counts.
const ROUNDS: usize = 3;

/// Why a portable step runs in place of ours.
#[derive(Debug)]
pub enum Verdict {
    Fails(anyhow::Error),
    Differs(f32),
    Slower { ours: Duration, portable: Duration },
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fails(error) => {
                write!(formatter, "failed ({})", format!("{error:#}").lines().next().unwrap_or(""))
            }
            Self::Differs(error) => write!(formatter, "differed by {error:.1e}"),
            Self::Slower { ours, portable } => {
                write!(formatter, "took {ours:.1?} against {portable:.1?}")
            }
        }
    }
}

/// Leaves `backend` with the kernels that agree and are faster, and names the others. `reference`
/// is a plain backend on the same device.
pub fn hold(
    backend: &mut Portable,
    reference: &Portable,
    mut tuned: Tuned,
    vocabulary: usize,
) -> Result<Vec<(&'static str, Verdict)>> {
    let (mut passed, mut verdicts) = (Vec::new(), Vec::new());
    let sample = Sample::new(reference, &tuned, vocabulary)?;
    for kernel in Kernel::ALL {
        let run = |backend: &Portable| sample.run(backend, kernel);
        // Keys may round to neighbouring halves.
        let tolerance = if kernel == Kernel::Rotary { 1e-2 } else { 1e-3 };
        tuned.kernels = vec![kernel];
        backend.tuned = Some(tuned);
        match compare(backend, reference, tolerance, run)? {
            Ok([ours, portable]) if ours < portable => passed.push(kernel),
            Ok([ours, portable]) => {
                verdicts.push((kernel.name(), Verdict::Slower { ours, portable }))
            }
            Err(verdict) => verdicts.push((kernel.name(), verdict)),
        }
        tuned = backend.tuned.take().expect("it was just set");
    }
    // This one is there to be exact, so it need only agree, up to the rounding that it avoids.
    backend.tuned = Some(Tuned { kernels: passed, products: true, ..tuned });
    if let Err(verdict) = compare(backend, reference, 0.1, products)? {
        backend.tuned.iter_mut().for_each(|tuned| tuned.products = false);
        verdicts.push(("product", verdict));
    }
    Ok(verdicts)
}

/// What a step gave, and how long it took.
#[derive(Default)]
struct Outcome {
    values: Vec<f32>,
    time: Duration,
}

impl Outcome {
    fn add(&mut self, backend: &Portable, step: impl Fn() -> Result<Tensor>) -> Result<()> {
        let mut quickest = Duration::MAX;
        for round in 0..ROUNDS {
            backend.device.candle.synchronize()?;
            let start = Instant::now();
            let result = step()?;
            backend.device.candle.synchronize()?;
            quickest = quickest.min(start.elapsed());
            if round == 0 {
                self.values.extend(backend.download(&result)?);
            }
        }
        self.time += quickest;
        Ok(())
    }
}

/// Our time and the portable one, if the two agree.
fn compare(
    backend: &Portable,
    reference: &Portable,
    tolerance: f32,
    run: impl Fn(&Portable) -> Result<Outcome>,
) -> Result<Result<[Duration; 2], Verdict>> {
    let portable = run(reference)?;
    let ours = match run(backend) {
        Ok(ours) => ours,
        Err(error) => {
            // After a bad access the driver refuses all further work.
            let advice = "one of Corvid's CUDA kernels faulted; pass --kernels portable";
            backend.device.candle.synchronize().context(advice)?;
            return Ok(Err(Verdict::Fails(error)));
        }
    };
    let errors = ours.values.iter().zip(&portable.values).map(|(a, b)| (a - b).abs());
    // NaN sorts last.
    let error = errors.max_by(f32::total_cmp).unwrap_or(f32::NAN);
    Ok(if error <= tolerance {
        Ok([ours.time, portable.time])
    } else {
        Err(Verdict::Differs(error))
    })
}

/// Values from -2 to 2 with no short period.
fn noise(backend: &Portable, [rows, columns]: [usize; 2]) -> Result<Tensor> {
    let bits = (0..(rows * columns) as u64).map(crate::draw::split_mix);
    let values = Vec::from_iter(bits.map(|bits| (bits >> 48) as f32 / 16384.0 - 2.0));
    backend.upload(&values, columns)
}

fn products(backend: &Portable) -> Result<Outcome> {
    let mut outcome = Outcome::default();
    let has_bf16 = backend.device.supports(WeightType::BF16);
    for dtype in [DType::F16].into_iter().chain(has_bf16.then_some(DType::BF16)) {
        let weights = (noise(backend, [75, 64])? / 16.0)?.to_dtype(dtype)?;
        for rows in [1, 19] {
            let x = noise(backend, [rows, 64])?;
            outcome.add(backend, || backend.multiply_floats(&x, &weights))?;
        }
    }
    Ok(outcome)
}

/// A prompt with several continuations, at the model's own shape of attention.
struct Sample {
    rows: Vec<Row>,
    parents: Vec<Option<Slot>>,
    /// A plain layer, and one with every option.
    layers: [Attention<Tensor>; 2],
    qkv: Tensor,
    entries: Tensor,
    vocabulary: usize,
}

impl Sample {
    const PROMPT: usize = 270;
    const BRANCHES: usize = 6;
    const BRANCH: usize = 11;
    const ROWS: usize = Self::PROMPT + Self::BRANCHES * Self::BRANCH;

    fn new(
        reference: &Portable,
        &Tuned { heads, kv, .. }: &Tuned,
        vocabulary: usize,
    ) -> Result<Self> {
        let (mut rows, mut parents) = (Vec::<Row>::new(), vec![None; Self::ROWS]);
        for index in 0..Self::ROWS {
            let forks =
                index >= Self::PROMPT && (index - Self::PROMPT).is_multiple_of(Self::BRANCH);
            let parent = if forks { Some(rows[Self::PROMPT - 1]) } else { rows.last().copied() };
            let slot = Slot((index * 37 % Self::ROWS) as u32);
            parents[slot.index()] = parent.map(|parent| parent.slot);
            rows.push(Row {
                token: 0,
                position: parent.map_or(0, |parent| parent.position + 1),
                slot,
            });
        }
        let norm = |epsilon: f32| {
            let weight =
                noise(reference, [1, heads.size])?.affine(0.25, epsilon.into())?.flatten_all()?;
            anyhow::Ok(Norm { kind: NormKind::Rms, epsilon, weight, bias: None })
        };
        let plain = || Attention {
            heads,
            scale: (heads.size as f32).sqrt().recip(),
            rotary: Some(0),
            head_norms: None,
            window: None,
            soft_cap: None,
            slopes: None,
        };
        let full = Attention {
            rotary: Some(1),
            head_norms: Some([norm(0.5)?, norm(1.0)?]),
            window: Some(45),
            soft_cap: Some(3.0),
            slopes: Some(noise(reference, [1, heads.query])?.affine(0.05, 0.1)?.flatten_all()?),
            ..plain()
        };
        Ok(Self {
            rows,
            parents,
            layers: [plain(), full],
            qkv: noise(reference, [Self::ROWS, heads.query_width() + 2 * heads.kv_width()])?,
            entries: noise(reference, [Self::ROWS, 2 * heads.kv_width()])?
                .to_dtype(crate::portable::stored_type(kv))?,
            vocabulary,
        })
    }

    fn run(&self, backend: &Portable, kernel: Kernel) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        match kernel {
            Kernel::Rotary | Kernel::Attention => {
                // The whole tree at once, and then a step of decoding.
                self.run_layers(backend, kernel, &self.rows, &mut outcome)?;
                let tips = self.rows.iter().rev().step_by(Self::BRANCH).take(Self::BRANCHES);
                self.run_layers(backend, kernel, &Vec::from_iter(tips.copied()), &mut outcome)?;
            }
            Kernel::LogProbs => {
                let logits = noise(backend, [8, self.vocabulary])?;
                outcome.add(backend, || backend.summarize(&logits))?;
            }
            Kernel::Gate => {
                let x = (noise(backend, [16, 2 * 5003])? * 3.0)?;
                for activation in [Activation::Silu, Activation::GeluTanh] {
                    outcome.add(backend, || backend.activate(&x, activation, true))?;
                }
            }
        }
        Ok(outcome)
    }

    fn run_layers(
        &self,
        backend: &Portable,
        kernel: Kernel,
        rows: &[Row],
        outcome: &mut Outcome,
    ) -> Result<()> {
        let heads = self.layers[0].heads;
        let rotaries = [2, 4].map(|share| Rotary {
            frequencies: Vec::from_iter(
                (0..heads.size / share).map(|pair| 0.9f32.powi(pair as i32)),
            ),
            gain: 1.0,
        });
        let geometry = Geometry { heads, rotaries: &rotaries, vocabulary: self.vocabulary };
        let plan =
            backend.plan(&Batch { rows, queries: &[], parents: &self.parents }, &geometry)?;
        let qkv = self.qkv.narrow(0, 0, rows.len())?;
        let queries = qkv.narrow(1, 0, heads.query_width())?.contiguous()?;
        for layer in &self.layers {
            let entries = self.entries.copy()?;
            if kernel == Kernel::Rotary {
                outcome.add(backend, || backend.rotate_and_store(&qkv, layer, &entries, &plan))?;
                outcome.values.extend(backend.download(&entries.to_dtype(DType::F32)?)?);
            } else {
                outcome.add(backend, || backend.attend(&queries, layer, &entries, &plan))?;
            }
        }
        Ok(())
    }
}
