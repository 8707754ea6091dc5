//! Corvid's arithmetic, unaware of tasks and model files.
//!
//! A decoder is written against [`Backend`], and runs one [`Batch`] at a time. [`Cpu`] implements
//! it with tuned kernels, whose results do not depend on the batch or the thread count.
//! [`Portable`] implements it with candle's operations on any device, and with kernels of our own
//! on CUDA. `unsafe` is under `cpu/` and in the calls to CUDA and to the system.

mod backend;
mod batch;
#[allow(unsafe_code)]
mod cpu;
#[allow(unsafe_code)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "nothing launches the kernels"))]
mod cuda;
mod device;
mod device_batch;
mod draw;
mod k_quants;
mod params;
mod portable;
#[allow(unsafe_code)]
pub mod process;
#[cfg(test)]
mod tests;
mod weights;

pub use backend::{Backend, Linear, Prediction};
pub use batch::{Batch, LogitsRequest, Row, Slot};
pub use cpu::{Cpu, Isa};
pub use device::{Device, DeviceName, GpuMemory, OutOfMemory, Platform};
pub use draw::Draw;
pub use params::{
    Activation, Attention, Epilogue, Geometry, Heads, KvType, Lookup, Norm, NormKind, Rotary,
};
pub use portable::Portable;
pub use weights::{WeightType, Weights, type_name};
