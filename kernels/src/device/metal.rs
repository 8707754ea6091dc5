//! Apple's GPUs, through candle's operations alone.

use anyhow::{Result, bail};

use super::{Device, DeviceName, GpuMemory, Platform};
use crate::cuda::Launcher;
use crate::{Heads, KvType};

pub const PLATFORM: Option<Platform> = Some(Platform::Metal);

pub fn count() -> Result<usize> {
    Ok(candle_metal_kernels::metal::Device::all().len())
}

pub fn open(ordinal: usize) -> Result<Device> {
    let candle = candle_core::Device::new_metal(ordinal)?;
    Ok(Device {
        name: DeviceName::Gpu(Platform::Metal, ordinal),
        model: Some(candle.as_metal_device()?.metal_device().architecture_name()),
        has_bf16: true,
        candle,
    })
}

/// Takes as the total the share of the machine's memory that Metal advises a process to stay
/// within.
pub fn memory(device: &candle_core::Device) -> Result<GpuMemory> {
    device.synchronize()?;
    let metal = device.as_metal_device()?.metal_device();
    let total = metal.recommended_max_working_set_size();
    Ok(GpuMemory { free: total.saturating_sub(metal.current_allocated_size()), total })
}

pub fn compile(_: &candle_core::Device, _: Heads, _: KvType) -> Result<Box<dyn Launcher>> {
    bail!("they are for CUDA alone")
}
