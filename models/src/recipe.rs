//! The type that each of a model's tensors runs in, and the memory that they then take.

use std::collections::BTreeMap;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::{Device, KvType, WeightType, Weights, type_name};

use crate::architecture::{Architecture, Part, Role, TensorKind};
use crate::checkpoint::{Checkpoint, finite, random};
use crate::kv_precision::KvPrecision;
use crate::layout::Layout;
use crate::precision::Precision;
use crate::quantized::Quantization;
use crate::work::Product;

/// The memory that a model takes at one precision.
#[derive(Debug, Clone)]
pub struct Footprint {
    /// The precision that was asked for, or the one that `auto` comes to.
    pub precision: String,
    /// The precision of the files.
    pub stored_precision: String,
    pub kv: KvType,
    /// The type of cache that `auto` comes to.
    usual_kv: KvType,
    pub weight_bytes: usize,
    /// The size of one recurrent state, which is 0 in a network that has none.
    pub state_bytes: usize,
    /// The size of the embedding, which the first device holds beside its layers.
    pub(crate) embedding_bytes: usize,
    /// The size of the output layer, which the last device holds.
    pub(crate) output_bytes: usize,
    pub products: Vec<Product>,
    /// The type that each matrix runs in.
    pub tensor_types: BTreeMap<String, String>,
}

impl Footprint {
    /// Returns the cache's type where that is not what `auto` gives, and so is worth naming.
    pub fn unusual_kv(&self) -> Option<KvType> {
        (self.kv != self.usual_kv).then_some(self.kv)
    }
}

/// Decides each tensor's type.
pub struct Recipe<'a> {
    pub architecture: &'a Architecture,
    pub layout: &'a Layout,
    /// Without a checkpoint, every tensor counts as stored in the `assumed` type.
    pub checkpoint: Option<&'a Checkpoint>,
    pub assumed: WeightType,
    pub precision: Precision,
    pub kv_precision: KvPrecision,
    /// Without a checkpoint, this tells which matrices are quantized.
    pub quantization: Option<&'a Quantization>,
    /// The name of a GGUF's mix, or of a checkpoint's quantization.
    pub mix: Option<&'a str>,
}

impl Recipe<'_> {
    fn stored(&self, role: Role) -> Result<WeightType> {
        let Some(checkpoint) = self.checkpoint else {
            let expected =
                |own: &Quantization| own.expected_type(self.architecture, self.layout, role);
            return Ok(self.quantization.and_then(expected).unwrap_or(self.assumed));
        };
        checkpoint.dtype(
            &self.layout.stored_names(checkpoint, self.architecture, role, TensorKind::Weight)[0],
        )
    }

    pub fn dtype(&self, role: Role, kind: TensorKind) -> Result<WeightType> {
        if kind == TensorKind::Bias || !role.is_matrix() {
            return Ok(WeightType::F32);
        }
        // A file that is in the precision asked for runs as it is.
        let precision = if self.mix == Some(&self.precision.to_string()) {
            Precision::Auto
        } else {
            self.precision
        };
        // Parts of one stored tensor have one type.
        let sharers = self.layout.sharers(self.checkpoint, self.architecture, role);
        let deciding = sharers
            .into_iter()
            .find(|role| matches!(role, Role::Layer(_, Part::Value | Part::DeltaInput)));
        Ok(precision.matrix_type(self.architecture, deciding.unwrap_or(role), self.stored(role)?))
    }

    /// Reads and converts a tensor. Without a checkpoint, it makes a random one.
    pub fn read(
        &self,
        checkpoint: Option<&Checkpoint>,
        role: Role,
        kind: TensorKind,
    ) -> Result<Weights> {
        let Self { architecture, layout, .. } = self;
        let dtype = self.dtype(role, kind)?;
        let Some(checkpoint) = checkpoint else {
            return random::tensor(role, kind, architecture.shape(role, kind), dtype);
        };
        let stored = layout.read(checkpoint, architecture, role, kind)?;
        finite::convert(stored, dtype, &layout.name(Some(checkpoint), role, kind))
    }

    fn size(&self, role: Role, kind: TensorKind) -> Result<usize> {
        Ok(Weights::size_of(self.dtype(role, kind)?, self.architecture.shape(role, kind))
            .unwrap_or(0))
    }

    pub fn check_types(&self, devices: &[Device]) -> Result<()> {
        for (role, kind) in self.architecture.tensors() {
            let dtype = self.dtype(role, kind)?;
            if let Some(device) = devices.iter().find(|device| !device.supports(dtype)) {
                let needs_floats = dtype == WeightType::BF16 || self.quantization.is_some();
                let other = if needs_floats { "f16" } else { "q8_0" };
                refuse!(
                    "{device} cannot run {} weights; pass --precision {other}",
                    type_name(dtype)
                );
            }
        }
        Ok(())
    }

    pub fn footprint(&self) -> Result<Footprint> {
        let (mut weight_bytes, mut tensor_types) = (0usize, BTreeMap::new());
        for (role, kind) in self.architecture.tensors() {
            weight_bytes = weight_bytes.saturating_add(self.size(role, kind)?);
            if kind == TensorKind::Weight && role.is_matrix() {
                tensor_types.insert(
                    self.layout.name(self.checkpoint, role, kind),
                    type_name(self.dtype(role, kind)?),
                );
            }
        }
        let typical = self.architecture.typical_role();
        let stored_precision = self.mix.map_or(type_name(self.stored(typical)?), String::from);
        let is_f32 = self.dtype(typical, TensorKind::Weight)? == WeightType::F32;
        let usual_kv = if is_f32 { KvType::F32 } else { KvType::F16 };
        self.kv_precision.check(self.architecture)?;
        Ok(Footprint {
            precision: match self.precision {
                Precision::Auto => stored_precision.clone(),
                asked => asked.to_string(),
            },
            stored_precision,
            kv: self.kv_precision.fixed().unwrap_or(usual_kv),
            usual_kv,
            weight_bytes,
            state_bytes: self.architecture.state_bytes(),
            embedding_bytes: self.size(Role::Embedding, TensorKind::Weight)?,
            output_bytes: self.size(self.architecture.output_role(), TensorKind::Weight)?,
            products: self.products()?,
            tensor_types,
        })
    }
}
