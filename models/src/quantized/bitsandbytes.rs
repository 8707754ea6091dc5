//! bitsandbytes' NF4: one of 16 fixed values, times the largest size in its block.
//!
//! Blocks run through the flattened matrix, and a byte's high nibble comes first. Where the
//! quantization is nested, those sizes are themselves indices into a table, with scales of their own.

use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::Result;
use corvid_diagnostics::abridged;
use corvid_kernels::{BlockHeader, Grid, NF4_VALUES, WeightType, Weights};
use safetensors::Dtype;
use serde::Deserialize;

use super::estimate::{Matrix, Modules};
use super::{Marker, Method, Module};
use crate::checkpoint::packed::{Packed, RawTensor};
use crate::config::Config;

const USUAL_BLOCK: usize = 64;
const MAX_STATE_BYTES: usize = 1 << 16;

pub struct Nf4 {
    skipped: Modules,
}

/// The JSON that a tensor of bytes holds beside each matrix.
#[derive(Deserialize)]
struct State {
    shape: [usize; 2],
    blocksize: NonZeroUsize,
    nested_blocksize: Option<NonZeroUsize>,
    nested_offset: Option<f64>,
}

/// The tensors that turn a byte into the largest size of a block.
struct Nested {
    table: RawTensor,
    scales: RawTensor,
    block: usize,
    offset: f32,
}

impl Nf4 {
    pub fn new(section: &Config) -> Result<Self> {
        if section.or("load_in_8bit", false)? {
            return Err(section.unsupported("load_in_8bit", true));
        }
        let kind = section.or("bnb_4bit_quant_type", "fp4".to_owned())?;
        if kind != "nf4" {
            return Err(section.unsupported("bnb_4bit_quant_type", kind));
        }
        Ok(Self { skipped: Modules::read(section, &["llm_int8_skip_modules"])? })
    }
}

impl Method for Nf4 {
    fn name(&self) -> String {
        "nf4".into()
    }

    fn markers(&self) -> &'static [Marker] {
        &[(".weight.absmax", ".weight")]
    }

    fn take(&self, module: &mut Module) -> Result<Packed> {
        let state_tensor = module.take(".weight.quant_state.bitsandbytes__nf4")?;
        let state = read_state(&state_tensor)?;
        let (shape @ [rows, columns], block) = (state.shape, state.blocksize.get());
        // For the sake of sharding, the bytes may be stored as elements of any type.
        let weight = module.take(".weight")?;
        if rows.checked_mul(columns) != Some(2 * weight.byte_count()) {
            return Err(weight.damaged(format!("does not hold {rows} by {columns} levels")));
        }
        let blocks = (rows * columns).div_ceil(block);
        let mut sizes = module.take(".weight.absmax")?.of_shape(&[blocks])?;
        let nested = match (state.nested_blocksize.map(usize::from), state.nested_offset) {
            (None, None) => None,
            (Some(block), Some(offset)) => Some(Nested {
                table: module.take(".weight.nested_quant_map")?.of_shape(&[256])?,
                scales: module
                    .take(".weight.nested_absmax")?
                    .of_shape(&[blocks.div_ceil(block)])?,
                block,
                offset: offset as f32,
            }),
            _ => return Err(state_tensor.damaged("has only a part of the nested settings")),
        };
        let elements: &[_] =
            if nested.is_some() { &[Dtype::U8] } else { &[Dtype::F32, Dtype::F16, Dtype::BF16] };
        sizes = sizes.of_type(elements)?;
        check_table(&module.take(".weight.quant_map")?.of_shape(&[NF4_VALUES.len()])?)?;
        let dtype = module.block_type(Grid::Nf4, block, columns)?;

        let read = move || {
            let pairs = weight.bytes()?;
            let sizes = nested.as_ref().map_or_else(|| sizes.floats(), |own| own.expand(&sizes))?;
            let write_levels = |row: usize, out: &mut [u8]| {
                for (pair, byte) in
                    out.as_chunks_mut().0.iter_mut().zip(&pairs[row * columns / 2..])
                {
                    *pair = [byte >> 4, byte & 15];
                }
            };
            Weights::from_levels(dtype, shape, None, &write_levels, &|row, column| {
                BlockHeader::scaled(sizes[(row * columns + column) / block])
            })
        };
        Ok(Packed { dtype, shape, read: Arc::new(read) })
    }

    fn expected_type(&self, matrix: &Matrix) -> Option<WeightType> {
        let dtype = WeightType::repacked(Grid::Nf4, USUAL_BLOCK, matrix.columns);
        dtype.filter(|_| matrix.is_in_layer() && !self.skipped.contain(matrix))
    }

    fn suits_transposed_layouts(&self) -> bool {
        true
    }
}

impl Nested {
    fn expand(&self, indices: &RawTensor) -> Result<Vec<f32>> {
        let (table, scales) = (self.table.floats()?, self.scales.floats()?);
        let size = |(place, index): (usize, u8)| {
            table[usize::from(index)] * scales[place / self.block] + self.offset
        };
        Ok(indices.bytes()?.into_iter().enumerate().map(size).collect())
    }
}

fn read_state(tensor: &RawTensor) -> Result<State> {
    if tensor.byte_count() > MAX_STATE_BYTES {
        return Err(tensor.damaged("is too long"));
    }
    serde_json::from_slice(&tensor.bytes()?)
        .map_err(|cause| tensor.damaged(format!("is unusable ({})", abridged(&cause.to_string()))))
}

/// The table is stored with each matrix, perhaps rounded to 16 bits, but is the same for all.
fn check_table(table: &RawTensor) -> Result<()> {
    if table.floats()?.iter().zip(NF4_VALUES).any(|(own, usual)| (own - usual).abs() > 0.004) {
        return Err(table.damaged("does not hold the values of NF4"));
    }
    Ok(())
}
