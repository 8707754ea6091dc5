//! The keys of a config that its family's reader has not asked for.

use anyhow::Result;
use serde_json::Value;

use crate::config::Config;
use crate::findings::listed;

/// Keys that change the arithmetic in some family, each with the value that changes nothing. Where
/// a family's reader has not asked for one, any other value is an error.
const ARITHMETIC_KEYS: &[(&str, &str)] = &[
    ("add_cross_attention", "false"),
    ("alibi", "false"),
    ("apply_residual_connection_post_layernorm", "false"),
    ("attention_bias", "false"),
    ("attention_chunk_size", "null"),
    ("attention_multiplier", "null"),
    ("attn_logit_softcapping", "null"),
    ("clip_qkv", "null"),
    ("configuration_files", "null"),
    ("embedding_multiplier", "1"),
    ("final_logit_softcapping", "null"),
    ("is_causal", "true"),
    ("lm_head_bias", "false"),
    ("logit_scale", "1"),
    ("logits_scaling", "1"),
    ("mlp_bias", "false"),
    ("n_routed_experts", "0"),
    ("no_rope_layers", "null"),
    ("num_experts", "0"),
    ("num_local_experts", "0"),
    ("original_rope", "true"),
    ("partial_rotary_factor", "1"),
    ("per_layer_config", "{}"),
    ("post_layer_norm", "true"),
    ("pre_seq_len", "null"),
    ("quantization_bit", "0"),
    ("query_pre_attn_scalar", "null"),
    ("residual_multiplier", "1"),
    ("rmsnorm", "true"),
    ("rope_interleaved", "false"),
    ("rope_ratio", "1"),
    ("rope_scaling", "null"),
    ("rope_traditional", "false"),
    ("scale_attn_by_inverse_layer_idx", "false"),
    ("scale_attn_weights", "true"),
    ("scale_depth", "null"),
    ("scale_emb", "1"),
    ("use_bidirectional_attention", "false"),
    ("use_parallel_residual", "false"),
    ("use_qk_norm", "false"),
];

/// transformers ignores any other key, but the model's own code may not. A key with one of these
/// words in its name is therefore named in a notice.
const TELLING_WORDS: &str = "act activation alibi attention attn bias cap clip embed embedding \
    embeddings eps epsilon exact expert experts gate head heads layer layernorm layers logit logits \
    moe mrope multiplier mup norm position positions qk residual rope rotary scale scaling softcap \
    softcapping softmax theta window";

/// Published configs hold these keys, which concern only training, speed or rounding, or repeat
/// another key.
const INERT_KEYS: &str = "_attn_implementation _attn_implementation_autoset \
    _attn_implementation_internal apply_query_key_layer_scaling attention_softmax_in_fp32 \
    attn_implementation fp32_residual_connection full_attn_mod ignore_keys_at_rope_validation \
    masked_softmax_fusion offset_alibi output_router_logits reorder_and_upcast_attn skip_bias_add skip_bias_add_qkv \
    sliding_window_size summary_activation";

pub fn account_for(config: &Config) -> Result<()> {
    let mut suspects = Vec::new();
    for (key, value) in config.unread() {
        if let Some((_, neutral)) = ARITHMETIC_KEYS.iter().find(|(name, _)| *name == key) {
            let neutral: Value = serde_json::from_str(neutral)?;
            if *value != neutral && (!neutral.is_number() || value.as_f64() != neutral.as_f64()) {
                return Err(config.unsupported(key, value));
            }
        } else if may_change_numbers(key, value) {
            suspects.push(key);
        }
    }
    if let Some(keys) = listed(suspects) {
        config.note(format!("sets {keys}, which Corvid does not apply to this family"));
    }
    Ok(())
}

fn may_change_numbers(key: &str, value: &Value) -> bool {
    let is_off = match value {
        Value::Array(values) => values.iter().all(|value| value == "full_attention"),
        Value::Object(values) => values.is_empty(),
        other => *other == false,
    };
    let is_in = |list: &str, word: &str| list.split_whitespace().any(|own| own == word);
    !is_off
        && !key.contains("drop")
        && !is_in(INERT_KEYS, key)
        && key.split('_').any(|word| is_in(TELLING_WORDS, word))
}
