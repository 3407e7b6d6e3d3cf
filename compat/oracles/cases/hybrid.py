"""Families with recurrent layers among those of attention."""

from .case import GRANITE, GRANITE_SIZES, Case, Config, nested, tiny, without
from .layouts import with_fused_experts, with_nemotron_draft_layers, with_qwen_draft_layer


def qwen_3_5(family: str, model_type: str, tied: bool, text: Config) -> Config:
    shared = nested(tiny(family, f"{model_type}_text", layers=4)) | {
        "attention_bias": False,
        "attn_output_gate": True,
        "full_attention_interval": 4,
        "head_dim": 64,
        "hidden_act": "silu",
        "layer_types": ["linear_attention"] * 3 + ["full_attention"],
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 32,
        "linear_num_key_heads": 2,
        "linear_value_head_dim": 32,
        "mamba_ssm_dtype": "float32",
        "mlp_only_layers": [],
        "mtp_num_hidden_layers": 1,
        "mtp_use_dedicated_embeddings": False,
        "rope_parameters": {
            "mrope_interleaved": True,
            "mrope_section": [3, 3, 2],
            "partial_rotary_factor": 0.25,
            "rope_theta": 10000000,
            "rope_type": "default",
        },
    }
    if tied:
        shared["tie_word_embeddings"] = True
    tower = {"depth": 0, "hidden_size": 4, "num_heads": 1, "num_position_embeddings": 4}
    return {
        "architectures": [f"{family}ForConditionalGeneration"],
        "model_type": model_type,
        "text_config": without(shared | text, *(key for key in text if text[key] is None)),
        "tie_word_embeddings": tied,
        "vision_config": {"model_type": model_type, "out_hidden_size": 64, "patch_size": 2} | tower,
    }


QWEN_3_5 = qwen_3_5("Qwen3_5", "qwen3_5", True, {"linear_num_value_heads": 2})
QWEN_3_5_MOE = qwen_3_5(
    "Qwen3_5Moe",
    "qwen3_5_moe",
    False,
    {
        "full_attention_interval": 2,
        "intermediate_size": None,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_value_heads": 6,
        "moe_intermediate_size": 32,
        "num_experts": 8,
        "num_experts_per_tok": 3,
        "num_hidden_layers": 2,
        "shared_expert_intermediate_size": 96,
    },
)
# Its projections are fused, and laid out by key head.
QWEN_3_NEXT = without(
    QWEN_3_5_MOE["text_config"],
    *("attn_output_gate", "layer_types", "mamba_ssm_dtype", "rope_parameters"),
    *("mtp_num_hidden_layers", "mtp_use_dedicated_embeddings"),
) | {
    "architectures": ["Qwen3NextForCausalLM"],
    "model_type": "qwen3_next",
    "decoder_sparse_step": 1,
    "full_attention_interval": 4,
    "num_hidden_layers": 4,
    "intermediate_size": 96,
    "norm_topk_prob": True,
    "partial_rotary_factor": 0.25,
    "rope_scaling": None,
    "rope_theta": 10000000,
    "tie_word_embeddings": False,
    "use_sliding_window": False,
}


def nemotron_h(pattern: str, **changes: object) -> Config:
    config = tiny("NemotronH", "nemotron_h", len(pattern), heads=4, kv_heads=2) | {
        "attention_bias": False,
        "chunk_size": 128,
        "conv_kernel": 4,
        "expand": 2,
        "head_dim": 32,
        "hybrid_override_pattern": pattern,
        "layer_norm_epsilon": 1e-5,
        "mamba_head_dim": 32,
        "mamba_hidden_act": "silu",
        "mamba_num_heads": 6,
        "mamba_proj_bias": False,
        "mlp_bias": False,
        "mlp_hidden_act": "relu2",
        "n_groups": 2,
        "residual_in_fp32": False,
        "rms_norm_eps": 1e-5,
        "sliding_window": None,
        "ssm_state_size": 16,
        "tie_word_embeddings": False,
        "time_step_floor": 0.0001,
        "time_step_max": 0.1,
        "time_step_min": 0.001,
        "use_bias": False,
        "use_conv_bias": True,
        "use_mamba_kernels": True,
    }
    return config | changes


