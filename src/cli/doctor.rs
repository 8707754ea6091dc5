//! `corvid doctor`.

use std::io::Write;

use anyhow::Result;
use clap::Args;
use corvid_kernels::{Device, DeviceName, Isa, Platform};
use indicatif::HumanBytes;

use crate::backends::device::first_line;
use crate::context::JobContext;
use crate::jobs::doctor::{Check, Doctor};
use crate::machine::Machine;
use crate::text::printable;

#[derive(Args)]
pub struct DoctorArgs {
    /// The device to check against the CPU: auto, cpu, cuda, cuda:N or metal, or a list to check
    /// each and a split over the first two
    #[arg(long, default_value = "auto")]
    device: String,
}

impl DoctorArgs {
    pub fn execute(self, out: &mut impl Write, context: &JobContext) -> Result<()> {
        let doctor = Doctor::new(&self.device, context)?;
        describe(&Machine::this(), out)?;
        let mut heading = String::new();
        doctor.run(|Check { placement, model, passed, finding }| {
            if heading != placement {
                heading = placement.into();
                let placement = printable(placement);
                writeln!(
                    out,
                    "\nTiny seeded models on {placement}, against the CPU's best kernels:"
                )?;
            }
            let (family, precision) = (model.family, model.precision.to_string());
            let verdict = if passed { "ok" } else { "FAILED" };
            writeln!(out, "  {family:12} {precision:7} {verdict:7} {}", printable(&finding))?;
            Ok(out.flush()?)
        })?;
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
                let own = if platform == Platform::Cuda { "cuda, cuda-plain" } else { "portable" };
                writeln!(out, "  kernels: {own}")?;
            }
            Ok((None, _)) => {}
            Err(cause) => writeln!(out, "{name}: no answer ({})", first_line(&cause))?,
        }
    }
    Ok(())
}
