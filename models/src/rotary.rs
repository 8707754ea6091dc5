//! RoPE's frequencies, and the schemes that scale them for longer contexts.

use std::f32::consts::TAU;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::Rotary;
use serde_json::{Map, Value, json};

use crate::architecture::Architecture;
use crate::config::Config;
use crate::findings::listed;

/// Returns the frequencies for `size` elements of a head, computed in f32 as transformers does.
pub fn unscaled(base: f32, size: usize) -> Rotary {
    let frequencies = (0..size / 2).map(|pair| base.powf((2 * pair) as f32 / size as f32).recip());
    Rotary { frequencies: frequencies.collect(), gain: 1.0 }
}

/// Keys of a scaling section that other families' code acts on, in ways that we do not implement.
const FOREIGN_KEYS: [&str; 5] =
    ["alpha", "llama_4_scaling_beta", "long_mscale", "mrope_section", "short_mscale"];

/// Returns the scaling section of a config, in either spelling.
pub fn section(config: &Config) -> Result<Option<Config>> {
    let (new, old) = (config.section("rope_parameters")?, config.section("rope_scaling")?);
    if let (Some(new), Some(_)) = (&new, &old)
        && config.get::<Value>("rope_parameters")? != config.get("rope_scaling")?
    {
        new.note(
            "gives only its 'rope_theta', since 'rope_scaling' is set too; transformers would drop \
             even that, so keep just one of the two",
        );
    }
    Ok(old.or(new))
}

/// Reads the base in either spelling. A config may mix the new spelling's base with the old one's
/// scaling.
pub fn base(config: &Config) -> Result<f32> {
    let new = config.section("rope_parameters")?.map(|section| section.get("rope_theta"));
    let (new, old) = (new.transpose()?.flatten(), config.get("rope_theta")?);
    if new.zip(old).is_some_and(|(new, old)| new != old) {
        config
            .note("sets 'rope_theta' twice; the one in 'rope_parameters' wins, as in transformers");
    }
    Ok(new.or(old).unwrap_or(10_000.0))
}

/// Gives a config the family's base, unless it has one in either spelling.
pub fn fill_base(config: &mut Config, base: f32) -> Result<()> {
    if !config.section("rope_parameters")?.is_some_and(|section| section.has("rope_theta")) {
        config.fill(json!({"rope_theta": base}));
    }
    Ok(())
}

/// Gives a config the family's scaling section, unless it has one in either spelling.
pub fn fill_section(config: &mut Config, section: Value) -> Result<()> {
    if config.section("rope_parameters")?.or(config.section("rope_scaling")?).is_none() {
        config.set("rope_parameters", section);
    }
    Ok(())
}

/// Takes out of the scaling section the keys that the family's reader has accounted for.
pub fn remove_keys(config: &mut Config, keys: &[&str]) -> Result<()> {
    for spelling in ["rope_parameters", "rope_scaling"] {
        if let Some(mut section) = config.get::<Map<String, Value>>(spelling)? {
            section.retain(|key, _| !keys.contains(&key.as_str()));
            config.set(spelling, section.into());
        }
    }
    Ok(())
}

/// Returns the sections of the global layers and of the local ones. The old spelling's scaling is
/// for the global layers, and lies over the new one's, as in transformers.
pub fn by_layer_type(config: &Config) -> Result<[Option<Config>; 2]> {
    let both = config.section("rope_parameters")?;
    let section = |name| both.as_ref().map_or(Ok(None), |sections| sections.section(name));
    let (global, local) = (section("full_attention")?, section("sliding_attention")?);
    if let Some((key, value)) = both.as_ref().and_then(|sections| sections.unread().pop()) {
        return Err(config.unsupported(&format!("rope_parameters.{key}"), value));
    }
    let Some(old) = config.section("rope_scaling")? else { return Ok([global, local]) };
    let kind = kind(Some(&old))?;
    if !old.has("rope_type") {
        old.note("lacks 'rope_type'; its scaling is applied, though transformers 5 ignores it");
    }
    let Some(mut merged) = global else { return Ok([Some(old), local]) };
    for (key, value) in config.require::<Map<String, Value>>("rope_scaling")? {
        merged.set(&key, value);
    }
    merged.set("rope_type", json!(kind));
    config.findings().mark("rope_scaling over rope_parameters");
    Ok([Some(merged), local])
}

/// Sets the RoPE of the global layers and of the local ones, and keeps the context within which both hold.
pub fn set_global_and_local(
    architecture: &mut Architecture,
    scalings: [Scaling; 2],
    sections: [Option<Config>; 2],
) -> Result<()> {
    let [global, local] =
        [0, 1].map(|kind| scalings[kind].apply_as_transformers(sections[kind].as_ref()));
    let ((global, global_context), (local, local_context)) = (global?, local?);
    architecture.limit_context(global_context.min(local_context));
    architecture.set_global_and_local_rope([global, local]);
    Ok(())
}

