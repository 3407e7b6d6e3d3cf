"""Gemma 4, whose sizes differ in what a layer is made of."""

from .case import Case, Config, nested, tiny
from .layouts import with_unused_keys_and_values

TOWER = {"hidden_size": 4, "num_attention_heads": 1, "num_hidden_layers": 0}


def gemma_4(pattern: str, heads: int, kv_heads: int, **changes: object) -> Config:
    kinds = {"s": "sliding_attention", "f": "full_attention"}
    text = nested(tiny("Gemma4", "gemma4_text", len(pattern), heads, kv_heads)) | {
        "attention_bias": False,
        "attention_k_eq_v": False,
        "enable_moe_block": False,
        "final_logit_softcapping": 5.0,
        "global_head_dim": 64,
        "head_dim": 32,
        "hidden_activation": "gelu_pytorch_tanh",
        "hidden_size_per_layer_input": 0,
        "layer_types": [kinds[letter] for letter in pattern],
        "num_experts": None,
        "num_global_key_value_heads": None,
        "num_kv_shared_layers": 0,
        "rope_parameters": {
            "full_attention": {
                "partial_rotary_factor": 0.25,
                "rope_theta": 1e6,
                "rope_type": "proportional",
            },
            "sliding_attention": {"rope_theta": 1e4, "rope_type": "default"},
        },
        "sliding_window": 48,
        "tie_word_embeddings": True,
        "top_k_experts": None,
        "use_bidirectional_attention": None,
        "use_double_wide_mlp": False,
        "vocab_size_per_layer_input": 512,
    }
    vision = {"head_dim": 4, "patch_size": 2, "position_embedding_size": 4}
    return {
        "architectures": ["Gemma4ForConditionalGeneration"],
        "model_type": "gemma4",
        "audio_config": None,
        "eos_token_id": [1, 106],
        "text_config": text | changes,
        "tie_word_embeddings": True,
        "vision_config": {"model_type": "gemma4_vision", **TOWER, **vision},
    }


E2B = gemma_4(
    "sfsfsf",
    heads=2,
    kv_heads=1,
    expert_intermediate_size=None,
    hidden_size_per_layer_input=32,
    intermediate_size=32,
    num_kv_shared_layers=2,
    use_double_wide_mlp=True,
)
LARGE: Config = {
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "use_bidirectional_attention": "vision",
}
EXPERTS: Config = {
    "enable_moe_block": True,
    "moe_intermediate_size": 32,
    "num_experts": 6,
    "top_k_experts": 2,
}
# Scores are not divided by the root of the head size, so the norms of queries and keys are small.
SIZES = {
    "[qk]_norm": (0.55, 0.15),
    "post_.*norm": (0.6, 0.2),
    "layer_scalar": (0.8, 0.1),
    r"router\.scale": (8.0, 2.0),
    "per_expert_scale": (1.0, 0.3),
}

CASES = [
    Case("gemma-4-e2b", E2B, sizes=SIZES, layout=with_unused_keys_and_values),
    Case("gemma-4-31b", gemma_4("ssf", 4, 2, expert_intermediate_size=None, **LARGE), sizes=SIZES),
    Case("gemma-4-moe", gemma_4("sf", 4, 2, **LARGE, **EXPERTS), sizes=SIZES),
]
