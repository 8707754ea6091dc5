//! RoPE as llama.cpp reads it from a GGUF's keys and tensors.

use anyhow::Result;
use corvid_diagnostics::Monitor;
use corvid_kernels::Rotary;
use serde_json::json;

use crate::architecture::{Architecture, Positions};
use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::rotary::{self, Scaling};

/// This tensor divides the frequencies. It holds Llama 3's scaling.
const FACTORS: &str = "rope_freqs.weight";
/// LongRoPE's divisors within its original context, and beyond it.
const SHORT_FACTORS: &str = "rope_factors_short.weight";
const LONG_FACTORS: &str = "rope_factors_long.weight";

/// Sets the RoPE of each layer, once the layers have their windows. Returns the names of the
/// tensors that belong to it.
pub fn set(
    architecture: &mut Architecture,
    config: &Config,
    checkpoint: &Checkpoint,
    monitor: &Monitor,
) -> Result<&'static [&'static str]> {
    let kind = config.or("rope.scaling.type", "linear".to_owned())?;
    let factor = config.get("rope.scaling.factor")?.or(config.get("rope.scale_linear")?);
    let factor = factor.filter(|&factor: &f32| factor != 0.0).unwrap_or(1.0);
    let section = match kind.as_str() {
        "none" => json!({}),
        "linear" | "longrope" => json!({"rope_type": "linear", "factor": factor}),
        "yarn" => json!({"rope_type": "yarn", "factor": factor}),
        other => return Err(config.unsupported("rope.scaling.type", other)),
    };
    let section = Config::new(config.origin().into(), serde_json::from_value(section)?);
    let original_context = config.get("rope.scaling.original_context_length")?;
    let scaling = Scaling {
        base: config.or("rope.freq_base", 10_000.0)?,
        rotary_dim: config
            .size(&["rope.dimension_count"], Some(architecture.first_attention().heads.size))?,
        context: architecture.context,
        original_context: original_context.filter(|&length| length > 0),
    };
    let gain: f32 = config.or("rope.scaling.attn_factor", 1.0)?;
    let amplified = |rotary: Rotary| Rotary { gain: rotary.gain * gain, ..rotary };
    let scaled = |base| anyhow::Ok(amplified(Scaling { base, ..scaling }.apply(Some(&section))?.0));

    let global = scaled(scaling.base)?;
    let local = match architecture.family.as_str() {
        "gemma2" => config.positive("rope.freq_base_swa")?.map(scaled).transpose()?,
        "gemma3" => {
            let base = config.positive("rope.freq_base_swa")?.unwrap_or(10_000.0);
            Some(amplified(rotary::unscaled(base, scaling.rotary_dim)))
        }
        _ => None,
    };
    match local {
        Some(local) => architecture.set_global_and_local_rope([global, local]),
        None => architecture.positions = Positions::Rotary(vec![global]),
    }

    if let Some(length) = scaling.original_context
        && length < architecture.context
        && checkpoint.has(LONG_FACTORS)
    {
        architecture.limit_context(length);
        monitor.note(format!(
            "{} runs within its original context of {length} tokens, so '{LONG_FACTORS}' is not used; llama.cpp agrees at -c {length} or less",
            config.origin()
        ));
    }
    Ok(match (architecture.family.as_str(), kind.as_str()) {
        ("phi3", _) | ("llama", "longrope") => &[SHORT_FACTORS, LONG_FACTORS],
        ("llama", _) => &[FACTORS],
        _ => &[],
    })
}

/// Applies the RoPE factors, which lie among the weights and so can be read only after the
/// download.
pub fn apply_rotary_factors(
    checkpoint: &Checkpoint,
    architecture: &mut Architecture,
) -> Result<()> {
    if let Positions::Rotary(rotaries) = &mut architecture.positions
        && let Some(name) = [FACTORS, SHORT_FACTORS].into_iter().find(|name| checkpoint.has(name))
    {
        let unscaled = rotaries[0].clone();
        let factors = checkpoint.read(name, [unscaled.frequencies.len(), 1])?.to_f32()?;
        rotaries[0] = rotary::divided(unscaled, factors);
    }
    architecture.check(&checkpoint.file_names().join(", "))
}
