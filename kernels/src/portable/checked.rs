//! candle's operations, behind the conditions that its Metal back end puts on them.
//!
//! candle's CPU code accepts more, and a GPU may give wrong values where it should refuse. So the
//! conditions are checked on every device, and a test on the CPU fails where a GPU would. They come
//! from the source of candle 0.11.1. Elementwise operations on f32 take any strides, and
//! need no check beyond the size of their operands, which all come from here.

use anyhow::{Result, ensure};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{D, DType, Tensor};

use crate::OutOfMemory;

/// The kernels index with 32-bit integers, some of them signed.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;

/// A quantized matrix has a multiple of this many rows. Metal's product for one input writes up to
/// 8 outputs without a bounds check.
pub const QUANTIZED_ROWS: usize = 8;

/// Refuses a tensor that is too large to index, or empty. A buffer of no bytes is an error on Metal.
pub fn check_size(dims: &[usize]) -> Result<()> {
    let elements = dims.iter().fold(1, |product: usize, &dim| product.saturating_mul(dim));
    ensure!(elements > 0, "a GPU has no empty tensors");
    ensure!(elements <= MAX_ELEMENTS, OutOfMemory);
    Ok(())
}

/// Checks that a tensor is contiguous and has one of `dtypes`.
fn check(tensor: &Tensor, dtypes: &[DType]) -> Result<()> {
    ensure!(tensor.is_contiguous(), "a GPU needs {tensor:?} to be contiguous");
    ensure!(dtypes.contains(&tensor.dtype()), "a GPU needs {tensor:?} to be one of {dtypes:?}");
    check_size(tensor.dims())
}

const FLOATS: &[DType] = &[DType::F32, DType::F16, DType::BF16];

/// The checked operations. Ids are u32, the one type that every GPU takes with every type of value.
pub trait Checked {
    fn take_rows(&self, ids: &Tensor) -> Result<Tensor>;
    /// Overwrites the rows `ids`, in place.
    fn put_rows(&self, ids: &Tensor, rows: &Tensor) -> Result<()>;
    /// Returns `count` rows, each the sum of the rows that `ids` sends to it.
    fn sum_rows(&self, ids: &Tensor, count: usize) -> Result<Tensor>;
    fn cast(&self, dtype: DType) -> Result<Tensor>;
    fn checked_matmul(&self, other: &Tensor) -> Result<Tensor>;
    /// Computes `self · weightsᵀ`. Metal has one kernel for a single row and another for more.
    fn checked_qmatmul(&self, weights: &QTensor) -> Result<Tensor>;
    fn rms_norm(&self, weight: &Tensor, epsilon: f32) -> Result<Tensor>;
    /// Rotates `[rows, heads, size]` by each row's cosines and sines.
    fn rope(&self, angles: &[Tensor; 2]) -> Result<Tensor>;
    /// Reduces the last dimension to one element. There is no argmax, since a GPU's may break ties
    /// by thread and not by index.
    fn reduce(&self, reduction: Reduction) -> Result<Tensor>;
}

#[derive(Clone, Copy)]
pub enum Reduction {
    Sum,
    Min,
    Max,
}

impl Checked for Tensor {
    fn take_rows(&self, ids: &Tensor) -> Result<Tensor> {
        check(self, &[FLOATS, &[DType::U8]].concat())?;
        check(ids, &[DType::U32])?;
        check_size(&[ids.dims1()?, self.elem_count() / self.dim(0)?])?;
        Ok(self.index_select(ids, 0)?)
    }

    fn put_rows(&self, ids: &Tensor, rows: &Tensor) -> Result<()> {
        check(self, FLOATS)?;
        check(rows, &[self.dtype()])?;
        check(ids, &[DType::U32])?;
        let ids = ids.unsqueeze(1)?.broadcast_as(rows.shape())?.contiguous()?;
        Ok(self.scatter_set(&ids, rows, 0)?)
    }

    fn sum_rows(&self, ids: &Tensor, count: usize) -> Result<Tensor> {
        check(self, &[DType::F32])?;
        check(ids, &[DType::U32])?;
        let zeros = Tensor::zeros((count, self.dims2()?.1), DType::F32, self.device())?;
        Ok(zeros.index_add(ids, self, 0)?)
    }

