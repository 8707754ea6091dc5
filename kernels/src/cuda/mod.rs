//! Our CUDA kernels, each of which replaces one step of the portable backend.
//!
//! Nothing here needs CUDA. A [`Launcher`] runs the source: the driver on a GPU, or in tests a shim
//! on the CPU. So both get the same arguments and the same launch shapes.

mod launches;
#[cfg(test)]
pub mod shim;

use anyhow::{Result, ensure};
use candle_core::Tensor;

pub use self::launches::Jobs;
use crate::{Heads, KvType};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kernel {
    Rotary,
    Attention,
    LogProbs,
    Gate,
}

impl Kernel {
    pub const ALL: [Self; 4] = [Self::Rotary, Self::Attention, Self::LogProbs, Self::Gate];

    /// Returns the name of its function in the source.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rotary => "rotary",
            Self::Attention => "attention",
            Self::LogProbs => "logprobs",
            Self::Gate => "gate",
        }
    }
}

/// Returns the source of all the kernels, for one shape of attention.
pub fn source(Heads { query, kv, size }: Heads, stored: KvType) -> Result<String> {
    // Keys are loaded 8 values at a time, and larger heads would not fit the registers.
    ensure!(
        size.is_multiple_of(8) && size <= 256,
        "they need a head size that is a multiple of 8 and at most 256, not {size}"
    );
    let half = u8::from(stored == KvType::F16);
    let shape = format!(
        "#define QUERY_HEADS {query}\n#define KV_HEADS {kv}\n#define HEAD_SIZE {size}\n#define HALF_KV {half}\n"
    );
    Ok([
        &shape,
        include_str!("source/common.cu"),
        include_str!("source/attention.cu"),
        include_str!("source/gate.cu"),
        include_str!("source/logprobs.cu"),
        include_str!("source/rotary.cu"),
    ]
    .concat())
}

/// One argument of a kernel. A tensor must be contiguous.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    Read(&'a Tensor),
    Write(&'a Tensor),
    Null,
    Integer(u32),
    Float(f32),
}

pub struct Launch<'a> {
    pub kernel: Kernel,
    pub blocks: [usize; 2],
    pub threads: usize,
    pub arguments: &'a [Argument<'a>],
}

pub trait Launcher: Send {
    /// Allocates an f32 matrix for a kernel to fill.
    fn alloc_output(&self, shape: [usize; 2]) -> Result<Tensor>;

    /// # Safety
    /// The arguments must be those of the kernel, and hold all that it reaches at this shape.
    unsafe fn launch(&self, launch: &Launch) -> Result<()>;

    /// Computes `x · weightsᵀ` of two 16-bit matrices, in f32. candle's product would round it to
    /// 16 bits.
    fn product(&self, x: &Tensor, weights: &Tensor) -> Result<Tensor>;
}

/// The compiled kernels, and which of them are in use.
pub struct CudaKernels {
    pub launcher: Box<dyn Launcher>,
    /// The shape that the kernels were compiled for.
    pub heads: Heads,
    pub kv: KvType,
    /// The kernels that have passed their self-test.
    pub enabled: Vec<Kernel>,
    /// Whether [`Launcher::product`] has passed its self-test.
    pub products: bool,
}
