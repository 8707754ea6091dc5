//! NVFP4: floats of 4 bits (E2M1), an E4M3 scale for each 16, and an f32 for the tensor.

use std::sync::Arc;

use anyhow::Result;
use corvid_kernels::{BlockHeader, Grid, TensorScale, WeightType, Weights};
use safetensors::Dtype;

use super::{Module, levels};
use crate::checkpoint::packed::{Packed, RawTensor};

pub const GROUP: usize = 16;

pub fn expected_type(columns: usize) -> Option<WeightType> {
    WeightType::repacked(Grid::Nvfp4, columns, columns)
}

/// Takes the matrix whose levels are in the tensor that ends in `levels_ending`. Writers differ in
/// whether the tensor's scale multiplies or divides, which `role` says.
pub fn matrix(
    module: &mut Module,
    levels_ending: &str,
    tensor_scale: RawTensor,
    role: fn(f32) -> TensorScale,
) -> Result<Packed> {
    let weight = module.take(levels_ending)?.of_type(&[Dtype::U8])?;
    let [rows, width] = weight.matrix_shape()?;
    let shape @ [_, columns] = [rows, 2 * width];
    let dtype = module.block_type(Grid::Nvfp4, columns, columns)?;
    let scale = module.take(".weight_scale")?.of_type(&[Dtype::F8_E4M3])?;
    let (scale, tensor_scale) =
        (scale.of_shape(&[rows, columns / GROUP])?, tensor_scale.of_shape(&[])?);
    let read = move || {
        let (pairs, scales, factor) = (weight.bytes()?, scale.bytes()?, tensor_scale.floats()?[0]);
        if factor <= 0.0 {
            return Err(tensor_scale.damaged(format!("cannot be {factor}")));
        }
        Weights::from_levels(
            dtype,
            shape,
            None,
            &|row, out| levels::unpack(&pairs[row * width..], 4, out),
            &|row, column| {
                BlockHeader::with_scales(role(factor), &scales[(row * columns + column) / GROUP..])
            },
        )
    };
    Ok(Packed { dtype, shape, read: Arc::new(read) })
}