    fn cast(&self, dtype: DType) -> Result<Tensor> {
        use DType::{BF16, F16, F32, U8, U32};
        let pair = (self.dtype(), dtype);
        let known = matches!(pair, (F32 | F16 | BF16 | U8 | U32, F32) | (F32, F16 | BF16 | U32));
        ensure!(known, "not every GPU has the cast {pair:?}");
        check_size(self.dims())?;
        Ok(self.to_dtype(dtype)?)
    }

    fn checked_matmul(&self, other: &Tensor) -> Result<Tensor> {
        // A GPU takes at most one batch dimension, and matrices that are dense by rows or by
        // columns.
        ensure!(self.rank() <= 3, "a GPU cannot batch {self:?}");
        check(self, FLOATS)?;
        check(&if other.is_contiguous() { other.clone() } else { other.t()? }, &[self.dtype()])?;
        check_size(&[self.elem_count() / self.dim(D::Minus1)?, other.dim(D::Minus1)?])?;
        // On an Arm CPU, candle would keep the running sum in f16.
        if cfg!(target_arch = "aarch64") && self.device().is_cpu() && self.dtype() == DType::F16 {
            return self.cast(DType::F32)?.matmul(&other.cast(DType::F32)?)?.cast(DType::F16);
        }
        Ok(self.matmul(other)?)
    }

    fn checked_qmatmul(&self, weights: &QTensor) -> Result<Tensor> {
        let ((rows, _), (outputs, _)) = (self.dims2()?, weights.shape().dims2()?);
        check(self, &[DType::F32])?;
        // Metal's kernel for several rows starts at the buffer's first value, whatever the view.
        ensure!(self.layout().start_offset() == 0, "a GPU cannot multiply a view by blocks");
        ensure!(outputs.is_multiple_of(QUANTIZED_ROWS), "a GPU would overrun {outputs} outputs");
        // Metal's kernel for one row of Q2_K is launched twice as wide as the matrix.
        ensure!(rows > 1 || weights.dtype() != GgmlDType::Q2K, "a GPU would overrun Q2_K");
        check_size(&[rows, outputs])?;
        Ok(self.apply_op1_no_bwd(weights)?)
    }

    fn rms_norm(&self, weight: &Tensor, epsilon: f32) -> Result<Tensor> {
        check(self, &[DType::F32])?;
        check(weight, &[DType::F32])?;
        Ok(candle_nn::ops::rms_norm(self, weight, epsilon)?)
    }

    fn rope(&self, [cos, sin]: &[Tensor; 2]) -> Result<Tensor> {
        [self, cos, sin].into_iter().try_for_each(|tensor| check(tensor, &[DType::F32]))?;
        Ok(candle_nn::rotary_emb::rope_thd(&self.unsqueeze(0)?, cos, sin)?.squeeze(0)?)
    }

    fn reduce(&self, reduction: Reduction) -> Result<Tensor> {
        check(self, &[DType::F32])?;
        Ok(match reduction {
            Reduction::Sum => self.sum_keepdim(D::Minus1),
            Reduction::Min => self.min_keepdim(D::Minus1),
            Reduction::Max => self.max_keepdim(D::Minus1),
        }?)
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;

    #[test]
    fn what_only_a_gpu_would_get_wrong_fails_on_the_cpu() -> Result<()> {
        let ones = |rows| Tensor::ones((rows, 256), DType::F32, &Device::Cpu)?.contiguous();
        let (x, ids) = (ones(8)?, Tensor::new(&[0u32, 1], &Device::Cpu)?);
        let blocks = |rows, dtype| QTensor::quantize(&ones(rows)?, dtype);
        assert!(x.checked_qmatmul(&blocks(8, GgmlDType::Q2K)?).is_ok());
        let refused = [
            x.narrow(0, 2, 4)?.checked_qmatmul(&blocks(8, GgmlDType::Q8_0)?),
            x.checked_qmatmul(&blocks(7, GgmlDType::Q8_0)?),
            ones(1)?.checked_qmatmul(&blocks(8, GgmlDType::Q2K)?),
            x.narrow(1, 0, 8)?.checked_matmul(&x),
            x.take_rows(&ids.to_dtype(DType::I64)?),
            x.take_rows(&ids.narrow(0, 0, 0)?),
            x.cast(DType::F64),
        ];
        for (case, result) in refused.into_iter().enumerate() {
            assert!(result.is_err_and(|error| error.to_string().contains("GPU")), "case {case}");
        }
        assert!(check_size(&[1 << 16, 1 << 15]).is_err_and(|error| OutOfMemory::caused(&error)));
        Ok(())
    }
}
