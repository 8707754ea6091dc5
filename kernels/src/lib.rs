//! Corvid's arithmetic, unaware of tasks and model files.
//!
//! A decoder is written against [`Backend`], and runs one [`Batch`] at a time. [`Cpu`] implements
//! it with tuned kernels, whose results do not depend on the batch or the thread count.
//! `Cuda` implements it for NVIDIA's GPUs. [`Portable`] is the reference and Metal's path, in
//! candle's operations. `unsafe` is under `cpu/` and `cuda/`, and in the calls to the system.

mod backend;
mod batch;
#[allow(unsafe_code)]
mod cpu;
#[cfg(feature = "cuda")]
#[allow(unsafe_code)]
mod cuda;
mod device;
mod draw;
mod experts;
mod formats;
mod kv;
mod params;
mod portable;
#[allow(unsafe_code)]
pub mod process;
mod states;
#[cfg(test)]
mod tests;
mod upload;
mod weights;

pub use backend::{Backend, Linear, Prediction};
pub use batch::{Batch, LogitsRequest, Row, Slot};
pub use cpu::{Cpu, Isa, divergence};
#[cfg(feature = "cuda")]
pub use cuda::Cuda;
pub use device::{Device, DeviceName, GpuMemory, GpuUsage, OutOfMemory, Platform};
pub use draw::Draw;
pub use experts::{ExpertWeights, Experts, Routing};
pub use formats::{BlockHeader, BlockLength, Grid, NF4_VALUES, TensorScale, WeightType, type_name};
pub use kv::KvType;
pub use params::{
    Activation, Attention, DeltaHeads, DeltaNet, Epilogue, Geometry, Heads, Lookup, Norm, NormKind,
    QueryScaling, Rotary,
};
pub use portable::Portable;
pub use states::{Previous, StateLink, StateSlot};
pub use weights::Weights;
