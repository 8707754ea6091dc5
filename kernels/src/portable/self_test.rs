//! The self-test of our CUDA kernels: each runs against the portable step on the device before it
//! is used.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use candle_core::{DType, Tensor};

use super::Portable;
use crate::cuda::{CudaKernels, Kernel};
use crate::{
    Activation, Attention, Backend, Batch, Geometry, Norm, NormKind, Rotary, Row, Slot, WeightType,
};

/// Each step runs this often and its fastest round counts, since the first also loads what it
/// needs.
const ROUNDS: usize = 3;

/// The reason that a portable step runs in place of our kernel.
#[derive(Debug)]
pub enum Rejection {
    Fails(anyhow::Error),
    Differs(f32),
    Slower { ours: Duration, portable: Duration },
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fails(error) => {
                write!(formatter, "failed ({})", format!("{error:#}").lines().next().unwrap_or(""))
            }
            Self::Differs(error) => {
                write!(formatter, "differed from the portable step by {error:.1e}")
            }
            Self::Slower { ours, portable } => {
                write!(formatter, "took {ours:.1?}, where the portable step took {portable:.1?}")
            }
        }
    }
}

/// Enables in `backend` the kernels that agree and are faster, and returns the others with their
/// reasons. `reference` is a backend on the same device without our kernels.
pub fn enable_passing_kernels(
    backend: &mut Portable,
    reference: &Portable,
    mut cuda: CudaKernels,
    vocabulary: usize,
) -> Result<Vec<(&'static str, Rejection)>> {
    let (mut passed, mut rejections) = (Vec::new(), Vec::new());
    let inputs = TestInputs::new(reference, &cuda, vocabulary)?;
    for kernel in Kernel::ALL {
        let run = |backend: &Portable| inputs.run(backend, kernel);
        // A stored key may round to the neighbouring f16 value.
        let tolerance = if kernel == Kernel::Rotary { 1e-2 } else { 1e-3 };
        cuda.enabled = vec![kernel];
        backend.cuda = Some(cuda);
        match compare(backend, reference, tolerance, run)? {
            Ok([ours, portable]) if ours < portable => passed.push(kernel),
            Ok([ours, portable]) => {
                rejections.push((kernel.name(), Rejection::Slower { ours, portable }))
            }
            Err(rejection) => rejections.push((kernel.name(), rejection)),
        }
        cuda = backend.cuda.take().expect("it was just set");
    }
    // The product exists for its precision and not its speed, so it need only agree, up to the
    // rounding that it avoids.
    backend.cuda = Some(CudaKernels { enabled: passed, products: true, ..cuda });
    if let Err(rejection) = compare(backend, reference, 0.1, products)? {
        backend.cuda.iter_mut().for_each(|cuda| cuda.products = false);
        rejections.push(("product", rejection));
    }
    Ok(rejections)
}

/// The values that a step gave, and the time that it took.
#[derive(Default)]
struct Measurement {
    values: Vec<f32>,
    time: Duration,
}

impl Measurement {
    fn add(&mut self, backend: &Portable, step: impl Fn() -> Result<Tensor>) -> Result<()> {
        let mut fastest = Duration::MAX;
        for round in 0..ROUNDS {
            backend.device.candle.synchronize()?;
            let start = Instant::now();
            let result = step()?;
            backend.device.candle.synchronize()?;
            fastest = fastest.min(start.elapsed());
            if round == 0 {
                self.values.extend(backend.download(&result)?);
            }
        }
        self.time += fastest;
        Ok(())
    }
}

/// Returns our time and the portable one, if the two results agree.
fn compare(
    backend: &Portable,
    reference: &Portable,
    tolerance: f32,
    run: impl Fn(&Portable) -> Result<Measurement>,
) -> Result<Result<[Duration; 2], Rejection>> {
    let portable = run(reference)?;
    let ours = match run(backend) {
        Ok(ours) => ours,
        Err(error) => {
            // After a bad access the driver refuses all further work.
            let advice = "one of Corvid's CUDA kernels faulted; pass --kernels portable";
            backend.device.candle.synchronize().context(advice)?;
            return Ok(Err(Rejection::Fails(error)));
        }
    };
    let errors = ours.values.iter().zip(&portable.values).map(|(a, b)| (a - b).abs());
    // NaN sorts last.
    let error = errors.max_by(f32::total_cmp).unwrap_or(f32::NAN);
    Ok(if error <= tolerance {
        Ok([ours.time, portable.time])
    } else {
        Err(Rejection::Differs(error))
    })
}

