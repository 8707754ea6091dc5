//! A weight matrix as candle tensors.

use anyhow::{Result, ensure};
use candle_core::quantized::QTensor;
use candle_core::{DType, Device, Tensor};

use super::checked::{Checked, MAX_ELEMENTS, QUANTIZED_ROWS, check_size};
use crate::{WeightType, Weights};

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
}

impl Segment {
    fn new(parts: &[Weights], device: &Device) -> Result<Self> {
        let (outputs, depth) =
            (parts.iter().map(|part| part.shape()[0]).sum(), parts[0].shape()[1]);
        let fits = device.is_cpu() || outputs * depth <= MAX_ELEMENTS;
        ensure!(fits, "a matrix of {outputs} by {depth} is too large for Metal; pass --device cpu");
        let dtype = match parts[0].dtype() {
            WeightType::F32 => DType::F32,
            WeightType::F16 => DType::F16,
            WeightType::BF16 => DType::BF16,
            _ => {
                let blocks = Weights::stacked(parts, QUANTIZED_ROWS)?.to_qtensor(device)?;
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
                let x = if rows == 1 && blocks.dtype() == WeightType::Q2K {
                    Tensor::cat(&[x, x], 0)?
                } else if x.layout().start_offset() > 0 {
                    x.force_contiguous()?
                } else {
                    x.clone()
                };
                let product = x.checked_qmatmul(blocks)?;
                Ok(product.narrow(0, 0, rows)?.narrow(1, 0, *outputs)?.contiguous()?)
            }
        }
    }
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
        }
    }

    /// Computes `x · selfᵀ`, in f32.
    pub(super) fn multiply(&self, x: &Tensor) -> Result<Tensor> {
        check_size(&[x.dim(0)?, self.outputs])?;
        let products = self.segments.iter().map(|segment| segment.multiply(x));
        Ok(Tensor::cat(&products.collect::<Result<Vec<_>>>()?, 1)?)
    }
}
