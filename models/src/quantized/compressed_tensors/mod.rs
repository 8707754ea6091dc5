//! compressed-tensors, a container for integers, FP8 and NVFP4.
//!
//! The config lists schemes, each for some modules. A module is read by the scheme that its tensors fit.

mod integers;
mod scheme;

use std::collections::BTreeSet;

use anyhow::Result;
use corvid_kernels::{TensorScale, WeightType};

use self::scheme::{Kind, Scheme};
use super::estimate::{Matrix, Modules};
use super::{Marker, Method, Module, fp8, nvfp4};
use crate::checkpoint::packed::Packed;
use crate::config::Config;

#[rustfmt::skip]
const FORMATS: [&str; 6] = [
    "pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "nvfp4-pack-quantized",
    "mixed-precision",
];

pub struct Schemes {
    /// There is at least one.
    schemes: Vec<Scheme>,
    ignored: Modules,
}

impl Schemes {
    pub fn new(section: &Config) -> Result<Self> {
        check_format(section)?;
        if let Some(sparsity) = section.section("sparsity_config")?
            && let Some(format) = sparsity.get::<String>("format")?.filter(|own| own != "dense")
        {
            return Err(sparsity.unsupported("format", format));
        }
        let mut schemes = Vec::new();
        if let Some(groups) = section.section("config_groups")? {
            for key in groups.keys() {
                let Some(group) = groups.section(key)? else { continue };
                check_format(&group)?;
                schemes.extend(Scheme::read(&group)?);
            }
        }
        if schemes.is_empty() {
            return Err(section.unsupported("config_groups", "no scheme for weights"));
        }
        Ok(Self { schemes, ignored: Modules::read(section, &["ignore"])? })
    }
}

impl Method for Schemes {
    fn name(&self) -> String {
        joined(self.schemes.iter().map(Scheme::name), "+").unwrap_or_default()
    }

    fn markers(&self) -> &'static [Marker] {
        &[(".weight_scale", ".weight")]
    }

    fn take(&self, module: &mut Module) -> Result<Packed> {
        let mut errors = Vec::new();
        for scheme in &self.schemes {
            module.taken.clear();
            match take_as(scheme, module) {
                Ok(packed) => return Ok(packed),
                Err(error) => errors.push(error),
            }
        }
        Err(errors.swap_remove(0))
    }

    fn expected_type(&self, matrix: &Matrix) -> Option<WeightType> {
        let scheme = self.schemes.iter().find(|scheme| scheme.targets.contain(matrix))?;
        scheme.expected_type(matrix.columns).filter(|_| !self.ignored.contain(matrix))
    }

    fn served_activations(&self) -> Option<String> {
        joined(self.schemes.iter().filter_map(|own| Some(own.activations?.to_string())), " or ")
    }
}

fn take_as(scheme: &Scheme, module: &mut Module) -> Result<Packed> {
    match scheme.kind {
        Kind::Integers { bits } => integers::matrix(module, scheme, bits),
        Kind::Fp8 => {
            let (weight, scale) = (module.take(".weight")?, module.take(".weight_scale")?);
            fp8::matrix(module, weight, scale, Some(scheme.tile))
        }
        Kind::Nvfp4 => {
            let tensor_scale = module.take(".weight_global_scale")?;
            nvfp4::matrix(module, ".weight_packed", tensor_scale, TensorScale::Divisor)
        }
    }
}

fn check_format(section: &Config) -> Result<()> {
    match section.get::<String>("format")? {
        Some(format) if !FORMATS.contains(&format.as_str()) => {
            Err(section.unsupported("format", format))
        }
        _ => Ok(()),
    }
}

/// Joins the distinct names, if there are any.
fn joined(names: impl Iterator<Item = String>, separator: &str) -> Option<String> {
    let names = Vec::from_iter(BTreeSet::from_iter(names));
    (!names.is_empty()).then(|| names.join(separator))
}
