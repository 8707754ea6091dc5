//! Quantized checkpoints in the transformers layout, with a file for each method.
//!
//! A method takes the tensors of each quantized matrix out of the checkpoint, and leaves one in their
//! place, under the name of the plain weight. Reading that moves the levels and scales into
//! self-contained blocks, and rounds nothing.

mod awq;
mod bitsandbytes;
mod compressed_tensors;
mod estimate;
mod fp8;
mod gptq;
mod levels;
mod mlx;
mod modelopt;
mod module;
mod mxfp4;
mod nvfp4;
mod tiles;
mod unapplied;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::WeightType;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::estimate::Matrix;
use self::module::Module;
pub use self::unapplied::Rounding;
use self::unapplied::Unapplied;
use crate::architecture::{Architecture, Role, TensorKind};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::packed::Packed;
use crate::config::Config;
use crate::error::unsupported;
use crate::family::Family;
use crate::files::Files;
use crate::findings::listed;
use crate::layout::{Layout, is_of_another_network};
use crate::precision::Precision;

/// These settings change the network around the matrices.
const UNSUPPORTED_KEYS: [&str; 6] = [
    "adapter",
    "hadamard_config",
    "moe_sparsity_config",
    "rotation",
    "rotation_config",
    "transform_config",
];

/// How a checkpoint's config says that it is quantized.
pub struct Quantization {
    /// The name of the scheme, such as `gptq-4bit-g128`.
    pub name: String,
    /// The name of what is measured, which every table and record shows.
    pub precision: String,
    method_name: String,
    method: Box<dyn Method>,
    unapplied: Unapplied,
}

/// What a manifest says of a quantized checkpoint.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct QuantizationRecord {
    pub method: String,
    pub measured: Vec<Rounding>,
    /// What the checkpoint has a server round besides.
    pub not_measured: Vec<Rounding>,
}

/// The end of a tensor's name that marks a quantized matrix, and the end of that matrix's own name.
type Marker = (&'static str, &'static str);

trait Method: Send + Sync {
    /// Returns the name of the scheme.
    fn name(&self) -> String;

    fn markers(&self) -> &'static [Marker];

    /// Takes the module's tensors, and checks their types and shapes.
    fn take(&self, module: &mut Module) -> Result<Packed>;

    /// Returns the type that the config leads one to expect, if the matrix is quantized.
    fn expected_type(&self, matrix: &Matrix) -> Option<WeightType>;

    /// Names the type that a server rounds the activations to.
    fn served_activations(&self) -> Option<String> {
        None
    }

    /// Tells whether the method stores even a transposed family's matrices outputs by inputs.
    fn suits_transposed_layouts(&self) -> bool {
        false
    }
}

impl Quantization {
    pub fn read(config: &Config, files: &Files, family: &Family) -> Result<Option<Self>> {
        let Some((method_name, section)) = find_section(config, files)? else { return Ok(None) };
        for key in UNSUPPORTED_KEYS {
            match section.or(key, Value::Null)? {
                Value::Null | Value::Bool(false) => {}
                Value::Object(settings) if settings.is_empty() => {}
                value => return Err(section.unsupported(key, value)),
            }
        }
        let Family { architecture, layout } = family;
        let method: Box<dyn Method> = match method_name.as_str() {
            "awq" => Box::new(awq::Awq::new(&section)?),
            "bitsandbytes" => Box::new(bitsandbytes::Nf4::new(&section)?),
            "compressed-tensors" => Box::new(compressed_tensors::Schemes::new(&section)?),
            "fp8" => Box::new(fp8::Fp8::new(&section)?),
            "gptq" => Box::new(gptq::Gptq::new(&section)?),
            "mlx" => Box::new(mlx::Affine::new(&section, &architecture.family)?),
            "modelopt" => Box::new(modelopt::ModelOpt::new(&section)?),
            "mxfp4" => Box::new(mxfp4::Mxfp4),
            other => return Err(section.unsupported("quant_method", other)),
        };
        if (layout.transposed || layout.interleaved_experts) && !method.suits_transposed_layouts() {
            return Err(unsupported(format!(
                "{} declares {method_name} weights for a '{}' network",
                config.origin(),
                architecture.family
            )));
        }
        let (name, activations) = (method.name(), method.served_activations());
        let precision =
            if activations.is_some() { format!("{name}-weights") } else { name.clone() };
        let unapplied = Unapplied::new(&section, activations)?;
        unapplied.note(files);
        Ok(Some(Self { name, precision, method_name, method, unapplied }))
    }

