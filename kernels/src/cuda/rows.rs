//! Activations on the GPU, and the launches of `rows.cu`.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::Cuda;
use super::gpu::{Address, Argument, Buffer, WARP, arguments};
use crate::{Activation, Norm, NormKind};

pub const THREADS: usize = 8 * WARP;

/// An elementwise kernel gives each thread about this many values of a row.
const VALUES_PER_THREAD: usize = 4;

/// The `Float` of `common.cu`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Float {
    F32,
    F16,
    Bf16,
}

impl Float {
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }
}

#[derive(Clone)]
pub struct Vector {
    buffer: Arc<Buffer>,
    pub(super) length: usize,
}

impl Vector {
    pub(super) fn new(cuda: &Cuda, values: &[f32]) -> Result<Self> {
        Ok(Self { buffer: Arc::new(cuda.gpu.upload(values)?), length: values.len() })
    }

    /// Returns its address, if it has the length that a kernel will read.
    pub(super) fn of_length(vector: Option<&Self>, length: usize) -> Result<Option<Address>> {
        ensure!(vector.is_none_or(|own| own.length == length), "a vector is not {length} long");
        Ok(vector.map(|own| own.buffer.address))
    }
}

pub struct Rows {
    pub(super) buffer: Arc<Buffer>,
    pub(super) address: Address,
    pub(super) count: usize,
    pub(super) width: usize,
    pub(super) dtype: Float,
    /// A bias that is yet to be added, which the next kernel does as it reads.
    pub(super) bias: Option<Vector>,
    /// The type that the product before read. The next one nearly always reads the same, so the
    /// kernel between them writes that.
    pub(super) product_input: Float,
}

impl Rows {
    pub(super) fn of(buffer: Arc<Buffer>, [count, width]: [usize; 2], dtype: Float) -> Self {
        let address = buffer.address;
        Self { buffer, address, count, width, dtype, bias: None, product_input: Float::F32 }
    }

    pub(super) fn typed(&self) -> (Address, Float) {
        (self.address, self.dtype)
    }

    /// Returns a view of some rows, without a copy.
    pub(super) fn slice(&self, rows: Range<usize>) -> Self {
        assert!(rows.end <= self.count);
        let address = self.address.plus(rows.start * self.width * self.dtype.bytes());
        Self {
            address,
            count: rows.len(),
            buffer: self.buffer.clone(),
            bias: self.bias.clone(),
            ..*self
        }
    }
}

/// The rows to copy, by an array of `count` indices on the device.
#[derive(Clone, Copy)]
pub struct Gather {
    pub ids: Address,
    pub count: usize,
    pub scale: f32,
}

/// This is the `Activation` of `rows.cu`.
impl From<Activation> for Argument {
    fn from(activation: Activation) -> Self {
        Self::from(match activation {
            Activation::Silu => [0; 3],
            Activation::GeluTanh => [1, 0, 0],
            Activation::Sigmoid => [2, 0, 0],
            Activation::ClampedSwiglu { alpha, limit } => [3, alpha.to_bits(), limit.to_bits()],
        })
    }
}

impl Cuda {
    pub(super) fn alloc_rows(
        &self,
        shape @ [count, width]: [usize; 2],
        dtype: Float,
    ) -> Result<Rows> {
        Ok(Rows::of(Arc::new(self.gpu.alloc(count * width * dtype.bytes())?), shape, dtype))
    }

    /// Returns the rows in this type, with their bias added. That seldom takes a launch.
    pub(super) fn cast(&self, x: &Rows, dtype: Float) -> Result<Rows> {
        if x.dtype == dtype && x.bias.is_none() {
            return Ok(x.slice(0..x.count));
        }
        self.copy_rows(x, None, None, dtype)
    }

    /// Returns `x`, or the rows of it that are gathered, plus the `residual`.
    pub(super) fn copy_rows(
        &self,
        x: &Rows,
        gather: Option<Gather>,
        residual: Option<&Rows>,
        dtype: Float,
    ) -> Result<Rows> {
        let scale = gather.map_or(1.0, |own| own.scale);
        self.copy_columns(x, gather, 0..x.width, scale, residual, dtype)
    }

    /// Does the same for some `columns`, which are multiplied by `scale`.
    pub(super) fn copy_columns(
        &self,
        x: &Rows,
        gather: Option<Gather>,
        columns: Range<usize>,
        scale: f32,
        residual: Option<&Rows>,
        dtype: Float,
    ) -> Result<Rows> {
        ensure!(columns.end <= x.width);
        let out =
            self.alloc_rows([gather.map_or(x.count, |own| own.count), columns.len()], dtype)?;
        let (residual, bias) =
            (self.residual_for(&out, residual)?, Vector::of_length(x.bias.as_ref(), x.width)?);
        let arguments = arguments![
            (x.address.plus(columns.start * x.dtype.bytes()), x.dtype),
            x.width,
            gather.map(|own| own.ids),
            out.width,
            scale,
            bias.map(|own| own.plus(columns.start * size_of::<f32>())),
            residual.as_ref().map(|own| own.address),
            out.typed(),
        ];
        // SAFETY: the shapes were checked, and the decoder checks the ids of its batch.
        unsafe {
            self.gpu.launch(
                &self.general.copy_rows,
                elementwise(out.count, out.width),
                THREADS,
                arguments,
            )
        }?;
        Ok(out)
    }