pub fn kind(section: Option<&Config>) -> Result<String> {
    let Some(section) = section else { return Ok("default".into()) };
    Ok(section.get("rope_type")?.or(section.get("type")?).unwrap_or("default".into()))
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
    /// The context before scaling. As in transformers, it overrides the section's.
    pub original_context: Option<usize>,
}

impl Scaling {
    pub fn whole_heads(base: f32, architecture: &Architecture) -> Self {
        Self {
            base,
            rotary_dim: architecture.first_attention().heads.size,
            context: architecture.context,
            original_context: None,
        }
    }

    /// Returns the scaled RoPE, and the context within which it holds. Every key must be of use.
    pub fn apply(self, section: Option<&Config>) -> Result<(Rotary, usize)> {
        let scaled = self.scale(section)?;
        match section.and_then(|section| Some((section, unused_keys(section).pop()?))) {
            Some((section, (key, value))) => Err(section.unsupported(key, value)),
            None => Ok(scaled),
        }
    }

    /// Is like [`Self::apply`], but only names the keys that transformers ignores too.
    pub fn apply_as_transformers(self, section: Option<&Config>) -> Result<(Rotary, usize)> {
        let scaled = self.scale(section)?;
        let Some(section) = section else { return Ok(scaled) };
        let unused = unused_keys(section);
        if let Some((key, value)) = unused.iter().find(|(key, _)| FOREIGN_KEYS.contains(key)) {
            return Err(section.unsupported(key, value));
        }
        if let Some(keys) = listed(unused.iter().map(|(key, _)| key)) {
            section.note(format!("sets {keys}, which is ignored, as in transformers"));
        }
        Ok(scaled)
    }

    fn original_context(self, section: &Config, kind: &str) -> Result<usize> {
        const KEY: &str = "original_max_position_embeddings";
        let own = section.size(&[KEY], self.original_context.or(Some(self.context)))?;
        let outer = self.original_context.unwrap_or(own);
        if outer != own && !["default", "dynamic", "linear"].contains(&kind) {
            section.note(format!(
                "sets '{KEY}', but the config's own {outer} wins, as in transformers"
            ));
            section.findings().mark(format!("{KEY}: {outer}"));
        }
        Ok(outer)
    }

    fn scale(self, section: Option<&Config>) -> Result<(Rotary, usize)> {
        let Self { rotary_dim, mut context, .. } = self;
        let Some(section) = section else { return Ok((unscaled(self.base, rotary_dim), context)) };
        let base = section.or("rope_theta", self.base)?;
        let mut rotary = unscaled(base, rotary_dim);
        let kind = kind(Some(section))?;
        let original_context = self.original_context(section, &kind)?;
        let context_ratio = context as f32 / original_context as f32;

        match kind.as_str() {
            "default" => {}
            // Dynamic scaling starts only past the config's context.
            "dynamic" => section.ignore(&["factor"]),
            "linear" => interpolate(&mut rotary, section.require("factor")?, |_, _| 1.0),
            "llama3" => {
                let low: f32 = section.require("low_freq_factor")?;
                let high: f32 = section.require("high_freq_factor")?;
                let ramp = |_, frequency| {
                    (high - original_context as f32 * frequency / TAU) / (high - low)
                };
                interpolate(&mut rotary, section.require("factor")?, ramp);
            }
            // The first Phi-3 models called LongRoPE "su" or "yarn".
            "yarn" if !section.has("short_factor") => {
                let factor = section.or("factor", context_ratio)?;
                yarn(&mut rotary, section, base, original_context as f32, factor)?;
                // Qwen's instructions for YaRN leave the config's own context as it was.
                context = context.max((original_context as f32 * factor) as usize);
            }
            // Past its original context, LongRoPE rotates earlier tokens anew, which a shared KV
            // cache cannot follow.
            "longrope" | "su" | "yarn" => {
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
        Ok((rotary, context))
    }
}

fn unused_keys(section: &Config) -> Vec<(&str, &Value)> {
    section.ignore(&["finetuned", "long_factor"]);
    let mut unread = section.unread();
    unread.retain(|&(key, value)| key != "partial_rotary_factor" || value != 1.0);
    unread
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
    let turns =
        |key, usual| anyhow::Ok(section.get(key)?.filter(|&own| own != 0.0).unwrap_or(usual));
    let (mut first, mut last) =
        (pair_with(turns("beta_fast", 32.0)?), pair_with(turns("beta_slow", 1.0)?));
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
