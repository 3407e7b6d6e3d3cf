"""What a case is, and the settings that several families share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from seeded import Tensors

Config = dict[str, Any]
# The mean and the deviation of the tensors whose names match a pattern.
Sizes = dict[str, tuple[float, float]]


@dataclass
class Difference:
    """Why llama.cpp disagrees with transformers."""

    reason: str
    # The keys of config.json, nested ones too, that make transformers agree with it.
    config: Config
    # Whether the GGUF file has lost the setting, so that no reader of it can do better.
    is_in_file: bool = False


@dataclass
class Case:
    name: str
    config: Config
    # Where the sizes in seeded.py do not suit.
    sizes: Sizes = field(default_factory=dict)
    # Changes the tensors that transformers saves into those of a released checkpoint.
    layout: Callable[[Tensors], Tensors] = dict
    # For a family whose settings the converter misreads once transformers 5 has renamed them.
    converter_reads_json: bool = False
    difference: Difference | None = None
    # Flags without which llama-server does not load the file.
    llama_cpp_needs: list[str] = field(default_factory=list)
    # llama-server's flags, and the change to config.json that means the same to transformers.
    flags: list[str] = field(default_factory=list)
    flags_as_config: Config = field(default_factory=dict)
    # Special tokens that follow the others.
    marks: list[str] = field(default_factory=list)
    context: int = 512
    tokens: int = 330


def tiny(family: str, model_type: str, layers: int, heads: int = 2, kv_heads: int = 1) -> Config:
    return {
        "architectures": [f"{family}ForCausalLM"],
        "model_type": model_type,
        "vocab_size": 512,
        "num_hidden_layers": layers,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": 1024,
        "rms_norm_eps": 1e-6,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "pad_token_id": 0,
    }


def small(
    family: str, model_type: str, heads: int, kv_heads: int, head_size: int, **rest: object
) -> Config:
    """With a released model's head size, and its ratio of heads to KV heads."""
    sizes = {"hidden_size": heads * head_size, "intermediate_size": 352, "rope_theta": 1e6}
    return tiny(family, model_type, 2, heads, kv_heads) | sizes | rest


def without(config: Config, *keys: str) -> Config:
    return {key: value for key, value in config.items() if key not in keys}


def nested(config: Config) -> Config:
    """As the `text_config` of a checkpoint with a vision tower."""
    return without(config, "architectures")


GRANITE: Config = {
    "attention_bias": False,
    "attention_multiplier": 0.125,
    "embedding_multiplier": 12.0,
    "logits_scaling": 6.0,
    "residual_multiplier": 0.6,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
    "rope_scaling": None,
    "rope_theta": 1.5e6,
    "tie_word_embeddings": True,
}
GRANITE_SIZES: Sizes = {r"model\.norm": (12.0, 3.0), "embed_tokens": (0.0, 0.06)}
