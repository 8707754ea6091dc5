//! AWQ in its "gemm" version: `scale · (level - zero)` for each group of inputs.
//!
//! `qweight` has a row for each input, and `qzeros` and `scales` one for each group. A word holds the
//! levels of eight outputs.

use std::sync::Arc;

use anyhow::Result;
use corvid_kernels::{BlockHeader, Grid, WeightType, Weights};
use safetensors::Dtype;

use super::estimate::{Matrix, Modules};
use super::levels::{self, Integers};
use super::{Marker, Method, Module};
use crate::checkpoint::packed::Packed;
use crate::config::Config;

/// The nibble of a word that holds each of its outputs.
const NIBBLES: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

pub struct Awq {
    integers: Integers,
    skipped: Modules,
}

impl Awq {
    pub fn new(section: &Config) -> Result<Self> {
        for key in ["version", "format", "checkpoint_format"] {
            let version = section.or(key, "gemm".to_owned())?;
            if !version.eq_ignore_ascii_case("gemm") {
                return Err(section.unsupported(key, version));
            }
        }
        if let Some(backend) = section.get::<String>("backend")?.filter(|own| own == "llm-awq") {
            return Err(section.unsupported("backend", backend));
        }
        let integers = Integers::read(section)?;
        if integers.bits != 4 {
            return Err(section.unsupported("bits", integers.bits));
        }
        Ok(Self { integers, skipped: Modules::read(section, &["modules_to_not_convert"])? })
    }
}

impl Method for Awq {
    fn name(&self) -> String {
        self.integers.name("awq")
    }

    fn markers(&self) -> &'static [Marker] {
        &[(".qweight", ".weight")]
    }

    fn take(&self, module: &mut Module) -> Result<Packed> {
        let qweight = module.take(".qweight")?.of_type(&[Dtype::I32])?;
        let [inputs, words] = qweight.matrix_shape()?;
        let (outputs, group) = (words * NIBBLES.len(), self.integers.group_in(inputs));
        let groups = inputs.div_ceil(group);
        let qzeros = module.take(".qzeros")?.of_type(&[Dtype::I32])?.of_shape(&[groups, words])?;
        let scales = module.take(".scales")?.of_shape(&[groups, outputs])?;
        let (dtype, shape) = (module.block_type(Grid::Int4, group, inputs)?, [outputs, inputs]);

        let read = move || {
            let by_word = qweight.transposed_words([inputs, words])?;
            let (zeros, scales) = (qzeros.bytes()?, scales.floats()?);
            let write_levels = |row: usize, out: &mut [u8]| {
                let own_words = by_word.bytes()[row / 8 * 4 * inputs..].as_chunks().0;
                let shift = 4 * NIBBLES[row % 8];
                for (level, &word) in out.iter_mut().zip(own_words) {
                    *level = (u32::from_le_bytes(word) >> shift & 15) as u8;
                }
            };
            Weights::from_levels(dtype, shape, None, &write_levels, &|row, column| {
                let index = column / group * outputs + row;
                let zero = levels::level_at(&zeros, 4, index / 8 * 8 + NIBBLES[row % 8]);
                BlockHeader::with_zero_point(scales[index], zero)
            })
        };
        Ok(Packed { dtype, shape, read: Arc::new(read) })
    }

    fn expected_type(&self, matrix: &Matrix) -> Option<WeightType> {
        let dtype = self.integers.expected_type(matrix.columns);
        dtype.filter(|_| matrix.is_in_layer() && !self.skipped.contain(matrix))
    }

    fn suits_transposed_layouts(&self) -> bool {
        true
    }
}
