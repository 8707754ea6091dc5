//! A build for the CPU alone.

use anyhow::{Result, bail};

use super::{Device, GpuMemory, Platform};
use crate::cuda::Launcher;
use crate::{Heads, KvType};

pub const PLATFORM: Option<Platform> = None;

const ABSENT: &str = "this build has no GPU support";

pub fn count() -> Result<usize> {
    bail!(ABSENT)
}

pub fn open(_: usize) -> Result<Device> {
    bail!(ABSENT)
}

pub fn memory(_: &candle_core::Device) -> Result<GpuMemory> {
    bail!(ABSENT)
}

pub fn compile(_: &candle_core::Device, _: Heads, _: KvType) -> Result<Box<dyn Launcher>> {
    bail!(ABSENT)
}
