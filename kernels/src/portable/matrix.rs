//! A weight matrix as candle tensors.

use anyhow::{Result, ensure};
use candle_core::quantized::ggml_file::qtensor_from_ggml;
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Tensor};

use super::checked::{Checked, MAX_ELEMENTS, QUANTIZED_ROWS, check_size};
use crate::{WeightType, Weights};

/// A matrix of a type that candle lacks is expanded in strips of about this many weights.
const STRIP_WEIGHTS: usize = 1 << 22;

/// Returns the same type among candle's, if it has it.
pub fn candle_type(dtype: WeightType) -> Option<GgmlDType> {
    Some(match dtype {
        WeightType::F32 => GgmlDType::F32,
        WeightType::F16 => GgmlDType::F16,
        WeightType::BF16 => GgmlDType::BF16,
        WeightType::Q4_0 => GgmlDType::Q4_0,
        WeightType::Q4_1 => GgmlDType::Q4_1,
        WeightType::Q5_0 => GgmlDType::Q5_0,
        WeightType::Q5_1 => GgmlDType::Q5_1,
        WeightType::Q8_0 => GgmlDType::Q8_0,
        WeightType::Q2K => GgmlDType::Q2K,
        WeightType::Q3K => GgmlDType::Q3K,
        WeightType::Q4K => GgmlDType::Q4K,
        WeightType::Q5K => GgmlDType::Q5K,
        WeightType::Q6K => GgmlDType::Q6K,
        _ => return None,
    })
}

pub struct Matrix {
    /// Neighbouring parts of one type are one product.
    segments: Vec<Segment>,
    outputs: usize,
}

enum Segment {
    Float(Tensor),
    /// Quantized blocks, padded past `outputs` with rows of zeros.
    Quantized {
        blocks: Box<QTensor>,
        outputs: usize,
    },
    /// Blocks that candle cannot multiply by. They stay on the host.
    Packed(Weights),
}

impl Segment {
    fn new(parts: &[Weights], device: &Device) -> Result<Self> {
        let (outputs, depth) =
            (parts.iter().map(|part| part.shape()[0]).sum(), parts[0].shape()[1]);
        let fits = device.is_cpu() || outputs * depth <= MAX_ELEMENTS;
        ensure!(fits, "a matrix of {outputs} by {depth} is too large for Metal; pass --device cpu");
        let dtype = match candle_type(parts[0].dtype()) {
            None => return Ok(Self::Packed(Weights::stacked(parts, 1)?)),
            Some(GgmlDType::F32) => DType::F32,
            Some(GgmlDType::F16) => DType::F16,
            Some(GgmlDType::BF16) => DType::BF16,
            Some(dtype) => {
                let blocks = qtensor(dtype, &Weights::stacked(parts, QUANTIZED_ROWS)?, device)?;
                return Ok(Self::Quantized { blocks: Box::new(blocks), outputs });
            }
        };
        let stacked = Weights::stacked(parts, 1)?;
        Ok(Self::Float(Tensor::from_raw_buffer(stacked.bytes(), dtype, &[outputs, depth], device)?))
    }

    fn multiply(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Float(weights) => {
                x.cast(weights.dtype())?.checked_matmul(&weights.t()?)?.cast(DType::F32)
            }
            Self::Quantized { blocks, outputs } => {
                let rows = x.dim(0)?;
                let x = if rows == 1 && blocks.dtype() == GgmlDType::Q2K {
                    Tensor::cat(&[x, x], 0)?
                } else if x.layout().start_offset() > 0 {
                    x.force_contiguous()?
                } else {
                    x.clone()
                };
                let product = x.checked_qmatmul(blocks)?;
                Ok(product.narrow(0, 0, rows)?.narrow(1, 0, *outputs)?.contiguous()?)
            }
            Self::Packed(weights) => {
                let [outputs, depth] = weights.shape();
                let rows = Vec::from_iter(0..outputs);
                let products = rows
                    .chunks(STRIP_WEIGHTS.div_ceil(depth))
                    .map(|rows| x.checked_matmul(&expanded(weights, rows, x.device())?.t()?));
                Ok(Tensor::cat(&products.collect::<Result<Vec<_>>>()?, 1)?)
            }
        }
    }
}

fn qtensor(dtype: GgmlDType, weights: &Weights, device: &Device) -> Result<QTensor> {
    // candle reads the blocks in place, so they must be aligned.
    let bytes = weights.bytes();
    let mut aligned = vec![0u32; bytes.len().div_ceil(4)];
    let aligned = &mut bytemuck::cast_slice_mut(&mut aligned)[..bytes.len()];
    aligned.copy_from_slice(bytes);
    Ok(qtensor_from_ggml(dtype, aligned, weights.shape().to_vec(), device)?)
}

fn expanded(weights: &Weights, rows: &[usize], device: &Device) -> Result<Tensor> {
    let selected = weights.select_rows(rows)?;
    Ok(Tensor::from_vec(selected.to_f32()?, &selected.shape(), device)?)
}

impl Matrix {
    pub(super) fn new(parts: &[Weights], device: &Device) -> Result<Self> {
        let segments = parts.chunk_by(|a, b| a.dtype() == b.dtype());
        Ok(Self {
            segments: segments.map(|parts| Segment::new(parts, device)).collect::<Result<_>>()?,
            outputs: parts.iter().map(|part| part.shape()[0]).sum(),
        })
    }

    pub(super) fn outputs(&self) -> usize {
        self.outputs
    }

    /// Returns rows of a matrix of one part, in f32.
    pub(super) fn rows(&self, ids: &Tensor) -> Result<Tensor> {
        match &self.segments[0] {
            Segment::Float(weights) => weights.take_rows(ids)?.cast(DType::F32),
            Segment::Quantized { blocks, .. } => Ok(blocks.embedding(ids)?),
            Segment::Packed(weights) => {
                let rows = Vec::from_iter(ids.to_vec1::<u32>()?.into_iter().map(|id| id as usize));
                expanded(weights, &rows, ids.device())
            }
        }
    }

    /// Computes `x · selfᵀ`, in f32.
    pub(super) fn multiply(&self, x: &Tensor) -> Result<Tensor> {
        check_size(&[x.dim(0)?, self.outputs])?;
        let products = self.segments.iter().map(|segment| segment.multiply(x));
        Ok(Tensor::cat(&products.collect::<Result<Vec<_>>>()?, 1)?)
    }
}
