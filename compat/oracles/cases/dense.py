"""Families whose every layer is attention and one feed-forward."""

from .case import GRANITE, GRANITE_SIZES, Case, Config, Difference, Sizes, nested, small, tiny
from .layouts import with_output_matrix


def divisors(pairs: int, last: float) -> list[float]:
    return [round(last ** (pair / (pairs - 1)), 3) for pair in range(pairs)]


def longrope(pairs: int) -> Config:
    factors = {"short_factor": divisors(pairs, 2.5), "long_factor": divisors(pairs, 40)}
    return {
        "max_position_embeddings": 8192,
        "original_max_position_embeddings": 256,
        "sliding_window": 262144,
        "rope_scaling": {"type": "longrope", **factors},
    }


def gemma_norms(layers: int) -> Sizes:
    """Keeps the stream's size, however many layers add to it."""
    return {"post_.*norm": (layers**-0.5, 0.3 * layers**-0.5)}


LLAMA_3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
UNUSED_WINDOW = {"sliding_window": 48, "use_sliding_window": False, "max_window_layers": 1}

LLAMA_2 = small("Llama", "llama", 2, 2, 128, rope_theta=1e4, rms_norm_eps=1e-5, rope_scaling=None)
QWEN_3 = small("Qwen3", "qwen3", 4, 2, 128, hidden_size=256, head_dim=128, **UNUSED_WINDOW)
PHI_3 = small("Phi3", "phi3", 3, 3, 96, rope_theta=1e4, rms_norm_eps=1e-5) | {
    "original_max_position_embeddings": 1024
}
GEMMA_3 = small(
    "Gemma3",
    "gemma3_text",
    4,
    1,
    256,
    hidden_size=128,
    head_dim=256,
    query_pre_attn_scalar=256,
    num_hidden_layers=7,
    sliding_window=48,
    sliding_window_pattern=6,
    rope_local_base_freq=1e4,
    hidden_activation="gelu_pytorch_tanh",
    attn_logit_softcapping=None,
    final_logit_softcapping=None,
)
# As released, this leaves out every key that has its default, and has a vision tower.
GEMMA_3_27B = {
    "architectures": ["Gemma3ForConditionalGeneration"],
    "model_type": "gemma3",
    "eos_token_id": [1, 106],
    "text_config": {
        "model_type": "gemma3_text",
        "vocab_size": 512,
        "num_hidden_layers": 62,
        "hidden_size": 96,
        "intermediate_size": 64,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "query_pre_attn_scalar": 48,
        "sliding_window": 48,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "vision_config": {
        "model_type": "siglip_vision_model",
        "hidden_size": 4,
        "intermediate_size": 4,
        "num_hidden_layers": 0,
        "num_attention_heads": 1,
        "vision_use_head": False,
    },
}
# The caps are low enough to bite.
GEMMA_2 = tiny("Gemma2", "gemma2", layers=3, heads=4, kv_heads=2) | {
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "sliding_window": 48,
    "cache_implementation": "hybrid",
    "hidden_act": "gelu_pytorch_tanh",
    "hidden_activation": "gelu_pytorch_tanh",
    "attn_logit_softcapping": 4.0,
    "final_logit_softcapping": 3.0,
    "rope_theta": 1e4,
}
SMOLLM_3 = tiny("SmolLM3", "smollm3", layers=5) | {
    "layer_types": ["full_attention"] * 5,
    "no_rope_layer_interval": 4,
    "no_rope_layers": [1, 1, 1, 0, 1],
    "max_window_layers": 28,
    "mlp_bias": False,
    "pretraining_tp": 2,
    "rope_scaling": None,
    "rope_theta": 5e6,
    "sliding_window": None,
    "use_sliding_window": False,
    "tie_word_embeddings": True,
}
GRANITE_3 = tiny("Granite", "granite", layers=2) | GRANITE | {"mlp_bias": False}


def with_pixtral(text: Config) -> Config:
    tower = {"hidden_size": 4, "intermediate_size": 4, "head_dim": 4, "num_attention_heads": 1}
    return {
        "architectures": ["Mistral3ForConditionalGeneration"],
        "model_type": "mistral3",
        "image_token_index": 10,
        "multimodal_projector_bias": False,
        "projector_hidden_act": "gelu",
        "spatial_merge_size": 2,
        "vision_feature_layer": -1,
        "text_config": nested(text) | {"head_dim": 32, "sliding_window": None},
        "vision_config": {"model_type": "pixtral", "num_hidden_layers": 0, **tower},
    }


# It has an output matrix, though the default that its config.json leaves in force says tied.
MISTRAL_3 = with_pixtral(tiny("Mistral", "mistral", layers=2, heads=4) | {"rope_theta": 1e9})
MINISTRAL_3 = with_pixtral(
    tiny("Ministral3", "ministral3", layers=2, heads=4)
    | {
        "max_position_embeddings": 2048,
        "tie_word_embeddings": True,
        "rope_parameters": {
            "beta_fast": 32.0,
            "beta_slow": 1.0,
            "factor": 16.0,
            "llama_4_scaling_beta": 0.1,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
            "original_max_position_embeddings": 128,
            "rope_theta": 1e6,
            "rope_type": "yarn",
            "type": "yarn",
        },
    }
)

CASES = [
    Case("llama-2", LLAMA_2),
    Case("llama-biased", LLAMA_2 | {"attention_bias": True}),
    Case("llama-mlp-biased", tiny("Llama", "llama", layers=2) | {"mlp_bias": True}),
    Case(
        "llama-3",
        small("Llama", "llama", 4, 1, 64, rope_theta=5e5, rope_scaling=LLAMA_3_SCALING)
        | {"tie_word_embeddings": True},
    ),
    Case(
        "mistral-windowed",
        small("Mistral", "mistral", 4, 1, 128, rope_theta=1e4, sliding_window=48),
        difference=Difference(
            "The converter drops Mistral's window.", {"sliding_window": None}, is_in_file=True
        ),
    ),
    Case(
        "mistral",
        small("Mistral", "mistral", 4, 1, 128, hidden_size=320, head_dim=128, sliding_window=None),
    ),
    Case("qwen-2", small("Qwen2", "qwen2", 7, 1, 64, tie_word_embeddings=True, **UNUSED_WINDOW)),
    Case("qwen-3", QWEN_3),
    Case("qwen-3-yarn", QWEN_3 | {"max_position_embeddings": 512, "rope_scaling": YARN}),
    Case("gemma-2", GEMMA_2),
    Case("gemma-3", GEMMA_3, sizes=gemma_norms(7)),
    Case("gemma-3-27b", GEMMA_3_27B, sizes=gemma_norms(62)),
    Case("smollm-3", SMOLLM_3),
    Case("granite-3", GRANITE_3, sizes=GRANITE_SIZES),
    Case("mistral-3", MISTRAL_3, layout=with_output_matrix),
    Case("ministral-3", MINISTRAL_3),
    Case(
        "phi-3",
        PHI_3 | {"sliding_window": 47},
        difference=Difference("llama.cpp ignores Phi-3's window.", {"sliding_window": None}),
    ),
    Case("phi-3-long", PHI_3 | longrope(48)),
    Case("phi-3-long-in-a-short-context", PHI_3 | longrope(48), context=256, tokens=250),
    Case(
        "phi-4-mini",
        small("Phi3", "phi3", 3, 1, 128, rope_theta=1e4, partial_rotary_factor=0.75)
        | {"tie_word_embeddings": True, **longrope(48)},
    ),
    Case(
        "flags-linear",
        LLAMA_2,
        flags=["--rope-freq-scale", "0.25", "--rope-freq-base", "30000"],
        flags_as_config={"rope_theta": 3e4, "rope_scaling": {"rope_type": "linear", "factor": 4.0}},
    ),
    Case(
        "flags-yarn",
        QWEN_3 | {"max_position_embeddings": 512},
        flags=[
            *("--rope-scaling", "yarn", "--rope-scale", "4", "--yarn-orig-ctx", "128"),
            *("--yarn-beta-fast", "8", "--yarn-beta-slow", "2"),
        ],
        flags_as_config={"rope_scaling": YARN | {"beta_fast": 8.0, "beta_slow": 2.0}},
    ),
    Case(
        "flags-none",
        QWEN_3 | {"max_position_embeddings": 512, "rope_scaling": YARN},
        flags=["--rope-scaling", "none"],
        flags_as_config={"rope_scaling": None},
    ),
    Case(
        "flags-attention-factor",
        LLAMA_2,
        flags=["--rope-scaling", "yarn", "--yarn-ext-factor", "0", "--yarn-attn-factor", "1.2"],
        flags_as_config={"rope_scaling": YARN | {"factor": 1.0, "attention_factor": 1.2}},
    ),
]
