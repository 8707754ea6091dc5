//! GPTQ: `scale · (level - zero)` for each group of inputs.
//!
//! Each column of `qweight` is the stream of one output's levels. `qzeros` has a stream for each group,
//! and `scales` a row. With act-order, `g_idx` names the group of each input.

use std::sync::Arc;

use anyhow::Result;
use corvid_kernels::{BlockHeader, WeightType, Weights};
use safetensors::Dtype;
use serde_json::{Map, Value};

use super::estimate::{Matrix, Modules};
use super::levels::{self, Integers, WIDTHS, WORD_BITS};
use super::{Marker, Method, Module};
use crate::architecture::Role;
use crate::checkpoint::packed::{Packed, RawTensor};
use crate::config::Config;
use crate::findings::Findings;

pub struct Gptq {
    integers: Integers,
    /// The first version of the format stores each zero point less one.
    zero_offset: u8,
    needs_g_idx: bool,
    /// The config gives some modules settings of their own.
    varies: bool,
    quantizes_output: bool,
    skipped: Modules,
    findings: Findings,
}

impl Gptq {
    pub fn new(section: &Config) -> Result<Self> {
        let mut versions = Vec::new();
        for key in ["checkpoint_format", "format"] {
            match section.get::<String>(key)?.map(|name| name.to_lowercase()).as_deref() {
                None => {}
                Some("gptq") => versions.push(1),
                Some("gptq_v2") => versions.push(2),
                Some(other) => return Err(section.unsupported(key, other)),
            }
        }
        if matches!(versions[..], [one, other] if one != other) {
            return Err(section.unsupported("format", "another value than 'checkpoint_format'"));
        }
        if section.or("is_marlin_format", false)? {
            return Err(section.unsupported("is_marlin_format", true));
        }
        let integers = Integers::read(section)?;
        Ok(Self {
            integers,
            zero_offset: u8::from(!versions.contains(&2)),
            needs_g_idx: section.or("desc_act", false)?
                && !section.or("static_groups", false)?
                && integers.group.is_some(),
            varies: !section.or("dynamic", Map::<_, Value>::new())?.is_empty(),
            quantizes_output: section.or("lm_head", false)?,
            skipped: Modules::read(section, &["modules_to_not_convert"])?,
            findings: section.findings().clone(),
        })
    }

    /// Returns the bits of a level, the number of inputs and the size of a group.
    fn sizes(&self, qweight: &RawTensor, qzeros: &RawTensor) -> Result<[usize; 3]> {
        let ([height, outputs], [groups, width]) =
            (qweight.matrix_shape()?, qzeros.matrix_shape()?);
        let fitting = WIDTHS.into_iter().find(|&bits| levels::words(outputs, bits) == width);
        let bits = fitting.filter(|_| self.varies).unwrap_or(self.integers.bits);
        let inputs = height * WORD_BITS / bits;
        let stated = self.integers.group_in(inputs);
        let is_own =
            self.varies && inputs.div_ceil(stated) != groups && inputs.is_multiple_of(groups);
        Ok([bits, inputs, if is_own { inputs / groups } else { stated }])
    }
}

impl Method for Gptq {
    fn name(&self) -> String {
        self.integers.name("gptq")
    }

    fn markers(&self) -> &'static [Marker] {
        &[(".qweight", ".weight")]
    }

    fn take(&self, module: &mut Module) -> Result<Packed> {
        let qweight = module.take(".qweight")?.of_type(&[Dtype::I32])?;
        let qzeros = module.take(".qzeros")?.of_type(&[Dtype::I32])?;
        let ([height, outputs], [bits, inputs, group]) =
            (qweight.matrix_shape()?, self.sizes(&qweight, &qzeros)?);
        let (groups, zero_words) = (inputs.div_ceil(group), levels::words(outputs, bits));
        let qzeros = qzeros.of_shape(&[groups, zero_words])?;
        let scales = module.take(".scales")?.of_shape(&[groups, outputs])?;
        let g_idx = module.take_if(self.needs_g_idx, ".g_idx")?;
        let g_idx = g_idx.map(|own| own.of_shape(&[inputs])).transpose()?;
        let (dtype, shape) =
            (module.block_type(levels::with_zero_point(bits), group, inputs)?, [outputs, inputs]);

        let (zero_offset, findings) = (self.zero_offset, self.findings.clone());
        let read = move || {
            let order = g_idx.as_ref().map(|own| levels::column_order(own, group)).transpose()?;
            let (streams, scales) =
                (qweight.transposed_words([height, outputs])?, scales.floats()?);
            let zeros = zero_points(&qzeros.bytes()?, outputs, bits, zero_offset);
            if zero_offset > 0 && zeros.contains(&0) {
                findings.warn(
                    "the GPTQ weights hold zero points of 0, which this version of the format stores \
                     wrapped around; servers disagree on those, so theirs may answer otherwise",
                );
            }
            Weights::from_levels(
                dtype,
                shape,
                order.flatten(),
                &|row, out| levels::unpack(&streams.bytes()[4 * height * row..], bits, out),
                &|row, column| {
                    let index = column / group * outputs + row;
                    BlockHeader::with_zero_point(scales[index], zeros[index])
                },
            )
        };
        Ok(Packed { dtype, shape, read: Arc::new(read) })
    }

    fn expected_type(&self, matrix: &Matrix) -> Option<WeightType> {
        let is_target =
            matrix.is_in_layer() || self.quantizes_output && matrix.role == Role::Output;
        let dtype = self.integers.expected_type(matrix.columns);
        dtype.filter(|_| is_target && !self.skipped.contain(matrix))
    }

    fn suits_transposed_layouts(&self) -> bool {
        true
    }
}

/// Returns the zero point of each group and output. Adding the `offset` wraps around.
fn zero_points(streams: &[u8], outputs: usize, bits: usize, offset: u8) -> Vec<u8> {
    let streams = streams.chunks(4 * levels::words(outputs, bits));
    let stored =
        streams.flat_map(|own| (0..outputs).map(|index| levels::level_at(own, bits, index)));
    stored.map(|zero| zero.wrapping_add(offset) & u8::MAX >> (8 - bits)).collect()
}
