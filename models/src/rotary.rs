//! Rotary frequencies, and the schemes that stretch them for longer contexts.

use std::f32::consts::TAU;

use anyhow::Result;
use corvid_kernels::Rotary;
use serde_json::Value;

use crate::architecture::Architecture;
use crate::config::Config;
use crate::refuse;

/// The unscaled frequencies for `size` elements of a head, computed in f32 as transformers does.
pub fn plain(base: f32, size: usize) -> Rotary {
    let frequencies = (0..size / 2).map(|pair| base.powf((2 * pair) as f32 / size as f32).recip());
    Rotary { frequencies: frequencies.collect(), gain: 1.0 }
}

/// The scaling section of a config, in either spelling.
pub fn section(config: &Config) -> Result<Option<Config>> {
    let (new, old) = (config.section("rope_parameters")?, config.section("rope_scaling")?);
    Ok(old.or(new))
}

/// The base in either spelling. A config may mix the new spelling's base with the old one's scaling.
pub fn base(config: &Config) -> Result<f32> {
    let new = config.section("rope_parameters")?.map(|section| section.get("rope_theta"));
    Ok(new.transpose()?.flatten().unwrap_or(config.or("rope_theta", 10_000.0)?))
}

pub fn divided(mut rotary: Rotary, factors: impl IntoIterator<Item = f32>) -> Rotary {
    rotary.frequencies.iter_mut().zip(factors).for_each(|(frequency, factor)| *frequency /= factor);
    rotary
}

/// What a scaling section starts from.
#[derive(Clone, Copy)]
pub struct Scaling {
    /// Unless the section names its own.
    pub base: f32,
    /// How many elements of a head rotate.
    pub size: usize,
    pub context: usize,
    /// The context before it was stretched, unless the section names it.
    pub trained: Option<usize>,
}

impl Scaling {
    pub fn whole_heads(base: f32, architecture: &Architecture) -> Self {
        Self { base, size: architecture.heads.size, context: architecture.context, trained: None }
    }

    /// The rotation, and the context within which it holds.
    pub fn apply(self, section: Option<&Config>) -> Result<(Rotary, usize)> {
        let Self { size, mut context, .. } = self;
        let Some(section) = section else { return Ok((plain(self.base, size), context)) };
        let base = section.or("rope_theta", self.base)?;
        let mut rotary = plain(base, size);
        let (kind, older_kind) =
            (section.get::<String>("rope_type")?, section.get::<String>("type")?);
        let trained =
            section.size(&["original_max_position_embeddings"], self.trained.or(Some(context)))?;
        let stretched = context as f32 / trained as f32;

        match kind.or(older_kind).as_deref().unwrap_or("default") {
            "default" => {}
            "linear" => stretch(&mut rotary, section.require("factor")?, |_, _| 1.0),
            "llama3" => {
                let low: f32 = section.require("low_freq_factor")?;
                let high: f32 = section.require("high_freq_factor")?;
                let share = |_, frequency| (high - trained as f32 * frequency / TAU) / (high - low);
                stretch(&mut rotary, section.require("factor")?, share);
            }
            "yarn" => {
                let factor = section.or("factor", stretched)?;
                yarn(&mut rotary, section, base, trained as f32, factor)?;
                // Qwen's instructions for YaRN leave the config's own context as it was.
                context = context.max((trained as f32 * factor) as usize);
            }
            // Past its first context, LongRoPE turns earlier tokens anew, which no shared KV can follow.
            "longrope" | "su" if self.trained.is_some() => {
                rotary =
                    long_rope(rotary, section, trained as f32, section.or("factor", stretched)?)?;
                context = context.min(trained);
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

fn long_rope(plain: Rotary, section: &Config, trained: f32, factor: f32) -> Result<Rotary> {
    let factors: Vec<f32> = section.require("short_factor")?;
    if factors.len() != plain.frequencies.len() {
        refuse!(
            "{}: 'short_factor' must have {} entries; correct it",
            section.origin(),
            plain.frequencies.len()
        );
    }
    let gain =
        section.or("attention_factor", (1.0 + factor.max(1.0).ln() / trained.ln()).sqrt())?;
    Ok(Rotary { gain, ..divided(plain, factors) })
}

/// Slows each frequency by `factor`, to the degree that `share` gives for it.
fn stretch(rotary: &mut Rotary, factor: f32, share: impl Fn(usize, f32) -> f32) {
    for (pair, frequency) in rotary.frequencies.iter_mut().enumerate() {
        let share = share(pair, *frequency).clamp(0.0, 1.0);
        *frequency = share * (*frequency / factor) + (1.0 - share) * *frequency;
    }
}

fn yarn(rotary: &mut Rotary, section: &Config, base: f32, trained: f32, factor: f32) -> Result<()> {
    let pairs = rotary.frequencies.len() as f32;
    let pair_with = |turns: f32| pairs * (trained / (turns * TAU)).ln() / base.ln();
    let (mut first, mut last) =
        (pair_with(section.or("beta_fast", 32.0)?), pair_with(section.or("beta_slow", 1.0)?));
    if section.or("truncate", true)? {
        (first, last) = (first.floor(), last.ceil());
    }
    let (first, last) = (first.max(0.0), last.min(2.0 * pairs - 1.0));
    stretch(rotary, factor, |pair, _| (pair as f32 - first) / (last - first).max(0.001));

    let gain = |weight: f32| 0.1 * weight * factor.max(1.0).ln() + 1.0;
    let weights = section.get("mscale")?.zip(section.get("mscale_all_dim")?);
    let default = match weights {
        Some((above, below)) if above != 0.0 && below != 0.0 => gain(above) / gain(below),
        _ => gain(1.0),
    };
    rotary.gain = section.or("attention_factor", default)?;
    Ok(())
}
