//! `corvid doctor`.

use std::io::Write;

use anyhow::{Result, ensure};
use clap::Args;
use corvid_kernels::{Device, DeviceName, Isa, Platform, Prediction, WeightType};
use corvid_models::{Kernels, Placement, TestModel};
use indicatif::HumanBytes;

use crate::device;
use crate::machine::Machine;
use crate::text::printable;

#[derive(Args)]
pub struct Doctor {
    /// The device to check against the CPU: auto, cpu, cuda, cuda:N or metal, or a list to check
    /// each and a split over the first two
    #[arg(long, default_value = "auto")]
    device: String,
}

impl Doctor {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let machine = Machine::this();
        let chosen = device::choose(&self.device, "auto", machine.cores)?;
        describe(&machine, out)?;

        let reference = device::choose("cpu", "auto", machine.cores)?;
        let mut trials = Vec::new();
        for device in &chosen.devices {
            let on_device =
                |kernels| Placement { devices: vec![device.clone()], kernels, ..chosen.clone() };
            trials.push((format!("{device}, portable kernels"), on_device(Kernels::Portable)));
            if device.platform() == Some(Platform::Cuda) {
                trials.push((format!("{device}, cuda kernels"), on_device(Kernels::Cuda)));
            }
        }
        if let Some(pair) = chosen.devices.get(..2) {
            let split = Placement { devices: pair.to_vec(), ..chosen.clone() };
            trials.push((format!("{}, split by layers", device::names(pair)), split));
        }
        let specimens = TestModel::all()?;
        let expected = specimens.iter().map(|specimen| Ok(specimen.run(&reference)?.predictions));
        let expected = expected.collect::<Result<Vec<_>>>()?;
        let mut failures = 0;
        for (name, placement) in trials {
            writeln!(
                out,
                "\nTiny seeded models on {}, against the CPU's best kernels:",
                printable(&name)
            )?;
            for (specimen, expected) in specimens.iter().zip(&expected) {
                let (passed, finding) = examine(specimen, &placement, expected);
                failures += usize::from(!passed);
                let (family, precision) = (specimen.family, specimen.precision.to_string());
                let verdict = if passed { "ok" } else { "FAILED" };
                writeln!(out, "  {family:12} {precision:7} {verdict:7} {}", printable(&finding))?;
                out.flush()?;
            }
        }
        ensure!(
            failures == 0,
            "{failures} checks failed; use a device, kernels and a precision that passed, or --device cpu"
        );
        Ok(writeln!(out, "\nAll checks passed.")?)
    }
}

fn describe(machine: &Machine, out: &mut impl Write) -> Result<()> {
    let bytes = |bytes: usize| HumanBytes(bytes as u64);
    let support = Platform::BUILT.map_or("no GPU", Platform::name);
    writeln!(
        out,
        "Corvid {} for {} on {}, with {support} support",
        env!("CARGO_PKG_VERSION"),
        machine.os,
        machine.arch
    )?;
    writeln!(
        out,
        "cpu ({}): {} cores, {}",
        printable(&machine.cpu),
        machine.cores,
        bytes(machine.memory_bytes)
    )?;
    let kernels = String::from_iter(Isa::available().iter().map(|isa| format!("{}, ", isa.name())));
    writeln!(out, "  kernels: {kernels}portable")?;
    let Some(platform) = Platform::BUILT else { return Ok(()) };
    for ordinal in 0..platform.count().unwrap_or(1) {
        let name = DeviceName::Gpu(platform, ordinal);
        match Device::open(name).and_then(|gpu| Ok((gpu.memory()?, gpu))) {
            Ok((Some(memory), gpu)) => {
                writeln!(out, "{gpu}: {} free of {}", bytes(memory.free), bytes(memory.total))?;
                let own = if platform == Platform::Cuda { "cuda, " } else { "" };
                writeln!(out, "  kernels: {own}portable")?;
            }
            Ok((None, _)) => {}
            Err(cause) => writeln!(out, "{name}: no answer ({})", first_line(&cause))?,
        }
    }
    Ok(())
}

fn first_line(error: &anyhow::Error) -> String {
    format!("{error:#}").lines().next().unwrap_or_default().into()
}

/// Whether the specimen passes, and what was found.
fn examine(specimen: &TestModel, placement: &Placement, expected: &[Prediction]) -> (bool, String) {
    if !placement.devices[0].supports(specimen.main_type()) {
        return (true, "not run, since this device lacks the type".into());
    }
    match specimen.run(placement) {
        Ok(recital) => {
            let (passed, finding) = judge(&recital.predictions, expected, specimen.main_type());
            (passed, [vec![finding], recital.fallbacks].concat().join("; "))
        }
        Err(error) => (false, first_line(&error)),
    }
}

fn judge(got: &[Prediction], expected: &[Prediction], dtype: WeightType) -> (bool, String) {
    // In nats. The backends round activations in different places.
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
