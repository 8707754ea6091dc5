//! The CPU and the GPUs that this build can reach.

#[cfg_attr(feature = "cuda", path = "cuda.rs")]
#[cfg_attr(all(feature = "metal", not(feature = "cuda")), path = "metal.rs")]
#[cfg_attr(not(any(feature = "cuda", feature = "metal")), path = "no_gpu.rs")]
mod gpu;

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};

use crate::WeightType;
use crate::portable::candle_type;

/// A kind of GPU. Each is a Cargo feature of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Platform {
    Cuda,
    Metal,
}

impl Platform {
    /// The platform that this build supports, if any.
    pub const BUILT: Option<Self> = gpu::PLATFORM;

    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Metal => "metal",
        }
    }

    /// Returns the number of its GPUs, and fails if there is none.
    pub fn count(self) -> Result<usize> {
        ensure!(Self::BUILT == Some(self), "this build lacks {}", self.name());
        let count = gpu::count()?;
        ensure!(count > 0, "the driver lists none");
        Ok(count)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeviceName {
    Cpu,
    Gpu(Platform, usize),
}

impl fmt::Display for DeviceName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu => formatter.write_str("cpu"),
            Self::Gpu(platform, ordinal) => write!(formatter, "{}:{ordinal}", platform.name()),
        }
    }
}

impl FromStr for DeviceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_lowercase();
        let (kind, ordinal) = name.split_once(':').unwrap_or((&name, "0"));
        match (kind, ordinal.parse()) {
            ("cpu", Ok(0)) => Ok(Self::Cpu),
            ("cuda", Ok(ordinal)) => Ok(Self::Gpu(Platform::Cuda, ordinal)),
            ("metal", Ok(ordinal)) => Ok(Self::Gpu(Platform::Metal, ordinal)),
            _ => Err(format!("'{text}' names no device")),
        }
    }
}

/// A GPU's memory, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct GpuMemory {
    pub free: usize,
    pub total: usize,
}

/// What a GPU has used so far, as far as it tells.
#[derive(Debug, Clone, Copy, Default)]
pub struct GpuUsage {
    /// The most memory that this process has held on it, less what the libraries keep for themselves.
    pub peak_bytes: Option<usize>,
    /// A running count for the whole card, of which only differences mean anything.
    pub joules: Option<f64>,
}

/// An open device.
#[derive(Debug, Clone)]
pub struct Device {
    name: DeviceName,
    /// The name that a GPU's driver gives it.
    model: Option<String>,
    has_bf16: bool,
    /// The portable backend's device, which beside an NVIDIA GPU is the CPU.
    pub(crate) candle: candle_core::Device,
    #[cfg(feature = "cuda")]
    pub(crate) cuda: Option<std::sync::Arc<crate::cuda::gpu::Gpu>>,
}

impl Device {
    pub const CPU: Self = Self {
        name: DeviceName::Cpu,
        model: None,
        has_bf16: true,
        candle: candle_core::Device::Cpu,
        #[cfg(feature = "cuda")]
        cuda: None,
    };

    pub fn open(name: DeviceName) -> Result<Self> {
        let DeviceName::Gpu(platform, ordinal) = name else { return Ok(Self::CPU) };
        // candle panics on a Metal device that is not there.
        let count = platform.count()?;
        ensure!(ordinal < count, "the driver lists {count}, numbered from 0");
        gpu::open(ordinal)
    }

    pub fn platform(&self) -> Option<Platform> {
        match self.name {
            DeviceName::Cpu => None,
            DeviceName::Gpu(platform, _) => Some(platform),
        }
    }

    /// Waits for the device's work, and returns its memory. Returns `None` for the CPU.
    pub fn memory(&self) -> Result<Option<GpuMemory>> {
        self.platform().map(|_| gpu::memory(self)).transpose()
    }

    pub fn usage(&self) -> GpuUsage {
        gpu::usage(self)
    }

    /// Returns whether this device can multiply by such weights.
    pub fn supports(&self, dtype: WeightType) -> bool {
        match dtype {
            WeightType::BF16 => self.has_bf16,
            WeightType::Q8K => self.platform().is_none(),
            // Metal runs candle's kernels.
            _ => self.platform() != Some(Platform::Metal) || candle_type(dtype).is_some(),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.name.fmt(formatter)?;
        self.model.iter().try_for_each(|model| write!(formatter, " ({model})"))
    }
}

/// The error for a batch that needs more memory than there is. A smaller batch may fit.
#[derive(Debug)]
pub struct OutOfMemory;

impl OutOfMemory {
    /// The drivers' errors come in several types and wrappers, so they are known by their text. Metal
    /// grants buffers beyond its memory, and then fails the work that uses them.
    const DRIVER_MESSAGES: [&str; 4] = [
        "CUDA_ERROR_OUT_OF_MEMORY",
        "CUBLAS_STATUS_ALLOC_FAILED",
        "metal resource: Buffer",
        "CommandBufferCallbackErrorOutOfMemory",
    ];

    pub fn caused(error: &anyhow::Error) -> bool {
        let text = format!("{error:#}");
        error.is::<Self>() || Self::DRIVER_MESSAGES.iter().any(|message| text.contains(message))
    }
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the batch does not fit the device's memory")
    }
}

impl std::error::Error for OutOfMemory {}

#[test]
fn only_a_lack_of_memory_is_worth_a_smaller_batch() {
    let caused = |text: &'static str| OutOfMemory::caused(&anyhow::Error::msg(text));
    assert!(caused("DriverError(CUDA_ERROR_OUT_OF_MEMORY, \"out of memory\")"));
    assert!(caused("Metal error Failed to create metal resource: Buffer"));
    assert!(caused("Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)"));
    assert!(!caused("DriverError(CUDA_ERROR_ILLEGAL_ADDRESS, \"an illegal memory access\")"));
    assert!(!caused("Metal error Failed to create metal resource: CommandBuffer"));
}