    /// Returns `x`, which has no bias, in the order of some weights' columns. With a list of `chosen`
    /// experts and its length, there is a row for each, in that expert's order.
    ///
    /// # Safety
    /// `orders` must list the columns of `x`, once for each expert that can be chosen.
    pub(super) unsafe fn reorder_columns(
        &self,
        x: &Rows,
        orders: &Buffer,
        chosen: Option<(Address, usize)>,
    ) -> Result<Rows> {
        let out = self.alloc_rows([chosen.map_or(x.count, |own| own.1), x.width], x.dtype)?;
        ensure!(x.bias.is_none() && out.count.is_multiple_of(x.count));
        let (sharers, chosen) = (out.count / x.count, chosen.map(|own| own.0));
        let arguments =
            arguments![x.typed(), sharers, orders.address, chosen, x.width, out.typed()];
        let (kernel, blocks) = (&self.general.reorder_columns, elementwise(out.count, out.width));
        // SAFETY: the shapes were checked, and the caller vouches for the orders.
        unsafe { self.gpu.launch(kernel, blocks, THREADS, arguments) }?;
        Ok(out)
    }

    /// Returns the norm of `x`, plus the `residual`.
    pub(super) fn normalize(
        &self,
        x: &Rows,
        norm: &Norm<Vector>,
        residual: Option<&Rows>,
        dtype: Float,
    ) -> Result<Rows> {
        let (x, out) = (self.cast(x, Float::F32)?, self.alloc_rows([x.count, x.width], dtype)?);
        // The kernel takes each run that the norm spans as a row.
        let length = norm.weight.length;
        ensure!(length > 0 && x.width.is_multiple_of(length));
        let [weight, bias] =
            [Some(&norm.weight), norm.bias.as_ref()].map(|own| Vector::of_length(own, length));
        let (residual, centred) =
            (self.residual_for(&out, residual)?, norm.kind == NormKind::Layer);
        let residual_address = residual.as_ref().map(|own| own.address);
        let arguments = arguments![
            x.address,
            length,
            weight?,
            bias?,
            centred,
            norm.epsilon,
            residual_address,
            out.typed()
        ];
        let blocks = [x.count * x.width / length, 1];
        let threads = length.div_ceil(8).next_multiple_of(WARP).min(2 * THREADS);
        // SAFETY: a block reaches only its own row of each, whose widths were checked.
        unsafe { self.gpu.launch(&self.general.normalize, blocks, threads, arguments) }?;
        Ok(out)
    }

    /// Takes the f32 rows of a product.
    pub(super) fn activation(&self, x: &Rows, activation: Activation, gated: bool) -> Result<Rows> {
        let width = if gated { x.width / 2 } else { x.width };
        ensure!(x.dtype == Float::F32 && (!gated || 2 * width == x.width));
        let (out, bias) = (
            self.alloc_rows([x.count, width], x.product_input)?,
            Vector::of_length(x.bias.as_ref(), x.width)?,
        );
        let arguments = arguments![x.address, bias, width, gated, activation, out.typed()];
        // SAFETY: a block reaches only its own row of each, whose widths were checked.
        unsafe {
            self.gpu.launch(&self.general.activate, elementwise(x.count, width), THREADS, arguments)
        }?;
        Ok(out)
    }

    /// Multiplies `x` by the activated `gates`, which are as wide as it or one value a row.
    pub(super) fn gated(&self, x: &Rows, gates: &Rows, activation: Activation) -> Result<Rows> {
        ensure!(gates.count == x.count && [1, x.width].contains(&gates.width));
        // Rows with a gate for each value go on to a product, and the others to a sum.
        let one_for_all = gates.width < x.width;
        let dtype = if one_for_all { Float::F32 } else { gates.product_input };
        let x = self.cast(x, x.dtype)?;
        let (gates, out) =
            (self.cast(gates, Float::F32)?, self.alloc_rows([x.count, x.width], dtype)?);
        let arguments =
            arguments![x.typed(), x.width, gates.address, one_for_all, activation, out.typed()];
        let blocks = elementwise(x.count, x.width);
        // SAFETY: a block reaches only its own row of each, whose widths were checked.
        unsafe { self.gpu.launch(&self.general.gate, blocks, THREADS, arguments) }?;
        Ok(out)
    }

    /// Writes each row of `row_bytes` at `out` from its own start in the `run`.
    pub(super) fn copy_slices(
        &self,
        run: &[u8],
        starts: &[usize],
        row_bytes: usize,
        out: Address,
    ) -> Result<()> {
        ensure!(
            starts.iter().all(|start| start.is_multiple_of(2) && start + row_bytes <= run.len())
        );
        let pairs = Vec::from_iter(starts.iter().map(|start| (start / 2) as u32));
        let (run, pairs, width) = (self.gpu.upload(run)?, self.gpu.upload(&pairs)?, row_bytes / 2);
        let arguments = arguments![run.address, pairs.address, width, out];
        // SAFETY: the slices lie within the run, and the caller has room for as many rows.
        unsafe {
            self.gpu.launch(
                &self.general.copy_slices,
                elementwise(starts.len(), width),
                THREADS,
                arguments,
            )
        }
    }

    fn residual_for(&self, out: &Rows, residual: Option<&Rows>) -> Result<Option<Rows>> {
        ensure!(residual.is_none_or(|own| (own.count, own.width) == (out.count, out.width)));
        residual.map(|own| self.cast(own, Float::F32)).transpose()
    }
}

pub fn elementwise(rows: usize, width: usize) -> [usize; 2] {
    [rows, width.div_ceil(THREADS * VALUES_PER_THREAD)]
}
