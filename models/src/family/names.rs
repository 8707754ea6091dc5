//! The names that most of transformers' checkpoints give their tensors. A family states only where
//! its own differ.

use crate::architecture::Part;
use crate::layout::{Layout, Names};

pub const LAYOUT: Layout = Layout {
    embedding: "embed_tokens",
    positions: "",
    embedding_norm: "",
    layer_inputs: [
        "embed_tokens_per_layer",
        "per_layer_model_projection",
        "per_layer_projection_norm",
    ],
    final_norm: "norm",
    output: "lm_head",
    layers: "layers",
    parts: usual,
    fused_by_head: false,
    transposed: false,
    interleaved_experts: false,
    interleaved_rope: false,
    zero_centered_norms: false,
    log_decay_rates: true,
};

pub fn usual(part: Part) -> Names {
    use Part::*;
    match part {
        MixerNorm => &["input_layernorm.weight"],
        Query | AttentionGate => &["self_attn.q_proj.weight"],
        Key => &["self_attn.k_proj.weight"],
        Value => &["self_attn.v_proj.weight"],
        QueryNorm => &["self_attn.q_norm.weight"],
        KeyNorm => &["self_attn.k_norm.weight"],
        Sinks => &["self_attn.sinks"],
        AttentionOutput => &["self_attn.o_proj.weight"],

        DeltaInput => &["linear_attn.in_proj_qkv.weight"],
        DeltaBeta => &["linear_attn.in_proj_b.weight"],
        DeltaAlpha => &["linear_attn.in_proj_a.weight"],
        Convolution => &["linear_attn.conv1d.weight"],
        DecayRates => &["linear_attn.A_log"],
        TimeBiases => &["linear_attn.dt_bias"],
        DeltaNorm => &["linear_attn.norm.weight"],
        DeltaGate => &["linear_attn.in_proj_z.weight"],
        DeltaOutput => &["linear_attn.out_proj.weight"],

        // No family of these names has both.
        AfterMixerNorm | MlpNorm => &["post_attention_layernorm.weight"],
        Gate => &["mlp.gate_proj.weight"],
        Up => &["mlp.up_proj.weight"],
        Down => &["mlp.down_proj.weight"],
        AfterMlpNorm => &["post_feedforward_layernorm.weight"],

        Router => &["mlp.gate.weight"],
        // MLX stacks each projection of the experts under the last of these names.
        ExpertGate => &[
            "mlp.experts.gate_up_proj",
            "mlp.experts.*.gate_proj.weight",
            "mlp.switch_mlp.gate_proj.weight",
        ],
        ExpertUp => &[
            "mlp.experts.gate_up_proj",
            "mlp.experts.*.up_proj.weight",
            "mlp.switch_mlp.up_proj.weight",
        ],
        ExpertDown => &[
            "mlp.experts.down_proj",
            "mlp.experts.*.down_proj.weight",
            "mlp.switch_mlp.down_proj.weight",
        ],
        SharedExpertGate => &["mlp.shared_expert_gate.weight"],
        RouterNorm => &["router.scale"],
        ExpertScales => &["router.per_expert_scale"],
        ExpertsNorm => &["pre_feedforward_layernorm_2.weight"],
        AfterExpertsNorm => &["post_feedforward_layernorm_2.weight"],
        AfterSharedExpertNorm => &["post_feedforward_layernorm_1.weight"],

        LayerInputGate => &["per_layer_input_gate.weight"],
        LayerInputOutput => &["per_layer_projection.weight"],
        AfterLayerInputNorm => &["post_per_layer_input_norm.weight"],
        OutputScale => &["layer_scalar"],
    }
}
