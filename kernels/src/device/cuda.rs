//! NVIDIA's GPUs, which the CUDA backend drives without candle.

use anyhow::{Context, Result};

use super::{Device, DeviceName, GpuMemory, GpuUsage, Platform};
use crate::cuda::energy;
use crate::cuda::gpu::Gpu;

pub const PLATFORM: Option<Platform> = Some(Platform::Cuda);

pub fn count() -> Result<usize> {
    Gpu::count()
}

pub fn open(ordinal: usize) -> Result<Device> {
    let gpu = Gpu::open(ordinal)?;
    Ok(Device {
        name: DeviceName::Gpu(Platform::Cuda, ordinal),
        model: Some(gpu.name()?),
        has_bf16: gpu.is_ampere_or_later(),
        cuda: Some(gpu),
        ..Device::CPU
    })
}

pub fn memory(device: &Device) -> Result<GpuMemory> {
    device.cuda.as_ref().context("it is no CUDA device")?.memory()
}

pub fn usage(device: &Device) -> GpuUsage {
    let gpu = device.cuda.as_ref();
    GpuUsage {
        peak_bytes: gpu.map(|gpu| gpu.peak_bytes()),
        joules: gpu.and_then(|gpu| energy::joules(gpu.uuid().ok()?)),
    }
}