/// Returns values from -2 to 2 with no short period.
fn noise(backend: &Portable, [rows, columns]: [usize; 2]) -> Result<Tensor> {
    let bits = (0..(rows * columns) as u64).map(crate::draw::split_mix);
    let values = Vec::from_iter(bits.map(|bits| (bits >> 48) as f32 / 16384.0 - 2.0));
    backend.upload(&values, columns)
}

fn products(backend: &Portable) -> Result<Measurement> {
    let mut measurement = Measurement::default();
    let has_bf16 = backend.device.supports(WeightType::BF16);
    for dtype in [DType::F16].into_iter().chain(has_bf16.then_some(DType::BF16)) {
        let weights = (noise(backend, [75, 64])? / 16.0)?.to_dtype(dtype)?;
        for rows in [1, 19] {
            let x = noise(backend, [rows, 64])?;
            measurement.add(backend, || backend.multiply_floats(&x, &weights))?;
        }
    }
    Ok(measurement)
}

/// A prompt with several continuations, at the model's own shape of attention.
struct TestInputs {
    rows: Vec<Row>,
    parents: Vec<Option<Slot>>,
    /// A plain layer, and one with every option.
    layers: [Attention<Tensor>; 2],
    qkv: Tensor,
    entries: Tensor,
    vocabulary: usize,
}

impl TestInputs {
    const PROMPT: usize = 270;
    const BRANCHES: usize = 6;
    const BRANCH: usize = 11;
    const ROWS: usize = Self::PROMPT + Self::BRANCHES * Self::BRANCH;

    fn new(
        reference: &Portable,
        &CudaKernels { heads, kv, .. }: &CudaKernels,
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
            qk_norm: None,
            window: None,
            soft_cap: None,
            slopes: None,
        };
        let full = Attention {
            rotary: Some(1),
            qk_norm: Some([norm(0.5)?, norm(1.0)?]),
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
            entries: noise(reference, [Self::ROWS, 2 * heads.kv_width()])?.to_dtype(kv.dtype())?,
            vocabulary,
        })
    }

    fn run(&self, backend: &Portable, kernel: Kernel) -> Result<Measurement> {
        let mut measurement = Measurement::default();
        match kernel {
            Kernel::Rotary | Kernel::Attention => {
                // The test computes the whole tree at once, and then one decoding step.
                self.run_layers(backend, kernel, &self.rows, &mut measurement)?;
                let tips = self.rows.iter().rev().step_by(Self::BRANCH).take(Self::BRANCHES);
                self.run_layers(backend, kernel, &Vec::from_iter(tips.copied()), &mut measurement)?;
            }
            Kernel::LogProbs => {
                let logits = noise(backend, [8, self.vocabulary])?;
                measurement.add(backend, || backend.summarize(&logits))?;
            }
            Kernel::Gate => {
                let x = (noise(backend, [16, 2 * 5003])? * 3.0)?;
                for activation in [Activation::Silu, Activation::GeluTanh] {
                    measurement.add(backend, || backend.activate(&x, activation, true))?;
                }
            }
        }
        Ok(measurement)
    }

    fn run_layers(
        &self,
        backend: &Portable,
        kernel: Kernel,
        rows: &[Row],
        measurement: &mut Measurement,
    ) -> Result<()> {
        let heads = self.layers[0].heads;
        let rotaries = [2, 4].map(|share| Rotary {
            frequencies: Vec::from_iter(
                (0..heads.size / share).map(|pair| 0.9f32.powi(pair as i32)),
            ),
            gain: 1.0,
        });
        let geometry = Geometry { heads, rotaries: &rotaries, vocabulary: self.vocabulary };
        let plan = backend
            .plan(&Batch { rows, logits_requests: &[], parents: &self.parents }, &geometry)?;
        let qkv = self.qkv.narrow(0, 0, rows.len())?;
        let queries = qkv.narrow(1, 0, heads.query_width())?.contiguous()?;
        for layer in &self.layers {
            let entries = self.entries.copy()?;
            if kernel == Kernel::Rotary {
                measurement
                    .add(backend, || backend.rotate_and_store(&qkv, layer, &entries, &plan))?;
                measurement.values.extend(backend.download(&entries.to_dtype(DType::F32)?)?);
            } else {
                measurement.add(backend, || backend.attend(&queries, layer, &entries, &plan))?;
            }
        }
        Ok(())
    }
}
