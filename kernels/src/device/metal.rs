//! Apple's GPUs, through candle's operations alone.

use anyhow::{Result, ensure};

use super::{Device, DeviceName, GpuMemory, GpuUsage, Platform};

pub const PLATFORM: Option<Platform> = Some(Platform::Metal);

pub fn count() -> Result<usize> {
    // candle calls Metal's residency sets, and would panic where they are missing.
    ensure!(objc2::available!(macos = 15.0), "Metal needs macOS 15 or later");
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
pub fn memory(Device { candle: device, .. }: &Device) -> Result<GpuMemory> {
    device.synchronize()?;
    let metal = device.as_metal_device()?.metal_device();
    let total = metal.recommended_max_working_set_size();
    Ok(GpuMemory { free: total.saturating_sub(metal.current_allocated_size()), total })
}

pub fn usage(_: &Device) -> GpuUsage {
    GpuUsage::default()
}
