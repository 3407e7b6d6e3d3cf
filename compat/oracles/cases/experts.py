"""Mixtures of experts whose every layer has attention."""

from .case import GRANITE, GRANITE_SIZES, Case, Config, Difference, small, tiny
from .layouts import with_next_token_layer

QWEN_3_MOE = small("Qwen3Moe", "qwen3_moe", 8, 1, 128, hidden_size=128, head_dim=128) | {
    "norm_topk_prob": True,
    "num_experts": 32,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 64,
}
MIXTRAL = tiny("Mixtral", "mixtral", layers=2) | {
    "hidden_act": "silu",
    "intermediate_size": 32,
    "num_experts_per_tok": 2,
    "num_local_experts": 8,
    "output_router_logits": False,
    "rope_theta": 1e6,
    "router_aux_loss_coef": 0.02,
    "sliding_window": None,
    "tie_word_embeddings": False,
}
GRANITE_3_MOE = (
    tiny("GraniteMoe", "granitemoe", layers=2)
    | GRANITE
    | {"intermediate_size": 32, "num_experts_per_tok": 3, "num_local_experts": 8}
)
GPT_OSS = tiny("GptOss", "gpt_oss", layers=2, heads=4) | {
    "attention_bias": True,
    "experts_per_token": 3,
    "head_dim": 64,
    "hidden_act": "silu",
    "initial_context_length": 4096,
    "layer_types": ["sliding_attention", "full_attention"],
    "max_position_embeddings": 131072,
    "num_experts_per_tok": 3,
    "num_local_experts": 6,
    "rms_norm_eps": 1e-5,
    "rope_scaling": {
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "factor": 32.0,
        "original_max_position_embeddings": 4096,
        "rope_type": "yarn",
        "truncate": False,
    },
    "rope_theta": 150000,
    "sliding_window": 48,
    "swiglu_limit": 7.0,
    "tie_word_embeddings": False,
}
# The experts' inputs often pass the clamp, and the sinks take a good share of attention.
GPT_OSS_SIZES = {
    "gate_up_proj$": (0.0, 0.5),
    "down_proj$": (0.0, 0.015),
    "sinks": (5.0, 2.0),
    "[qk]_proj.weight": (0.0, 0.12),
}
SIGMOID_ROUTER: Config = {
    "first_k_dense_replace": 1,
    "hidden_act": "silu",
    "moe_intermediate_size": 32,
    "n_group": 1,
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 3,
    "num_nextn_predict_layers": 1,
    "routed_scaling_factor": 2.5,
    "tie_word_embeddings": False,
    "topk_group": 1,
}
GLM_4_MOE = (
    tiny("Glm4Moe", "glm4_moe", layers=3, heads=3)
    | SIGMOID_ROUTER
    | {
        "attention_bias": True,
        "head_dim": 32,
        "partial_rotary_factor": 0.5,
        "rope_scaling": None,
        "rope_theta": 1000000,
        "use_qk_norm": True,
    }
)
DEEPSEEK_YARN: Config = {
    "beta_fast": 32,
    "beta_slow": 1,
    "factor": 40,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "original_max_position_embeddings": 128,
    "type": "yarn",
}
DEEPSEEK_3 = (
    tiny("DeepseekV3", "deepseek_v3", layers=3, heads=3, kv_heads=3)
    | SIGMOID_ROUTER
    | {
        "attention_bias": False,
        "ep_size": 1,
        "kv_lora_rank": 96,
        "max_position_embeddings": 5120,
        "moe_layer_freq": 1,
        "n_group": 4,
        "n_routed_experts": 12,
        "q_lora_rank": 128,
        "qk_nope_head_dim": 32,
        "qk_rope_head_dim": 16,
        "rope_scaling": DEEPSEEK_YARN,
        "rope_theta": 10000,
        "scoring_func": "sigmoid",
        "topk_group": 2,
        "topk_method": "noaux_tc",
        "v_head_dim": 64,
    }
)
KIMI_K2 = DEEPSEEK_3 | {
    "model_type": "kimi_k2",
    "num_hidden_layers": 2,
    "max_position_embeddings": 4096,
    "n_group": 1,
    "num_nextn_predict_layers": 0,
    "rope_scaling": DEEPSEEK_YARN | {"beta_fast": 1.0, "beta_slow": 1.0, "factor": 32.0},
    "rope_theta": 50000.0,
    "routed_scaling_factor": 2.827,
    "seq_aux": True,
    "topk_group": 1,
}
# As Moonlight is: no rank for queries, plain RoPE, and two shared experts.
MOONLIGHT = KIMI_K2 | {
    "model_type": "deepseek_v3",
    "n_shared_experts": 2,
    "q_lora_rank": None,
    "rms_norm_eps": 1e-5,
    "rope_scaling": None,
}

CASES = [
    Case("qwen-3-moe", QWEN_3_MOE),
    Case("mixtral", MIXTRAL),
    Case("granite-3-moe", GRANITE_3_MOE, sizes=GRANITE_SIZES),
    Case(
        "gpt-oss",
        GPT_OSS,
        sizes=GPT_OSS_SIZES,
        difference=Difference(
            "llama.cpp rounds the ends of YaRN's ramp to whole pairs, which gpt-oss does not.",
            {"rope_scaling": {"truncate": True}},
        ),
    ),
    Case("glm-4-moe", GLM_4_MOE, layout=with_next_token_layer),
    Case("deepseek-3", DEEPSEEK_3, layout=with_next_token_layer),
    Case(
        "kimi-k2",
        KIMI_K2,
        difference=Difference(
            "llama.cpp does not read YaRN's betas from the file.",
            {"rope_scaling": {"beta_fast": 32.0}},
        ),
    ),
    Case(
        "deepseek-3-no-query-rank",
        MOONLIGHT,
        # Otherwise it allows this only at the depths of the released models.
        llama_cpp_needs=["--override-kv", "deepseek2.attention.q_lora_rank=int:0"],
    ),
]
