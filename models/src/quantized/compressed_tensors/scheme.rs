//! One group of a compressed-tensors config.

use std::fmt;

use anyhow::Result;
use corvid_kernels::{Grid, WeightType};
use serde_json::Value;

use crate::config::Config;
use crate::quantized::estimate::Modules;
use crate::quantized::levels::{self, WIDTHS};
use crate::quantized::tiles::{BY_ROW, BY_TENSOR, Tile};
use crate::quantized::{fp8, nvfp4};

pub struct Scheme {
    pub kind: Kind,
    pub tile: Tile,
    pub is_symmetric: bool,
    /// The groups follow an order of the inputs, which each module must then have.
    pub needs_g_idx: bool,
    pub activations: Option<Number>,
    pub targets: Modules,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Integers { bits: usize },
    Fp8,
    Nvfp4,
}

/// A type that values are rounded to.
#[derive(Clone, Copy)]
pub struct Number {
    is_float: bool,
    bits: usize,
}

impl Scheme {
    /// Returns `None` for a group that leaves the weights as they are.
    pub fn read(group: &Config) -> Result<Option<Self>> {
        let Some(weights) = group.section("weights")? else { return Ok(None) };
        let (number, is_symmetric) = (Number::read(&weights)?, weights.or("symmetric", true)?);
        let tile = read_tile(&weights)?;
        let kind = match number {
            Number { is_float: false, bits } if WIDTHS.contains(&bits) => Kind::Integers { bits },
            Number { is_float: true, .. } if !is_symmetric => {
                return Err(weights.unsupported("symmetric", "false for floats"));
            }
            Number { is_float: true, bits: 8 } => Kind::Fp8,
            Number { is_float: true, bits: 4 } if tile == [1, nvfp4::GROUP] => Kind::Nvfp4,
            _ => return Err(weights.unsupported("num_bits", format!("{} ({number})", number.bits))),
        };
        let order = weights.or("actorder", Value::Null)?;
        let activations = group.section("input_activations")?;
        Ok(Some(Self {
            kind,
            tile,
            is_symmetric,
            needs_g_idx: order == true || order == "group" || order == "dynamic",
            activations: activations.as_ref().map(Number::read).transpose()?,
            targets: Modules::read(group, &["targets"])?,
        }))
    }

    pub fn name(&self) -> String {
        match (self.kind, self.tile) {
            (Kind::Integers { bits }, _) => {
                format!("w{bits}a{}", self.activations.map_or(16, |own| own.bits))
            }
            (Kind::Fp8, BY_ROW | BY_TENSOR) => "fp8".into(),
            (Kind::Fp8, _) => "fp8-block".into(),
            (Kind::Nvfp4, _) => "nvfp4".into(),
        }
    }

    pub fn expected_type(&self, columns: usize) -> Option<WeightType> {
        let grid = match self.kind {
            Kind::Integers { bits } => levels::with_zero_point(bits),
            Kind::Fp8 => Grid::Fp8,
            Kind::Nvfp4 => return nvfp4::expected_type(columns),
        };
        WeightType::repacked(grid, self.tile[1].min(columns), columns)
    }
}

impl Number {
    fn read(section: &Config) -> Result<Self> {
        let is_float = match section.or("type", "int".to_owned())?.as_str() {
            "int" => false,
            "float" => true,
            other => return Err(section.unsupported("type", other)),
        };
        Ok(Self { is_float, bits: section.or("num_bits", 8)? })
    }
}

impl fmt::Display for Number {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}", if self.is_float { "fp" } else { "int" }, self.bits)
    }
}

fn read_tile(weights: &Config) -> Result<Tile> {
    let implied = match weights.get::<i64>("group_size")? {
        None => "tensor",
        Some(-1) => "channel",
        Some(_) => "group",
    };
    Ok(match weights.or("strategy", implied.to_owned())?.as_str() {
        "tensor" => BY_TENSOR,
        "channel" => BY_ROW,
        "group" | "tensor_group" => [1, weights.size(&["group_size"], None)?],
        "block" => match fp8::read_block(weights, "block_structure")? {
            Some(block) => block,
            None => weights.require("block_structure")?,
        },
        other => return Err(weights.unsupported("strategy", other)),
    })
}
