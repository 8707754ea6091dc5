//! gpt-oss's MXFP4: floats of 4 bits (E2M1), and a power of two for each 32.
//!
//! These are the blocks of a GGUF's MXFP4, but with the exponents apart and neighbours in one byte.

use std::sync::Arc;

use anyhow::Result;
use corvid_kernels::{BlockHeader, WeightType, Weights};
use safetensors::Dtype;

use super::estimate::Matrix;
use super::{Marker, Method, Module, levels};
use crate::checkpoint::packed::Packed;

const BLOCK: usize = 32;

pub struct Mxfp4;

impl Method for Mxfp4 {
    fn name(&self) -> String {
        "mxfp4".into()
    }

    fn markers(&self) -> &'static [Marker] {
        &[("_blocks", "")]
    }

    fn take(&self, module: &mut Module) -> Result<Packed> {
        let scales = module.take("_scales")?.of_type(&[Dtype::U8, Dtype::F8_E8M0])?;
        let [rows, across] = scales.matrix_shape()?;
        let blocks = module.take("_blocks")?.of_type(&[Dtype::U8])?;
        let blocks = blocks.of_shape(&[&scales.shape[..], &[BLOCK / 2]].concat())?;
        let (dtype, shape) = (WeightType::Mxfp4, [rows, across * BLOCK]);
        let read = move || {
            let (pairs, exponents) = (blocks.bytes()?, scales.bytes()?);
            Weights::from_levels(
                dtype,
                shape,
                None,
                &|row, out| levels::unpack(&pairs[row * across * BLOCK / 2..], 4, out),
                &|row, column| BlockHeader::exponent(exponents[row * across + column / BLOCK]),
            )
        };
        Ok(Packed { dtype, shape, read: Arc::new(read) })
    }

    fn expected_type(&self, matrix: &Matrix) -> Option<WeightType> {
        (matrix.is_of_experts() && matrix.columns.is_multiple_of(BLOCK))
            .then_some(WeightType::Mxfp4)
    }

    fn suits_transposed_layouts(&self) -> bool {
        true
    }
}
