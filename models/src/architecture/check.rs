//! Refusing a network whose sizes do not fit together, or are several times any real model's.

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::{DeltaHeads, Heads, Rotary};

use super::{Architecture, AttentionConfig, KvSource, LayerConfig, MAX_VOCABULARY, MixerConfig};
use crate::config::MAX_SIZE;

const MAX_HEADS: usize = 1 << 10;
const MAX_HEAD_SIZE: usize = 1 << 10;
const MAX_MLP_WIDTH: usize = 1 << 18;

impl Architecture {
    pub(crate) fn check(&self, origin: &str) -> Result<()> {
        within(origin, "vocabulary", self.vocabulary, MAX_VOCABULARY)?;
        within(origin, "width", self.hidden_size, 1 << 16)?;
        within(origin, "context", self.context, MAX_SIZE)?;
        within(origin, "size of a layer's input", self.layer_input_size.unwrap_or(1), 1 << 12)?;
        if !(0.0..=1.0).contains(&self.norm_epsilon) {
            refuse!("{origin}: the norms' epsilon cannot be {}; correct it", self.norm_epsilon);
        }
        if self.attentions().next().is_none() {
            refuse!("{origin}: at least one layer must attend; correct it");
        }
        for (index, layer) in self.layers.iter().enumerate() {
            check_mlp(origin, layer)?;
            match &layer.mixer {
                MixerConfig::Attention(attention) => {
                    self.check_attention(origin, index, attention)?
                }
                MixerConfig::Recurrent { heads, .. } => check_recurrent(origin, *heads)?,
            }
        }
        if !self.rotaries().iter().all(is_sound) {
            refuse!("{origin} gives rotary angles that are not finite and positive; correct it");
        }
        Ok(())
    }

    fn check_attention(
        &self,
        origin: &str,
        index: usize,
        attention: &AttentionConfig,
    ) -> Result<()> {
        let Heads { query, kv, size } = attention.heads;
        within(origin, "number of heads", query, MAX_HEADS)?;
        within(origin, "head size", size, MAX_HEAD_SIZE)?;
        if !query.is_multiple_of(kv) {
            refuse!(
                "{origin}: {query} heads of size {size} cannot share {kv} KV heads; correct it"
            );
        }
        let rotary = attention.rotary.and_then(|table| self.rotaries().get(table));
        if rotary.is_some_and(|rotary| !(1..=size / 2).contains(&rotary.frequencies.len())) {
            refuse!("{origin}: the rotation does not fit heads of size {size}; correct it");
        }
        if let KvSource::Layer(source) = attention.kv {
            let source = self.layers[..index].get(source).and_then(LayerConfig::attention);
            if !source.is_some_and(|source| !source.reuses_kv() && source.heads == attention.heads)
            {
                refuse!(
                    "{origin}: layer {index} has no earlier layer whose keys and values it can share; correct it"
                );
            }
        }
        Ok(())
    }
}

fn check_recurrent(origin: &str, heads: DeltaHeads) -> Result<()> {
    let DeltaHeads { key, value, key_size, value_size, taps } = heads;
    within(origin, "number of recurrent heads", value, MAX_HEADS)?;
    within(origin, "size of a recurrent head", key_size.max(value_size), MAX_HEAD_SIZE)?;
    if !value.is_multiple_of(key) {
        refuse!("{origin}: {value} value heads cannot share {key} key heads; correct it");
    }
    if !(2..=16).contains(&taps) {
        refuse!("{origin}: the convolution must span from 2 to 16 tokens, not {taps}; correct it");
    }
    Ok(())
}

fn check_mlp(origin: &str, layer: &LayerConfig) -> Result<()> {
    within(origin, "MLP width", layer.mlp_width(), MAX_MLP_WIDTH)?;
    let Some(experts) = layer.experts() else { return Ok(()) };
    within(origin, "number of experts", experts.count, 1 << 11)?;
    within(origin, "number of experts for each token", experts.active, experts.count)?;
    within(origin, "experts' width", experts.width, 1 << 16)
}

/// Proportional RoPE leaves its last pairs still, with frequencies of zero.
fn is_sound(Rotary { frequencies, gain }: &Rotary) -> bool {
    let turning =
        frequencies.iter().rposition(|&frequency| frequency != 0.0).map_or(0, |last| last + 1);
    turning >= frequencies.len().min(2)
        && frequencies[..turning]
            .iter()
            .chain([gain])
            .all(|factor| *factor > 0.0 && factor.is_finite())
}

fn within(origin: &str, name: &str, value: usize, most: usize) -> Result<()> {
    if !(1..=most).contains(&value) {
        refuse!("{origin}: the {name} must be from 1 to {most}, not {value}; correct it");
    }
    Ok(())
}
