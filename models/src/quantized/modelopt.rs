//! NVIDIA's ModelOpt, which exports NVFP4 and FP8.

use anyhow::Result;
use corvid_kernels::{Grid, TensorScale, WeightType};

use super::estimate::{Matrix, Modules};
use super::{Marker, Method, Module, fp8, nvfp4};
use crate::checkpoint::packed::Packed;
use crate::config::Config;

/// Older exports have their settings only in this file.
pub const FILE: &str = "hf_quant_config.json";

pub struct ModelOpt {
    is_nvfp4: bool,
    rounds_activations: bool,
    skipped: Modules,
}

impl ModelOpt {
    pub fn new(section: &Config) -> Result<Self> {
        let (is_nvfp4, rounds_activations) = match section.require::<String>("quant_algo")?.as_str()
        {
            "NVFP4" => (true, true),
            "W4A16_NVFP4" => (true, false),
            "FP8" | "FP8_PER_CHANNEL_PER_TOKEN" => (false, true),
            other => return Err(section.unsupported("quant_algo", other)),
        };
        let skipped = Modules::read(section, &["ignore", "exclude_modules"])?;
        Ok(Self { is_nvfp4, rounds_activations, skipped })
    }
}

impl Method for ModelOpt {
    fn name(&self) -> String {
        if self.is_nvfp4 { "nvfp4" } else { "fp8" }.into()
    }

    fn markers(&self) -> &'static [Marker] {
        &[(".weight_scale", ".weight")]
    }

    fn take(&self, module: &mut Module) -> Result<Packed> {
        if self.is_nvfp4 {
            let tensor_scale = module.take(".weight_scale_2")?;
            return nvfp4::matrix(module, ".weight", tensor_scale, TensorScale::Factor);
        }
        let (weight, scale) = (module.take(".weight")?, module.take(".weight_scale")?);
        fp8::matrix(module, weight, scale, None)
    }

    fn expected_type(&self, matrix: &Matrix) -> Option<WeightType> {
        let grid = if self.is_nvfp4 { Grid::Nvfp4 } else { Grid::Fp8 };
        let dtype = WeightType::repacked(grid, matrix.columns, matrix.columns);
        dtype.filter(|_| matrix.is_linear() && !self.skipped.contain(matrix))
    }

    fn served_activations(&self) -> Option<String> {
        self.rounds_activations.then(|| if self.is_nvfp4 { "fp4" } else { "fp8" }.into())
    }
}
