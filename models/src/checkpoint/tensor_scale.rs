//! The factor that a GGUF may hold beside an NVFP4 tensor, for all of it or for each of its experts.

use anyhow::{Context, Result};
use corvid_diagnostics::refuse;
use corvid_kernels::{BlockHeader, Grid, TensorScale, WeightType, Weights};

use super::{Checkpoint, Entry};

/// A GGUF's block has a byte of scale for each part, and then the parts' nibbles.
const PARTS: usize = 4;
const PART: usize = 16;
const BLOCK: usize = PARTS * PART;

/// Returns the type whose blocks hold the factor too.
pub(super) fn scaled_type() -> Result<WeightType> {
    WeightType::repacked(Grid::Nvfp4, BLOCK, BLOCK).context("no type holds a scaled NVFP4 block")
}

impl Checkpoint {
    /// Makes each later read of the NVFP4 tensor `name` apply the factors that `scale` holds.
    pub fn scale_by(&mut self, name: String, scale: &str) {
        self.tensor_scales.extend(self.tensors.remove(scale).map(|own| (name, own)));
    }

    pub(super) fn apply_tensor_scale(&self, name: &str, stored: Weights) -> Result<Weights> {
        let Some((file, Entry { dtype, shape, offset, .. })) = self.tensor_scales.get(name) else {
            return Ok(stored);
        };
        let file = &self.files[*file];
        let experts = if let [count, _, _] = self.shape(name) { *count } else { 1 };
        let factors = match shape[..] {
            [count] if *dtype == Ok(WeightType::F32) && [1, experts].contains(&count) => {
                let bytes = file.read(*offset, count * size_of::<f32>())?;
                Weights::new(WeightType::F32, [1, count], bytes)?.to_f32()?
            }
            _ => Vec::new(),
        };
        if factors.is_empty() || !factors.iter().all(|factor| factor.is_finite() && *factor > 0.0) {
            refuse!(
                "{}: the scale of '{name}' is not one positive f32, or one for each expert; fetch the file again",
                file.path.display()
            );
        }
        let ([rows, columns], size) = (stored.shape(), WeightType::Nvfp4.type_size());
        let block =
            |row, column| &stored.bytes()[(row * columns + column) / BLOCK * size..][..size];
        Weights::from_levels(
            scaled_type()?,
            [rows, columns],
            None,
            &|row, levels| {
                for (index, levels) in levels.chunks_exact_mut(PART).enumerate() {
                    let pairs = &block(row, index * PART)[PARTS + index % PARTS * PART / 2..];
                    for (place, level) in levels.iter_mut().enumerate() {
                        *level = pairs[place % 8] >> (place / 8 * 4) & 15;
                    }
                }
            },
            &|row, column| {
                let factor = TensorScale::Factor(factors[row * factors.len() / rows]);
                BlockHeader::with_scales(factor, &block(row, column)[..PARTS])
            },
        )
    }
}