# The released files state RoPE's settings, which no layer uses.
NEMOTRON_EXPERTS: Config = {
    "moe_intermediate_size": 32,
    "moe_shared_expert_intermediate_size": 96,
    "n_group": 1,
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "norm_eps": 1e-5,
    "norm_topk_prob": True,
    "num_experts_per_tok": 3,
    "partial_rotary_factor": 1.0,
    "rope_theta": 10000,
    "routed_scaling_factor": 2.5,
    "topk_group": 1,
}
NEMOTRON_DRAFT: Config = {"mtp_hybrid_override_pattern": "*E", "num_nextn_predict_layers": 1}
NEMOTRON_LATENT = NEMOTRON_EXPERTS | {"moe_intermediate_size": 96, "moe_latent_size": 32}
# A squared ReLU doubles relative errors, so its layers add little.
NEMOTRON_SIZES = {"down_proj": (0.0, 0.04)}


def granite_4(layer_types: list[str], **changes: object) -> Config:
    mamba = {
        "layer_types": layer_types,
        "mamba_chunk_size": 256,
        "mamba_conv_bias": True,
        "mamba_d_conv": 4,
        "mamba_d_head": 16,
        "mamba_d_state": 32,
        "mamba_expand": 2,
        "mamba_n_groups": 1,
        "mamba_n_heads": 8,
        "mamba_proj_bias": False,
        "normalization_function": "rmsnorm",
        "num_experts_per_tok": 0,
        "num_local_experts": 0,
        "position_embedding_type": "nope",
        "shared_intermediate_size": 96,
    }
    config = tiny("GraniteMoeHybrid", "granitemoehybrid", len(layer_types))
    return config | GRANITE | mamba | changes


GRANITE_4_MOE = granite_4(
    ["mamba", "attention"], intermediate_size=32, num_experts_per_tok=3, num_local_experts=8
)
LFM2_SHARED: Config = {"conv_L_cache": 3, "conv_bias": False, "norm_eps": 1e-5, "rope_theta": 1e6}
# Its feed-forward is 96 wide: two thirds of `block_ff_dim`, rounded up.
LFM2 = without(tiny("Lfm2", "lfm2", layers=3), "intermediate_size", "rms_norm_eps") | {
    **LFM2_SHARED,
    "block_auto_adjust_ff_dim": True,
    "block_dim": 64,
    "block_ff_dim": 128,
    "block_ffn_dim_multiplier": 1.0,
    "block_multiple_of": 32,
    "block_norm_eps": 1e-5,
    "block_use_swiglu": True,
    "conv_dim": 64,
    "conv_dim_out": 64,
    "full_attn_idxs": [1],
    "num_heads": 2,
    "use_pos_enc": True,
}
LFM2_MOE = without(tiny("Lfm2Moe", "lfm2_moe", layers=3), "rms_norm_eps") | {
    **LFM2_SHARED,
    "layer_types": ["conv", "full_attention", "conv"],
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
    "num_dense_layers": 1,
    "num_experts": 8,
    "num_experts_per_tok": 3,
    "routed_scaling_factor": 1.0,
    "use_expert_bias": True,
}

CASES = [
    Case("qwen-3.5", QWEN_3_5, layout=with_qwen_draft_layer),
    Case(
        "qwen-3.5-moe",
        QWEN_3_5_MOE,
        layout=lambda tensors: with_fused_experts(with_qwen_draft_layer(tensors)),
    ),
    Case("qwen-3-next", QWEN_3_NEXT, layout=with_qwen_draft_layer),
    Case("nemotron-h", nemotron_h("M-*M-"), NEMOTRON_SIZES, converter_reads_json=True),
    Case(
        "nemotron-h-moe",
        nemotron_h("ME*E", **NEMOTRON_EXPERTS, **NEMOTRON_DRAFT),
        NEMOTRON_SIZES,
        layout=with_nemotron_draft_layers,
        converter_reads_json=True,
    ),
    Case(
        "nemotron-h-latent-moe",
        nemotron_h("M*E", **NEMOTRON_LATENT),
        NEMOTRON_SIZES,
        converter_reads_json=True,
    ),
    Case("granite-4", granite_4(["mamba", "attention", "mamba"]), GRANITE_SIZES),
    Case("granite-4-moe", GRANITE_4_MOE, GRANITE_SIZES),
    Case(
        "granite-4-attention",
        granite_4(["attention"] * 2, position_embedding_type="rope"),
        GRANITE_SIZES,
    ),
    Case("lfm-2", LFM2),
    Case("lfm-2-moe", LFM2_MOE),
]
