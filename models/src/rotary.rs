//! Rotary frequencies, and the schemes that stretch them for longer contexts.

use std::f32::consts::TAU;

use anyhow::Result;
use corvid_kernels::Rotary;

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

/// Applies a scaling section to the frequencies of `base`, unless it names a base of its own.
pub fn scaled(section: Option<&Config>, base: f32, size: usize, context: usize) -> Result<Rotary> {
    let Some(section) = section else { return Ok(plain(base, size)) };
    let base = section.or("rope_theta", base)?;
    let mut rotary = plain(base, size);
    let (kind, older_kind) = (section.get::<String>("rope_type")?, section.get::<String>("type")?);
    let trained = section.or("original_max_position_embeddings", context as f32)?;

    match kind.or(older_kind).as_deref().unwrap_or("default") {
        "default" => {}
        "linear" => stretch(&mut rotary, section.require("factor")?, |_, _| 1.0),
        "llama3" => {
            let low: f32 = section.require("low_freq_factor")?;
            let high: f32 = section.require("high_freq_factor")?;
            let share = |_, frequency| (high - trained * frequency / TAU) / (high - low);
            stretch(&mut rotary, section.require("factor")?, share);
        }
        "yarn" => yarn(&mut rotary, section, base, trained, context)?,
        other => return Err(section.unsupported("rope_type", other)),
    }
    // Some YaRN configs carry this note on their history.
    if let Some((key, value)) = section.unread().into_iter().find(|(key, _)| *key != "finetuned") {
        return Err(section.unsupported(key, value));
    }
    if !rotary.frequencies.iter().chain([&rotary.gain]).all(|value| value.is_finite()) {
        refuse!("{} gives rotary angles that are not finite; correct it", section.origin());
    }
    Ok(rotary)
}

/// Slows each frequency by `factor`, to the degree that `share` gives for it.
fn stretch(rotary: &mut Rotary, factor: f32, share: impl Fn(usize, f32) -> f32) {
    for (pair, frequency) in rotary.frequencies.iter_mut().enumerate() {
        let share = share(pair, *frequency).clamp(0.0, 1.0);
        *frequency = share * (*frequency / factor) + (1.0 - share) * *frequency;
    }
}

fn yarn(
    rotary: &mut Rotary,
    section: &Config,
    base: f32,
    trained: f32,
    context: usize,
) -> Result<()> {
    let factor = section.or("factor", context as f32 / trained)?;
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
