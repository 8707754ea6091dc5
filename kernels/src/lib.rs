//! Corvid's arithmetic, unaware of tasks and model files.
//!
//! A decoder is written against [`Backend`]. [`Cpu`] implements it with tuned kernels, whose
//! results do not depend on batch or thread count; [`Portable`] with candle operations on any
//! device, and with kernels of our own on CUDA. `unsafe` is under `cpu/` and in the calls to CUDA
//! and to the system.

mod backend;
mod batch;
#[allow(unsafe_code)]
mod cpu;
#[allow(unsafe_code)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "nothing launches the kernels"))]
mod cuda;
mod device;
mod draw;
mod k_quants;
mod portable;
#[allow(unsafe_code)]
pub mod process;
mod spec;
#[cfg(test)]
mod tests;
mod weights;

pub use backend::{Backend, Prediction};
pub use batch::{Batch, Query, Row, Slot};
pub use cpu::{Cpu, Isa};
pub use device::{Device, DeviceName, GpuMemory, OutOfMemory, Platform};
pub use draw::Draw;
pub use portable::Portable;
pub use spec::{
    Activation, After, Attention, Geometry, Heads, KvType, Linear, Lookup, Norm, NormKind, Rotary,
};
pub use weights::{WeightType, Weights, type_name};
