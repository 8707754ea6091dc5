//! A weight matrix as candle tensors.

use anyhow::Result;
use candle_core::quantized::QMatMul;
use candle_core::{DType, Device, Module, Tensor};

use crate::{WeightType, Weights};

pub struct Matrix {
    /// Neighbouring parts of one type are one product.
    runs: Vec<Run>,
    outputs: usize,
}

enum Run {
    Float(Tensor),
    Quantized(QMatMul),
}

impl Run {
    fn new(parts: &[Weights], device: &Device) -> Result<Self> {
        let shape = [parts.iter().map(|part| part.shape()[0]).sum(), parts[0].shape()[1]];
        let bytes = Vec::from_iter(parts.iter().map(Weights::bytes)).concat();
        let dtype = match parts[0].dtype() {
            WeightType::F32 => DType::F32,
            WeightType::F16 => DType::F16,
            WeightType::BF16 => DType::BF16,
            quantized => {
                let blocks = Weights::new(quantized, shape, bytes)?.to_qtensor(device)?;
                return Ok(Self::Quantized(QMatMul::from_qtensor(blocks)?));
            }
        };
        Ok(Self::Float(Tensor::from_raw_buffer(&bytes, dtype, &shape, device)?))
    }

    fn multiply(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        match self {
            Self::Float(weights) => {
                let product = x.to_dtype(weights.dtype())?.matmul(&weights.t()?)?;
                product.to_dtype(DType::F32)
            }
            Self::Quantized(weights) => weights.forward(&x.contiguous()?),
        }
    }
}

impl Matrix {
    pub(crate) fn new(parts: &[Weights], device: &Device) -> Result<Self> {
        let runs = parts.chunk_by(|a, b| a.dtype() == b.dtype());
        Ok(Self {
            runs: runs.map(|parts| Run::new(parts, device)).collect::<Result<_>>()?,
            outputs: parts.iter().map(|part| part.shape()[0]).sum(),
        })
    }

    pub(crate) fn outputs(&self) -> usize {
        self.outputs
    }

    /// Rows of a matrix of one part, in f32.
    pub(crate) fn rows(&self, ids: &Tensor) -> Result<Tensor> {
        let rows = match &self.runs[0] {
            Run::Float(weights) => weights.index_select(ids, 0)?,
            Run::Quantized(weights) => weights.embedding(ids)?,
        };
        Ok(rows.to_dtype(DType::F32)?)
    }

    /// `x · selfᵀ`, in f32.
    pub(crate) fn multiply(&self, x: &Tensor) -> Result<Tensor> {
        let products = self.runs.iter().map(|run| run.multiply(x));
        Ok(Tensor::cat(&products.collect::<candle_core::Result<Vec<_>>>()?, 1)?)
    }
}
