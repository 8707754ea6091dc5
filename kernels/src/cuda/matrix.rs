//! Weight matrices on the GPU, and their products.
//!
//! Floats go to cuBLAS as they are. Any other type needs only a file in `source/formats/`: a few rows
//! are multiplied as its weights are unpacked, and for more it is expanded to 16 bits for cuBLAS.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::CudaFunction;

use super::Cuda;
use super::compile::Program;
use super::gpu::{Address, Buffer, Gemm, Gpu, WARP, arguments};
use super::rows::{Float, Gather, Rows};
use crate::{WeightType, Weights};

/// Each four rows unpack the weights again. Beyond this many, expanding them once should cost less.
const MOST_UNPACKED_ROWS: usize = 16;

/// A matrix is expanded in strips of at most this many weights, which is 256 MiB.
const STRIP_WEIGHTS: usize = 1 << 27;

/// These are `PART`, `BLOCK_OUTPUTS` and `PRODUCT_WARPS` in the source.
pub const PART: usize = 16;
const BLOCK_OUTPUTS: usize = 4;
const PRODUCT_THREADS: usize = 4 * WARP;

pub struct Matrix {
    /// Neighbouring parts of one type are one product.
    segments: Vec<Segment>,
    pub(super) outputs: usize,
    depth: usize,
}

struct Segment {
    encoding: Encoding,
    buffer: Arc<Buffer>,
    outputs: usize,
    row_bytes: usize,
    column_order: Option<Buffer>,
}

enum Encoding {
    Float(Float),
    Packed(Box<PackedKernels>),
}

struct PackedKernels {
    expand: CudaFunction,
    multiply_one: CudaFunction,
    multiply_four: CudaFunction,
}

impl Encoding {
    fn new(dtype: WeightType, gpu: &Gpu) -> Result<Self> {
        let kernel = |name| gpu.kernel(Program::Packed(dtype), name);
        Ok(match dtype {
            WeightType::F32 => Self::Float(Float::F32),
            WeightType::F16 => Self::Float(Float::F16),
            WeightType::BF16 => Self::Float(Float::Bf16),
            _ => Self::Packed(Box::new(PackedKernels {
                expand: kernel("expand")?,
                multiply_one: kernel("multiply_one")?,
                multiply_four: kernel("multiply_four")?,
            })),
        })
    }
}

impl Segment {
    fn new(cuda: &Cuda, parts: &[Weights]) -> Result<Self> {
        let (outputs, row_bytes) =
            (parts.iter().map(|part| part.shape()[0]).sum(), parts[0].row_size());
        let (buffer, encoding) =
            (cuda.upload_parts(parts)?, Encoding::new(parts[0].dtype(), &cuda.gpu)?);
        let column_order = parts[0].column_order(0).map(|own| cuda.gpu.upload(own)).transpose()?;
        Ok(Self { encoding, buffer: Arc::new(buffer), outputs, row_bytes, column_order })
    }
}

impl Matrix {
    pub(super) fn new(cuda: &Cuda, parts: &[Weights]) -> Result<Self> {
        let depth = parts[0].shape()[1];
        ensure!(parts.iter().all(|part| part.shape()[1] == depth));
        let segments =
            parts.chunk_by(Weights::is_stored_like).map(|parts| Segment::new(cuda, parts));
        let segments = segments.collect::<Result<Vec<_>>>()?;
        Ok(Self { outputs: segments.iter().map(|own| own.outputs).sum(), segments, depth })
    }
}

impl Cuda {
    /// Puts the parts' bytes one after another. Random weights are made on the GPU.
    pub(super) fn upload_parts(&self, parts: &[Weights]) -> Result<Buffer> {
        let bytes = |part: &Weights| part.shape()[0] * part.row_size();
        let (mut buffer, mut offset) = (self.gpu.alloc(parts.iter().map(bytes).sum())?, 0);
        for part in parts {
            let out = buffer.address.plus(offset);
            match part.slices() {
                Some(own) => self.copy_slices(&own.run, &own.starts, part.row_size(), out)?,
                None => buffer.write(offset, part.bytes())?,
            }
            offset += bytes(part);
        }
        Ok(buffer)
    }

    /// Returns the type in which the product takes so many rows.
    pub(super) fn input_type(&self, matrix: &Matrix, rows: usize) -> Float {
        self.input_of(&matrix.segments[0], rows)
    }

    fn input_of(&self, segment: &Segment, rows: usize) -> Float {
        match segment.encoding {
            Encoding::Float(dtype) => dtype,
            Encoding::Packed(_) if rows <= MOST_UNPACKED_ROWS => Float::F32,
            // Some models' activations pass the largest f16.
            Encoding::Packed(_) if self.gpu.is_ampere_or_later() => Float::Bf16,
            Encoding::Packed(_) => Float::F16,
        }
    }

