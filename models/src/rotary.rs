//! RoPE's frequencies, and the schemes that scale them for longer contexts.

use std::f32::consts::TAU;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::Rotary;
use serde_json::Value;

use crate::architecture::Architecture;
use crate::config::Config;

/// Returns the frequencies for `size` elements of a head, computed in f32 as transformers does.
pub fn unscaled(base: f32, size: usize) -> Rotary {
    let frequencies = (0..size / 2).map(|pair| base.powf((2 * pair) as f32 / size as f32).recip());
    Rotary { frequencies: frequencies.collect(), gain: 1.0 }
}

/// Returns the scaling section of a config, in either spelling.
pub fn section(config: &Config) -> Result<Option<Config>> {
    let (new, old) = (config.section("rope_parameters")?, config.section("rope_scaling")?);
    Ok(old.or(new))
}

/// Reads the base in either spelling. A config may mix the new spelling's base with the old one's
/// scaling.
pub fn base(config: &Config) -> Result<f32> {
    let new = config.section("rope_parameters")?.map(|section| section.get("rope_theta"));
    Ok(new.transpose()?.flatten().unwrap_or(config.or("rope_theta", 10_000.0)?))
}

pub fn divided(mut rotary: Rotary, factors: impl IntoIterator<Item = f32>) -> Rotary {
    rotary.frequencies.iter_mut().zip(factors).for_each(|(frequency, factor)| *frequency /= factor);
    rotary
}

/// The settings that a scaling section starts from.
#[derive(Clone, Copy)]
pub struct Scaling {
    /// The base frequency, which the section may override.
    pub base: f32,
    /// The number of elements of a head that rotate.
    pub rotary_dim: usize,
    pub context: usize,
    /// The context before scaling, which the section may override.
    pub original_context: Option<usize>,
}

impl Scaling {
    pub fn whole_heads(base: f32, architecture: &Architecture) -> Self {
        Self {
            base,
            rotary_dim: architecture.heads.size,
            context: architecture.context,
            original_context: None,
        }
    }

    /// Returns the scaled RoPE, and the context within which it holds.
    pub fn apply(self, section: Option<&Config>) -> Result<(Rotary, usize)> {
        let Self { rotary_dim, mut context, .. } = self;
        let Some(section) = section else { return Ok((unscaled(self.base, rotary_dim), context)) };
        let base = section.or("rope_theta", self.base)?;
        let mut rotary = unscaled(base, rotary_dim);
        let (kind, older_kind) =
            (section.get::<String>("rope_type")?, section.get::<String>("type")?);
        let original_context = section
            .size(&["original_max_position_embeddings"], self.original_context.or(Some(context)))?;
        let context_ratio = context as f32 / original_context as f32;

        match kind.or(older_kind).as_deref().unwrap_or("default") {
            "default" => {}
            "linear" => interpolate(&mut rotary, section.require("factor")?, |_, _| 1.0),
            "llama3" => {
                let low: f32 = section.require("low_freq_factor")?;
                let high: f32 = section.require("high_freq_factor")?;
                let ramp = |_, frequency| {
                    (high - original_context as f32 * frequency / TAU) / (high - low)
                };
                interpolate(&mut rotary, section.require("factor")?, ramp);
            }
            "yarn" => {
                let factor = section.or("factor", context_ratio)?;
                yarn(&mut rotary, section, base, original_context as f32, factor)?;
                // Qwen's instructions for YaRN leave the config's own context as it was.
                context = context.max((original_context as f32 * factor) as usize);
            }
            // Past its original context, LongRoPE rotates earlier tokens anew, which a shared KV
            // cache cannot follow.
            "longrope" | "su" if self.original_context.is_some() => {
                rotary = long_rope(
                    rotary,
                    section,
                    original_context as f32,
                    section.or("factor", context_ratio)?,
                )?;
                context = context.min(original_context);
            }
            other => return Err(section.unsupported("rope_type", other)),
        }
        let is_known = |key: &str| ["finetuned", "long_factor"].contains(&key);
        let changes_nothing =
            |key: &str, value: &Value| key == "partial_rotary_factor" && value == 1.0;
        let mut unread = section.unread().into_iter();
        if let Some((key, value)) =
            unread.find(|(key, value)| !is_known(key) && !changes_nothing(key, value))
        {
            return Err(section.unsupported(key, value));
        }
        Ok((rotary, context))
    }
}

fn long_rope(
    unscaled: Rotary,
    section: &Config,
    original_context: f32,
    factor: f32,
) -> Result<Rotary> {
    let factors: Vec<f32> = section.require("short_factor")?;
    if factors.len() != unscaled.frequencies.len() {
        refuse!(
            "{}: 'short_factor' must have {} entries; correct it",
            section.origin(),
            unscaled.frequencies.len()
        );
    }
    let gain = section
        .or("attention_factor", (1.0 + factor.max(1.0).ln() / original_context.ln()).sqrt())?;
    Ok(Rotary { gain, ..divided(unscaled, factors) })
}

/// Divides each frequency by `factor`, to the degree from 0 to 1 that `ramp` gives for it.
fn interpolate(rotary: &mut Rotary, factor: f32, ramp: impl Fn(usize, f32) -> f32) {
    for (pair, frequency) in rotary.frequencies.iter_mut().enumerate() {
        let ramp = ramp(pair, *frequency).clamp(0.0, 1.0);
        *frequency = ramp * (*frequency / factor) + (1.0 - ramp) * *frequency;
    }
}

fn yarn(
    rotary: &mut Rotary,
    section: &Config,
    base: f32,
    original_context: f32,
    factor: f32,
) -> Result<()> {
    let pairs = rotary.frequencies.len() as f32;
    let pair_with = |turns: f32| pairs * (original_context / (turns * TAU)).ln() / base.ln();
    let (mut first, mut last) =
        (pair_with(section.or("beta_fast", 32.0)?), pair_with(section.or("beta_slow", 1.0)?));
    if section.or("truncate", true)? {
        (first, last) = (first.floor(), last.ceil());
    }
    let (first, last) = (first.max(0.0), last.min(2.0 * pairs - 1.0));
    interpolate(rotary, factor, |pair, _| (pair as f32 - first) / (last - first).max(0.001));

    let gain = |weight: f32| 0.1 * weight * factor.max(1.0).ln() + 1.0;
    let weights = section.get("mscale")?.zip(section.get("mscale_all_dim")?);
    let default = match weights {
        Some((above, below)) if above != 0.0 && below != 0.0 => gain(above) / gain(below),
        _ => gain(1.0),
    };
    rotary.gain = section.or("attention_factor", default)?;
    Ok(())
}
