//! A build for the CPU alone.

use anyhow::{Result, bail};

use super::{Device, GpuMemory, GpuUsage, Platform};

pub const PLATFORM: Option<Platform> = None;

const ABSENT: &str = "this build has no GPU support";

pub fn count() -> Result<usize> {
    bail!(ABSENT)
}

pub fn open(_: usize) -> Result<Device> {
    bail!(ABSENT)
}

pub fn memory(_: &Device) -> Result<GpuMemory> {
    bail!(ABSENT)
}

pub fn usage(_: &Device) -> GpuUsage {
    GpuUsage::default()
}
