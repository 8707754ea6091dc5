//! MLX's affine quantization: `scale · level + bias` for each group of inputs.
//!
//! Each row of `weight` is a stream of levels. The config may give any module its own width and group.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use corvid_kernels::{BlockHeader, Grid, WeightType, Weights};
use safetensors::Dtype;
use serde_json::Value;

use super::estimate::Matrix;
use super::levels::{self, Integers, WORD_BITS};
use super::tiles::Tiles;
use super::{Marker, Method, Module};
use crate::adapter::bare;
use crate::checkpoint::packed::Packed;
use crate::config::Config;
use crate::error::unsupported;

/// mlx-lm's converter changes no value of these families. It does shift Qwen3.5's norms, for one.
const FAMILIES: &str = "gemma2 gemma3 gemma3_text gemma4 gemma4_text glm glm4 granite llama \
    ministral3 mistral mistral3 mixtral olmo2 olmo3 olmoe phi3 qwen2 qwen3 qwen3_moe smollm3";

pub struct Affine {
    usual: Integers,
    /// The settings of single modules, by their bare names.
    own: HashMap<String, Integers>,
}

impl Affine {
    pub fn new(section: &Config, family: &str) -> Result<Self> {
        let usual = read_settings(section)?;
        if !FAMILIES.split_whitespace().any(|own| own == family) {
            let origin = section.origin();
            return Err(unsupported(format!(
                "{origin} declares MLX weights for a '{family}' network"
            )));
        }
        let mut own = HashMap::new();
        for key in section.keys() {
            if section.or(key, Value::Null)?.is_object()
                && let Some(settings) = section.section(key)?
            {
                own.insert(bare(key), read_settings(&settings)?);
            }
        }
        Ok(Self { usual, own })
    }

    fn settings(&self, module: &str) -> Integers {
        self.own.get(&bare(module)).copied().unwrap_or(self.usual)
    }
}

impl Method for Affine {
    fn name(&self) -> String {
        let is_mixed = self.own.values().any(|own| own.bits != self.usual.bits);
        self.usual.name("mlx") + if is_mixed { "-mixed" } else { "" }
    }

    fn markers(&self) -> &'static [Marker] {
        &[(".scales", ".weight")]
    }

    fn take(&self, module: &mut Module) -> Result<Packed> {
        let (settings, weight) = (self.settings(module.stem), module.take(".weight")?);
        let (bits, weight) = (settings.bits, weight.of_type(&[Dtype::U32])?);
        let [rows, words] = weight.matrix_shape()?;
        let shape @ [_, columns] = [rows, words * WORD_BITS / bits];
        let tiles = Tiles::new(&weight, columns, [1, settings.group_in(columns)])?;
        let scales = module.take(".scales")?.of_shape(&tiles.shape())?;
        let biases = module.take(".biases")?.of_shape(&tiles.shape())?;
        let dtype = module.block_type(grid(bits), tiles.width, columns)?;
        let read = move || {
            let (streams, scales, biases) = (weight.bytes()?, scales.floats()?, biases.floats()?);
            Weights::from_levels(
                dtype,
                shape,
                None,
                &|row, out| levels::unpack(&streams[4 * words * row..], bits, out),
                &|row, column| {
                    let index = tiles.index(row, column);
                    BlockHeader::with_offset(scales[index], biases[index])
                },
            )
        };
        Ok(Packed { dtype, shape, read: Arc::new(read) })
    }

    fn expected_type(&self, &Matrix { ref module, columns, .. }: &Matrix) -> Option<WeightType> {
        let settings = self.settings(module);
        let group = Some(settings.group_in(columns)).filter(|&own| columns.is_multiple_of(own))?;
        WeightType::repacked(grid(settings.bits), group, columns)
    }
}

fn read_settings(section: &Config) -> Result<Integers> {
    match section.get::<String>("mode")? {
        Some(mode) if mode != "affine" => Err(section.unsupported("mode", mode)),
        _ => Integers::read(section),
    }
}

fn grid(bits: usize) -> Grid {
    if bits <= 4 { Grid::Affine4 } else { Grid::Affine8 }
}
