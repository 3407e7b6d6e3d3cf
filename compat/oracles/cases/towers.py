"""Models that take pictures. Each has the keys of a released config.json and processor files."""

from dataclasses import dataclass, field

import placeholder

from . import gemma4, hybrid
from .case import Case, Config, Sizes, tiny, without
from .layouts import with_fused_experts, with_qwen_draft_layer, with_unused_keys_and_values


@dataclass
class TowerCase:
    case: Case
    # What the chat template writes for a picture.
    spelling: str
    # The processor's JSON files, by name.
    files: dict[str, Config]
    # More keys of tokenizer_config.json.
    tokenizer_config: Config = field(default_factory=dict)
    # The bounds on a picture's embeddings, where they are not those that a GGUF file is read with.
    min_tokens: int | None = None
    max_tokens: int | None = None


def ids(marks: list[str], **keys: str) -> Config:
    tokens = placeholder.vocabulary_with(marks)[0]
    return {key: tokens.index(mark) for key, mark in keys.items()}


def vocabulary_size(marks: list[str]) -> int:
    return len(placeholder.vocabulary_with(marks)[0])


# Each channel has its own, so that a mix-up shows.
UNEVEN: Config = {"image_mean": [0.48, 0.46, 0.41], "image_std": [0.27, 0.36, 0.45]}
HALVES: Config = {"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}
SIZES: Sizes = {
    r"(norm|ln)\d\.weight": (1.0, 0.3),
    "pos(ition)?_embed": (0.0, 0.5),
    r"patch_embedding\.weight": (0.0, 0.08),
    r"patch_embed\.proj\.weight": (0.0, 0.03),
    r"attn\.qkv\.weight": (0.0, 0.1),
}


def idefics3() -> TowerCase:
    """As in SmolVLM-Instruct, a tile is no whole number of patches, and 3 by 3 of them merge."""
    marks = ["<global-img>", *(f"<row_{at // 6 + 1}_col_{at % 6 + 1}>" for at in range(36))]
    marks += ["<fake_token_around_image>", "<image>", "<end_of_utterance>"]
    size = vocabulary_size(marks)
    text = tiny("VLlama3", "llama", 2) | {"head_dim": 32, "rope_theta": 100000, "vocab_size": size}
    config = {
        "architectures": ["Idefics3ForConditionalGeneration"],
        "model_type": "idefics3",
        **ids(marks, image_token_id="<image>"),
        "scale_factor": 3,
        "text_config": text | {"rope_scaling": None, "tie_word_embeddings": False},
        "tie_word_embeddings": False,
        "vision_config": {
            "model_type": "idefics3",
            "hidden_act": "gelu_pytorch_tanh",
            "hidden_size": 128,
            "image_size": 44,
            "intermediate_size": 80,
            "layer_norm_eps": 1e-6,
            "max_image_size": {"longest_edge": 44},
            "num_attention_heads": 2,
            "num_channels": 3,
            "num_hidden_layers": 2,
            "patch_size": 7,
            "size": {"longest_edge": 176},
        },
        "vocab_size": size,
    }
    steps = ["convert_rgb", "image_splitting", "normalize", "pad", "rescale", "resize"]
    preprocessor = {
        **{f"do_{step}": True for step in steps},
        **UNEVEN,
        "image_processor_type": "Idefics3ImageProcessor",
        "max_image_size": {"longest_edge": 44},
        "processor_class": "Idefics3Processor",
        "resample": 1,
        "rescale_factor": 1 / 255,
        "size": {"longest_edge": 176},
    }
    files = {
        "preprocessor_config.json": preprocessor,
        "processor_config.json": {"image_seq_len": 4, "processor_class": "Idefics3Processor"},
    }
    return TowerCase(Case("idefics3", config, sizes=SIZES, marks=marks), "<image>", files)


def qwen_3_5(name: str, text: Config, heads: int, head_size: int, processing: Config) -> TowerCase:
    roles = {
        "vision_start_token_id": "<|vision_start|>",
        "vision_end_token_id": "<|vision_end|>",
        "image_token_id": "<|image_pad|>",
        "video_token_id": "<|video_pad|>",
    }
    marks = list(roles.values())
    config = text | {
        **ids(marks, **roles),
        "text_config": text["text_config"] | {"vocab_size": vocabulary_size(marks)},
        "vision_config": {
            "model_type": text["model_type"],
            "deepstack_visual_indexes": [],
            "depth": 2,
            "hidden_act": "gelu_pytorch_tanh",
            "hidden_size": heads * head_size,
            "in_channels": 3,
            "intermediate_size": 80,
            "num_heads": heads,
            "num_position_embeddings": 49,
            "out_hidden_size": 64,
            "patch_size": 16,
            "spatial_merge_size": 2,
            "temporal_patch_size": 2,
        },
    }
    shared = processing | {"patch_size": 16, "temporal_patch_size": 2, "merge_size": 2}
    shared["processor_class"] = "Qwen3VLProcessor"
    files = {
        "preprocessor_config.json": shared | {"image_processor_type": "Qwen2VLImageProcessorFast"},
        "video_preprocessor_config.json": shared
        | {"video_processor_type": "Qwen3VLVideoProcessor"},
    }
    case = Case(name, config, sizes=SIZES, marks=marks)
    case.layout = lambda tensors: with_fused_experts(with_qwen_draft_layer(tensors))
    return TowerCase(case, "<|vision_start|><|image_pad|><|vision_end|>", files)


def gemma_4(name: str, config: Config, family: str, soft_tokens: int) -> TowerCase:
    named = {"boi": "<|image>", "boa": "<|audio>", "image": "<|image|>", "audio": "<|audio|>"}
    named |= {"eoi": "<image|>", "eoa": "<audio|>", "video": "<|video|>"}
    marks = list(named.values())
    text = config["text_config"] | {"vocab_size": vocabulary_size(marks)}
    config = config | {
        **ids(marks, **{f"{role}_token_id": mark for role, mark in named.items()}),
        "text_config": text | {"vocab_size_per_layer_input": text["vocab_size"]},
        "vision_soft_tokens_per_image": soft_tokens,
    }
    shared = {
        **dict.fromkeys(["do_convert_rgb", "do_rescale", "do_resize"], True),
        "do_normalize": False,
        "image_mean": [0.0, 0.0, 0.0],
        "image_std": [1.0, 1.0, 1.0],
        "patch_size": 8,
        "pooling_kernel_size": 3,
        "resample": 3,
        "rescale_factor": 1 / 255,
    }
    counts = {"image_seq_length": soft_tokens, "max_soft_tokens": soft_tokens}
    processor = {
        "feature_extractor": {"feature_extractor_type": f"{family}AudioFeatureExtractor"},
        "image_processor": shared | counts | {"image_processor_type": f"{family}ImageProcessor"},
        "image_seq_length": soft_tokens,
        "processor_class": f"{family}Processor",
        "video_processor": shared | {"video_processor_type": f"{family}VideoProcessor"},
    }
    # Clamps cut off about a quarter of the numbers.
    sizes = {"_min$": (-1.1, 0.15), "_max$": (1.3, 0.15), "std_bias": (0.0, 8.0)}
    sizes |= {"std_scale": (1.0, 0.3), **gemma4.SIZES, **SIZES}
    case = Case(name, config, sizes=sizes, layout=with_unused_keys_and_values, marks=marks)
    tokens = {f"{role}_token": mark for role, mark in without(named, "video").items()}
    most = None if soft_tokens == 280 else soft_tokens
    return TowerCase(case, "<|image|>", {"processor_config.json": processor}, tokens, None, most)


def gemma_4_tower(heads: int, head_size: int, **changes: object) -> Config:
    tower = {
        "model_type": "gemma4_vision",
        "attention_bias": False,
        "default_output_length": 70,
        "global_head_dim": head_size,
        "head_dim": head_size,
        "hidden_activation": "gelu_pytorch_tanh",
        "hidden_size": heads * head_size,
        "intermediate_size": 80,
        "num_attention_heads": heads,
        "num_hidden_layers": 2,
        "num_key_value_heads": heads,
        "patch_size": 8,
        "pooling_kernel_size": 3,
        "position_embedding_size": 256,
        "rms_norm_eps": 1e-6,
        "rope_parameters": {"rope_theta": 100.0, "rope_type": "default"},
        "standardize": False,
        "use_clipped_linears": False,
    }
    return {"vision_config": tower | changes}


QWEN_BOUNDED = qwen_3_5(
    "qwen-3.5",
    hybrid.QWEN_3_5,
    2,
    64,
    UNEVEN | {"size": {"shortest_edge": 4 * 32 * 32, "longest_edge": 48 * 32 * 32}},
)
QWEN_BOUNDED.min_tokens, QWEN_BOUNDED.max_tokens = 4, 48
QWEN_RELEASED = HALVES | {"size": {"shortest_edge": 65536, "longest_edge": 16777216}}
# Its window of 48 is smaller than a picture. What a full layer sees of one reaches the later text.
LARGE = gemma4.gemma_4("sfsf", 4, 2, expert_intermediate_size=None, **gemma4.LARGE)
UNIFIED = LARGE | {
    "architectures": ["Gemma4UnifiedForConditionalGeneration"],
    "model_type": "gemma4_unified",
    "audio_config": {"model_type": "gemma4_unified_audio", "audio_embed_dim": 32},
    "text_config": LARGE["text_config"] | {"model_type": "gemma4_unified_text"},
    "vision_config": {
        "model_type": "gemma4_unified_vision",
        "mm_embed_dim": 64,
        "mm_posemb_size": 320,
        "model_patch_size": 24,
        "num_soft_tokens": 280,
        "output_proj_dims": 64,
        "patch_size": 8,
        "pooling_kernel_size": 3,
        "rms_norm_eps": 1e-6,
    },
}

CASES = [
    idefics3(),
    QWEN_BOUNDED,
    qwen_3_5("qwen-3.5-moe", hybrid.QWEN_3_5_MOE, 2, 72, QWEN_RELEASED),
    gemma_4(
        "gemma-4-e2b", gemma4.E2B | gemma_4_tower(2, 64, use_clipped_linears=True), "Gemma4", 70
    ),
    gemma_4("gemma-4-31b", LARGE | gemma_4_tower(2, 72, standardize=True), "Gemma4", 70),
    gemma_4("gemma-4-unified", UNIFIED, "Gemma4Unified", 280),
]
