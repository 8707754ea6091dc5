//! FP8: floats of 8 bits (E4M3), times a scale for the tensor, for each row or for each block.

use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::Result;
use corvid_kernels::{BlockHeader, Grid, WeightType, Weights};
use safetensors::Dtype;

use super::estimate::{Matrix, Modules};
use super::tiles::{BY_ROW, BY_TENSOR, Tile, Tiles};
use super::{Marker, Method, Module};
use crate::checkpoint::packed::{Packed, RawTensor};
use crate::config::Config;

/// The method of transformers and vLLM that is named `fp8`.
pub struct Fp8 {
    block: Option<Tile>,
    skipped: Modules,
}

impl Fp8 {
    pub fn new(section: &Config) -> Result<Self> {
        if let Some(format) = section.get::<String>("fmt")?.filter(|own| own != "e4m3") {
            return Err(section.unsupported("fmt", format));
        }
        Ok(Self {
            block: read_block(section, "weight_block_size")?,
            skipped: Modules::read(section, &["modules_to_not_convert", "ignored_layers"])?,
        })
    }
}

impl Method for Fp8 {
    fn name(&self) -> String {
        if self.block.is_some() { "fp8-block" } else { "fp8" }.into()
    }

    fn markers(&self) -> &'static [Marker] {
        &[(".weight_scale_inv", ".weight"), (".weight_scale", ".weight"), ("_scale_inv", "")]
    }

    fn take(&self, module: &mut Module) -> Result<Packed> {
        let ending = module.ending;
        // Despite its name, this one is a factor too.
        let scale = match module.optional(&format!("{ending}_scale_inv"))? {
            Some(scale) => scale,
            None => module.take(".weight_scale")?,
        };
        let weight = module.take(ending)?;
        matrix(module, weight, scale, self.block)
    }

    fn expected_type(&self, matrix: &Matrix) -> Option<WeightType> {
        let width = self.block.map_or(matrix.columns, |[_, width]| width);
        let dtype = WeightType::repacked(Grid::Fp8, width, matrix.columns);
        dtype.filter(|_| matrix.is_in_layer() && !self.skipped.contain(matrix))
    }

    fn served_activations(&self) -> Option<String> {
        Some("fp8".into())
    }
}

pub fn read_block(section: &Config, key: &str) -> Result<Option<Tile>> {
    Ok(section.get::<[NonZeroUsize; 2]>(key)?.map(|sizes| sizes.map(usize::from)))
}

/// Without a `tile`, the scale's shape tells whether it is the tensor's or each row's.
pub fn matrix(
    module: &Module,
    weight: RawTensor,
    scale: RawTensor,
    tile: Option<Tile>,
) -> Result<Packed> {
    let weight = weight.of_type(&[Dtype::F8_E4M3])?;
    let shape @ [rows, columns] = weight.matrix_shape()?;
    let tile = tile.unwrap_or(if scale.count() == rows { BY_ROW } else { BY_TENSOR });
    let tiles = Tiles::new(&weight, columns, tile)?;
    let scale = scale.of_shape(&tiles.shape())?;
    let dtype = module.block_type(Grid::Fp8, tiles.width, columns)?;
    let read = move || {
        let (codes, scales) = (weight.bytes()?, read_scales(&scale)?);
        Weights::from_levels(
            dtype,
            shape,
            None,
            &|row, out| out.copy_from_slice(&codes[row * columns..][..columns]),
            &|row, column| BlockHeader::scaled(scales[tiles.index(row, column)]),
        )
    };
    Ok(Packed { dtype, shape, read: Arc::new(read) })
}

/// A scale of one byte is the exponent of a power of two.
fn read_scales(scale: &RawTensor) -> Result<Vec<f32>> {
    if !matches!(scale.element, Dtype::U8 | Dtype::F8_E8M0) {
        return scale.floats();
    }
    let power = |exponent: u8| f64::from(i32::from(exponent) - 127).exp2() as f32;
    Ok(scale.bytes()?.into_iter().map(power).collect())
}
