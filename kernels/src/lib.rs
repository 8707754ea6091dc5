//! Corvid's arithmetic, unaware of tasks and model files.
//!
//! A decoder is written against [`Backend`]. [`Cpu`] implements it with tuned kernels, whose
//! results do not depend on batch or thread count; [`Portable`] with candle operations on any
//! device. All of the project's `unsafe` arithmetic is under `cpu/`.

mod backend;
mod batch;
#[allow(unsafe_code)]
mod cpu;
mod draw;
mod k_quants;
mod portable;
mod spec;
#[cfg(test)]
mod tests;
mod weights;

pub use backend::{Backend, Prediction};
pub use batch::{Batch, Query, Row, Slot};
pub use cpu::{Cpu, Isa};
pub use draw::Draw;
pub use portable::Portable;
pub use spec::{Activation, Attention, Heads, KvType, Linear, Norm, NormKind, Rotary};
pub use weights::{WeightType, Weights, type_name};