    pub fn record(&self) -> QuantizationRecord {
        QuantizationRecord {
            method: self.method_name.clone(),
            measured: vec![Rounding::Weights],
            not_measured: self.unapplied.roundings(),
        }
    }

    /// Refuses whatever would put the weights on another grid.
    pub fn check(&self, precision: Precision, has_adapter: bool) -> Result<()> {
        let name = &self.name;
        match precision {
            Precision::Mix(WeightType::F32 | WeightType::F16 | WeightType::BF16, _) => Ok(()),
            Precision::Auto if has_adapter => refuse!(
                "an adapter cannot be merged into {name} weights as they are packed; pass --precision \
                 f32, f16 or bf16, which merges it into the dequantized weights"
            ),
            Precision::Auto => Ok(()),
            _ => refuse!(
                "the weights are {name} already, and are not quantized again to {precision}; pass \
                 --precision auto, or f32 to dequantize them, or quantize the full-precision model"
            ),
        }
    }

    /// Returns the type of a matrix that the config says is quantized.
    pub fn expected_type(
        &self,
        architecture: &Architecture,
        layout: &Layout,
        role: Role,
    ) -> Option<WeightType> {
        let [_, columns] = architecture.shape(role, TensorKind::Weight);
        let name = layout.name(None, role, TensorKind::Weight);
        self.method.expected_type(&Matrix::new(role, &name, columns))
    }

    /// Replaces the tensors of each quantized matrix by one.
    pub fn join_tensors(&self, checkpoint: &mut Checkpoint, files: &Files) -> Result<()> {
        self.unapplied.take_scales(checkpoint, files);
        let names = checkpoint.names().filter(|name| !is_of_another_network(name));
        let modules = Vec::from_iter(names.filter_map(|name| {
            let mut markers = self.method.markers().iter();
            markers.find_map(|&(marker, own)| Some((name.strip_suffix(marker)?.to_owned(), own)))
        }));
        if modules.is_empty() {
            refuse!(
                "the config of {files} declares {} weights, but the files hold none; if they were \
                 dequantized, remove its quantization settings",
                self.name
            );
        }
        for (stem, ending) in modules {
            let mut module = Module { checkpoint, stem: &stem, ending, taken: Vec::new() };
            let packed = self.method.take(&mut module)?;
            module.taken.into_iter().for_each(|name| checkpoint.remove(&name));
            checkpoint.add_packed(stem + ending, packed)?;
        }
        let lacks_scales = |name: &&str| {
            name.ends_with(".weight")
                && !is_of_another_network(name)
                && checkpoint.dtype(name).is_err()
        };
        if let Some(names) = listed(checkpoint.names().filter(lacks_scales)) {
            refuse!(
                "the weights of {files} hold {names} without the scales that {} has; fetch them again",
                self.name
            );
        }
        Ok(())
    }
}

/// Returns the method's name with its settings.
fn find_section(config: &Config, files: &Files) -> Result<Option<(String, Config)>> {
    // MLX writes this key, and a copy of it under the next.
    if let Some(section) = config.section("quantization")? {
        return Ok(Some((section.or("quant_method", "mlx".into())?, section)));
    }
    for key in ["quantization_config", "compression_config"] {
        if let Some(section) = config.section(key)? {
            let is_modelopt = section.has("quant_algo");
            let name =
                if is_modelopt { "modelopt".into() } else { section.require("quant_method")? };
            return Ok(Some((name, section)));
        }
    }
    let apart = files.json(modelopt::FILE)?.reporting_to(config.findings());
    Ok(apart.section("quantization")?.map(|section| ("modelopt".into(), section)))
}

/// Explains the tensors of GPTQ or AWQ, where the config says nothing of them.
pub fn refuse_undeclared(checkpoint: &Checkpoint, files: &Files) -> Result<()> {
    let is_packed = |name: &&str| name.ends_with(".qweight") && !is_of_another_network(name);
    if let Some(names) = listed(checkpoint.names().filter(is_packed)) {
        refuse!(
            "the weights of {files} are quantized ({names}), but its config does not say how; put the \
             quantizer's settings, with 'quant_method', into config.json as 'quantization_config'"
        );
    }
    Ok(())
}
