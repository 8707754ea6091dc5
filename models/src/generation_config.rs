//! The settings for transformers' `generate`. Only its end tokens act here, since a task says how
//! its replies are decoded.

use anyhow::Result;
use serde_json::Value;

use crate::config::Config;
use crate::findings::listed;

/// Settings that change even a greedy reply, each with the number that changes nothing.
const GREEDY_SETTINGS: [(&str, Option<f64>); 17] = [
    ("bad_words_ids", None),
    ("begin_suppress_tokens", None),
    ("dola_layers", None),
    ("exponential_decay_length_penalty", None),
    ("force_words_ids", None),
    ("forced_bos_token_id", None),
    ("forced_eos_token_id", None),
    ("guidance_scale", Some(1.0)),
    ("min_length", Some(0.0)),
    ("min_new_tokens", Some(0.0)),
    ("no_repeat_ngram_size", Some(0.0)),
    ("num_beams", Some(1.0)),
    ("penalty_alpha", Some(0.0)),
    ("repetition_penalty", Some(1.0)),
    ("sequence_bias", None),
    ("stop_strings", None),
    ("suppress_tokens", None),
];

/// Older models keep these settings in their `config.json`.
pub fn note_unapplied(config: &Config) -> Result<()> {
    let mut keys = Vec::new();
    for (key, neutral) in GREEDY_SETTINGS {
        let is_neutral = |value: &Value| match value {
            Value::Array(values) => values.is_empty(),
            other => neutral.is_some() && other.as_f64() == neutral,
        };
        keys.extend(config.get(key)?.filter(|value| !is_neutral(value)).map(|_| key));
    }
    if let Some(keys) = listed(keys) {
        config.note(format!(
            "sets {keys}, which transformers applies to a greedy reply and Corvid does not"
        ));
    }
    Ok(())
}
