//! RoPE as llama.cpp reads it from a GGUF's keys and tensors.

use anyhow::Result;
use corvid_kernels::Rotary;
use serde_json::{Value, json};

use super::Source;
use crate::architecture::{Architecture, Positions};
use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::rotary::{self, Scaling};

pub const LOCAL_BASE: &str = "rope.freq_base_swa";
pub const ORIGINAL_CONTEXT: &str = "rope.scaling.original_context_length";

/// This tensor divides the frequencies. It holds Llama 3's scaling, or stills Gemma 4's slow pairs.
pub const FACTORS: &str = "rope_freqs.weight";
/// LongRoPE's divisors within its original context, and beyond it.
const SHORT_FACTORS: &str = "rope_factors_short.weight";
const LONG_FACTORS: &str = "rope_factors_long.weight";

/// The settings from which a network's RoPEs are made.
pub struct Rope {
    pub scaling: Scaling,
    /// The scaling as a `config.json` would state it.
    section: Config,
    gain: f32,
    kind: String,
}

impl Rope {
    pub fn read(Source { config, .. }: &Source, architecture: &Architecture) -> Result<Self> {
        let kind = config.or("rope.scaling.type", "linear".to_owned())?;
        let factor = config.get("rope.scaling.factor")?.or(config.get("rope.scale_linear")?);
        let factor = factor.filter(|&factor: &f32| factor != 0.0).unwrap_or(1.0);
        let section = match kind.as_str() {
            "none" => json!({}),
            "linear" | "longrope" => json!({"rope_type": "linear", "factor": factor}),
            "yarn" => json!({"rope_type": "yarn", "factor": factor}),
            other => return Err(config.unsupported("rope.scaling.type", other)),
        };
        let head_size = architecture.first_attention().heads.size;
        Ok(Self {
            scaling: Scaling {
                base: config.or("rope.freq_base", 10_000.0)?,
                rotary_dim: config.size(&["rope.dimension_count"], Some(head_size))?,
                context: architecture.context,
                original_context: config.get(ORIGINAL_CONTEXT)?.filter(|&length| length > 0),
            },
            section: Config::new(config.origin().into(), serde_json::from_value(section)?),
            gain: config.or("rope.scaling.attn_factor", 1.0)?,
            kind,
        })
    }

    pub fn is_yarn(&self) -> bool {
        self.kind == "yarn"
    }

    /// Adds settings that only some architectures read, under transformers' names.
    pub fn tune_yarn(&mut self, settings: Value) {
        if self.is_yarn() {
            self.section.fill(settings);
        }
    }

    pub fn scaled(&self, base: f32) -> Result<Rotary> {
        Ok(self.amplified(Scaling { base, ..self.scaling }.apply(Some(&self.section))?.0))
    }

    pub fn amplified(&self, rotary: Rotary) -> Rotary {
        Rotary { gain: rotary.gain * self.gain, ..rotary }
    }

    /// Sets the RoPE of each layer, once the layers have their windows. Without a `local` one, all
    /// have the same.
    pub fn set(&self, architecture: &mut Architecture, local: Option<Rotary>) -> Result<()> {
        let global = self.scaled(self.scaling.base)?;
        match local {
            Some(local) => architecture.set_global_and_local_rope([global, local]),
            None => architecture.positions = Positions::Rotary(vec![global]),
        }
        Ok(())
    }

    /// Is like [`Self::set`], where a file may give the layers with a window another base.
    pub fn set_scaled_alike(&self, source: &Source, architecture: &mut Architecture) -> Result<()> {
        let local = source.config.positive(LOCAL_BASE)?.map(|base| self.scaled(base));
        self.set(architecture, local.transpose()?)
    }

    /// Accounts for the factors that Llama and its closest kin may have.
    pub fn take_factors(&self, source: &mut Source, architecture: &mut Architecture) {
        if self.kind == "longrope" {
            self.take_long_rope_factors(source, architecture);
        } else {
            source.other_tensors.push(FACTORS.into());
        }
    }

    pub fn take_long_rope_factors(&self, source: &mut Source, architecture: &mut Architecture) {
        source.other_tensors.extend([SHORT_FACTORS, LONG_FACTORS].map(String::from));
        if let Some(length) = self.scaling.original_context
            && length < architecture.context
            && source.checkpoint.has(LONG_FACTORS)
        {
            architecture.limit_context(length);
            source.note(format!(
                "runs within its original context of {length} tokens, so '{LONG_FACTORS}' is not used; llama.cpp agrees at -c {length} or less"
            ));
        }
    }
}

/// Gives all layers the one RoPE that the file describes.
pub fn with_rope(source: &Source, mut architecture: Architecture) -> Result<Architecture> {
    Rope::read(source, &architecture)?.set(&mut architecture, None)?;
    Ok(architecture)
}

/// Applies the RoPE factors, which lie among the weights and so can be read only after the
/// download.
pub fn apply_rotary_factors(
    checkpoint: &Checkpoint,
    architecture: &mut Architecture,
) -> Result<()> {
    /// The converter writes this for a pair that does not turn.
    const STILL: f32 = 1e30;
    if let Positions::Rotary(rotaries) = &mut architecture.positions
        && let Some(name) = [FACTORS, SHORT_FACTORS].into_iter().find(|name| checkpoint.has(name))
    {
        let unscaled = rotaries[0].clone();
        let factors = checkpoint.read(name, [unscaled.frequencies.len(), 1])?.to_f32()?;
        let exact = |factor| if factor == STILL { f32::INFINITY } else { factor };
        rotaries[0] = rotary::divided(unscaled, factors.into_iter().map(exact));
    }
    architecture.check(&checkpoint.file_names().join(", "))
}
