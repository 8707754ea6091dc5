//! The names that llama.cpp gives tensors. An architecture states only where its own differ.

use crate::architecture::Part;
use crate::layout::{Layout, Names};

pub const LAYOUT: Layout = Layout {
    embedding: "token_embd",
    positions: "position_embd",
    embedding_norm: "token_embd_norm",
    layer_inputs: ["per_layer_token_embd", "per_layer_model_proj", "per_layer_proj_norm"],
    final_norm: "output_norm",
    output: "output",
    layers: "blk",
    parts: usual,
    fused_by_head: false,
    transposed: false,
    interleaved_experts: false,
    interleaved_rope: false,
    zero_centered_norms: false,
    log_decay_rates: false,
};

pub fn usual(part: Part) -> Names {
    use Part::*;
    match part {
        MixerNorm => &["attn_norm.weight"],
        Query | AttentionGate => &["attn_q.weight", "attn_qkv.weight"],
        Key => &["attn_k.weight", "attn_qkv.weight"],
        Value => &["attn_v.weight", "attn_qkv.weight"],
        QueryNorm => &["attn_q_norm.weight"],
        KeyNorm => &["attn_k_norm.weight"],
        Sinks => &["attn_sinks.weight"],
        AttentionOutput => &["attn_output.weight"],
        AfterMixerNorm => &["post_attention_norm.weight"],

        DeltaInput => &["attn_qkv.weight", "attn_qkv_gate.weight"],
        DeltaGate => &["attn_gate.weight", "attn_qkv_gate.weight"],
        DeltaBeta => &["ssm_beta.weight", "ssm_beta_alpha.weight"],
        DeltaAlpha => &["ssm_alpha.weight", "ssm_beta_alpha.weight"],
        Convolution => &["ssm_conv1d.weight"],
        DecayRates => &["ssm_a"],
        TimeBiases => &["ssm_dt.bias"],
        DeltaNorm => &["ssm_norm.weight"],
        DeltaOutput => &["ssm_out.weight"],

        MlpNorm => &["ffn_norm.weight"],
        Gate => &["ffn_gate.weight", "ffn_up.weight"],
        Up => &["ffn_up.weight"],
        Down => &["ffn_down.weight"],
        AfterMlpNorm => &["post_ffw_norm.weight"],

        Router => &["ffn_gate_inp.weight"],
        ExpertGate => &["ffn_gate_exps.weight", "ffn_gate_up_exps.weight"],
        ExpertUp => &["ffn_up_exps.weight", "ffn_gate_up_exps.weight"],
        ExpertDown => &["ffn_down_exps.weight"],
        SharedExpertGate => &["ffn_gate_inp_shexp.weight"],
        RouterNorm => &["ffn_gate_inp.scale"],
        ExpertScales => &["ffn_down_exps.scale"],
        ExpertsNorm => &["pre_ffw_norm_2.weight"],
        AfterExpertsNorm => &["post_ffw_norm_2.weight"],
        AfterSharedExpertNorm => &["post_ffw_norm_1.weight"],

        LayerInputGate => &["inp_gate.weight"],
        LayerInputOutput => &["proj.weight"],
        AfterLayerInputNorm => &["post_norm.weight"],
        OutputScale => &["layer_output_scale.weight"],
    }
}

/// Some architectures name the norm before the MLP as transformers does.
pub fn with_post_attention_norm(part: Part) -> Names {
    usual(if part == Part::MlpNorm { Part::AfterMixerNorm } else { part })
}
