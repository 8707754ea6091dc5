//! Checks each device's answers against the CPU's, on tiny seeded models.

use anyhow::{Result, ensure};
use corvid_kernels::{Prediction, WeightType};
use corvid_models::{Kernels, Placement, TestModel};

use crate::backends::device;
use crate::context::JobContext;
use crate::machine;

/// One test model on one placement.
pub struct Check<'a> {
    /// The devices and kernels, in words.
    pub placement: &'a str,
    pub model: &'a TestModel,
    pub passed: bool,
    pub finding: String,
}

pub struct Doctor {
    reference: Placement,
    /// Each placement to check, with its name.
    placements: Vec<(String, Placement)>,
}

impl Doctor {
    /// Opens the `devices`, which are named as for `--device`.
    pub fn new(devices: &str, context: &JobContext) -> Result<Self> {
        let choose =
            |names| device::choose(names, device::AUTO, machine::usable_cores(), &context.monitor);
        let (chosen, mut placements) = (choose(devices)?, Vec::new());
        for device in &chosen.devices {
            let alone =
                |kernels| Placement { devices: vec![device.clone()], kernels, ..chosen.clone() };
            match chosen.kernels {
                #[cfg(feature = "cuda")]
                Kernels::Cuda { .. } => {
                    for (name, tensor_cores) in [("cuda", true), ("cuda-plain", false)] {
                        placements.push((
                            format!("{device}, {name} kernels"),
                            alone(Kernels::Cuda { tensor_cores }),
                        ));
                    }
                }
                _ => placements
                    .push((format!("{device}, portable kernels"), alone(Kernels::Portable))),
            }
        }
        if let Some(pair) = chosen.devices.get(..2) {
            let split = Placement { devices: pair.to_vec(), ..chosen.clone() };
            placements.push((format!("{}, split by layers", device::names(pair)), split));
        }
        Ok(Self { reference: choose("cpu")?, placements })
    }

    /// Hands on each check as it ends, since a faulty driver may end the process at the next.
    pub fn run(&self, mut on_check: impl FnMut(Check) -> Result<()>) -> Result<()> {
        let models = TestModel::all()?;
        let expected = models.iter().map(|model| Ok(model.run(&self.reference)?.predictions));
        let expected = expected.collect::<Result<Vec<_>>>()?;
        let mut failures = 0;
        for (name, placement) in &self.placements {
            for (model, expected) in models.iter().zip(&expected) {
                let (passed, finding) = examine(model, placement, expected);
                failures += usize::from(!passed);
                on_check(Check { placement: name, model, passed, finding })?;
            }
        }
        ensure!(
            failures == 0,
            "{failures} checks failed; use a device, kernels and a precision that passed, or --device cpu"
        );
        Ok(())
    }
}

/// Returns whether the model passes, and what was found.
fn examine(model: &TestModel, placement: &Placement, expected: &[Prediction]) -> (bool, String) {
    if !placement.devices[0].supports(model.main_type()) {
        return (true, "not run, since this device lacks the type".into());
    }
    if placement.devices.len() > 1 && !model.can_be_split() {
        return (true, "not run, since layers that share their keys cannot be split".into());
    }
    match model.run(placement) {
        Ok(output) => {
            let (passed, finding) = judge(&output.predictions, expected, model.main_type());
            // A fallback keeps the answers right, but it means that a kernel is at fault.
            (
                passed && output.fallbacks.is_empty(),
                [vec![finding], output.fallbacks].concat().join("; "),
            )
        }
        Err(error) => (false, device::first_line(&error)),
    }
}

fn judge(got: &[Prediction], expected: &[Prediction], dtype: WeightType) -> (bool, String) {
    // The tolerance is in nats. The backends round activations in different places.
    let tolerance = match dtype {
        WeightType::F32 => 1e-3,
        WeightType::F16 => 0.05,
        WeightType::BF16 => 0.25,
        _ => 0.75,
    };
    let (mut error, mut other_draws) = (0f32, 0);
    for (got, expected) in got.iter().zip(expected) {
        let errors = got.logprobs.iter().zip(&expected.logprobs).map(|(a, b)| (a - b).abs());
        let top = expected.logprobs[expected.best as usize];
        let shortfall = (top - expected.logprobs[got.best as usize]) / 2.0;
        error =
            errors.fold(error.max(if got.finite { shortfall } else { f32::INFINITY }), f32::max);
        other_draws += usize::from(got.drawn != expected.drawn);
    }
    // Rounding moves a draw that falls near the edge of a token's share, which at f32 is rare.
    let draws_agree = dtype != WeightType::F32 || other_draws <= 1;
    let remark =
        if draws_agree { String::new() } else { format!(", and {other_draws} draws differ") };
    (
        error <= tolerance && draws_agree,
        format!("off by {error:.1e} nats, of {tolerance} allowed{remark}"),
    )
}

#[test]
fn each_kind_of_wrong_answer_fails() {
    let right = Prediction { best: 0, logprobs: vec![-0.1, -2.4], drawn: vec![1], finite: true };
    let passes = |got: &Prediction| {
        judge(&[got.clone(), got.clone()], &[right.clone(), right.clone()], WeightType::F32).0
    };
    assert!(passes(&right));
    let wrong = [
        Prediction { logprobs: vec![-0.1, -2.41], ..right.clone() },
        Prediction { best: 1, ..right.clone() },
        Prediction { drawn: vec![0], ..right.clone() },
        Prediction { finite: false, ..right.clone() },
    ];
    assert!(!wrong.iter().any(passes));
}