    /// Returns rows of a matrix of one part, in f32.
    pub(super) fn look_up(&self, table: &Matrix, gather: Gather) -> Result<Rows> {
        let Segment { encoding, buffer, outputs, column_order, .. } = &table.segments[0];
        ensure!(
            column_order.is_none(),
            "an embedding in act-order does not run on CUDA; pass --precision f16"
        );
        match encoding {
            &Encoding::Float(dtype) => {
                let rows = Rows::of(buffer.clone(), [*outputs, table.depth], dtype);
                self.copy_rows(&rows, Some(gather), None, Float::F32)
            }
            Encoding::Packed(kernels) => {
                let out = self.alloc_rows([gather.count, table.depth], Float::F32)?;
                self.expand(kernels, buffer.address, Some(gather), &out).map(|()| out)
            }
        }
    }

    /// Returns `x · matrixᵀ` in f32, which is added to the `residual` in place if there is one.
    pub(super) fn multiply(
        &self,
        x: &Rows,
        matrix: &Matrix,
        residual: Option<Rows>,
    ) -> Result<Rows> {
        let (shape, accumulate) = ([x.count, matrix.outputs], residual.is_some());
        let out = match residual {
            Some(residual) => self.cast(&residual, Float::F32)?,
            None => self.alloc_rows(shape, Float::F32)?,
        };
        ensure!(x.width == matrix.depth && [out.count, out.width] == shape);
        let mut first = out.address;
        for segment in &matrix.segments {
            let mut x = self.cast(x, self.input_of(segment, x.count))?;
            if let Some(order) = &segment.column_order {
                // SAFETY: the order is that of weights as wide as `x`.
                x = unsafe { self.reorder_columns(&x, order, None) }?;
            }
            let gemm = Gemm {
                inputs: x.dtype,
                x: x.address,
                weights: segment.buffer.address,
                out: first,
                rows: x.count,
                outputs: segment.outputs,
                depth: matrix.depth,
                stride: matrix.outputs,
                accumulate,
            };
            // SAFETY: the shapes were checked above, and `x` was cast to the type that is read.
            unsafe {
                match &segment.encoding {
                    Encoding::Float(_) => self.gpu.gemm(gemm),
                    Encoding::Packed(kernels) if x.dtype == Float::F32 => {
                        self.multiply_packed(kernels, gemm)
                    }
                    Encoding::Packed(kernels) => {
                        self.multiply_expanded(kernels, segment.row_bytes, gemm)
                    }
                }
            }?;
            first = first.plus(segment.outputs * size_of::<f32>());
        }
        Ok(Rows { product_input: self.input_type(matrix, x.count), ..out })
    }

    /// # Safety
    /// As for [`Gpu::gemm`], but the weights are in the format of the kernels, and `x` is in f32.
    unsafe fn multiply_packed(&self, kernels: &PackedKernels, gemm: Gemm) -> Result<()> {
        let Gemm { x, weights, out, rows, outputs, depth, stride, accumulate, .. } = gemm;
        let kernel = if rows == 1 { &kernels.multiply_one } else { &kernels.multiply_four };
        let (blocks, parts) = ([outputs.div_ceil(BLOCK_OUTPUTS), rows.div_ceil(4)], depth / PART);
        let arguments = arguments![weights, outputs, parts, x, rows, out, stride, accumulate];
        // SAFETY: the kernel reaches what cuBLAS would.
        unsafe { self.gpu.launch(kernel, blocks, threads_for(parts), arguments) }
    }

    /// # Safety
    /// As for [`Gpu::gemm`], but the weights are in the format of the kernels.
    unsafe fn multiply_expanded(
        &self,
        kernels: &PackedKernels,
        row_bytes: usize,
        gemm: Gemm,
    ) -> Result<()> {
        // cuBLAS is fastest where each strip's outputs start on a round address.
        let strip_outputs = (STRIP_WEIGHTS / gemm.depth / 256).max(1) * 256;
        for first in (0..gemm.outputs).step_by(strip_outputs) {
            let outputs = strip_outputs.min(gemm.outputs - first);
            let strip = self.alloc_rows([outputs, gemm.depth], gemm.inputs)?;
            self.expand(kernels, gemm.weights.plus(first * row_bytes), None, &strip)?;
            let out = gemm.out.plus(first * size_of::<f32>());
            // SAFETY: this is the caller's product, for some of its outputs.
            unsafe { self.gpu.gemm(Gemm { weights: strip.address, out, outputs, ..gemm }) }?;
        }
        Ok(())
    }

    fn expand(
        &self,
        kernels: &PackedKernels,
        weights: Address,
        gather: Option<Gather>,
        out: &Rows,
    ) -> Result<()> {
        let (ids, scale) = (gather.map(|own| own.ids), gather.map_or(1.0, |own| own.scale));
        let parts = out.width / PART;
        let arguments = arguments![weights, ids, parts, scale, out.typed()];
        // SAFETY: the matrix has each row that `out` takes, and the decoder checks the ids of its batch.
        unsafe { self.gpu.launch(&kernels.expand, [out.count, 1], threads_for(parts), arguments) }
    }
}

fn threads_for(parts: usize) -> usize {
    parts.next_multiple_of(WARP).min(PRODUCT_THREADS)
}
