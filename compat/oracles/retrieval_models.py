"""Small models of each retrieval family, laid out as the released ones are."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import small_tokenizers


@dataclass
class Case:
    model_class: str
    tokenizer: Callable[[Path], Any]
    config: dict[str, Any]
    # Absent for a reranker.
    pooling: str | None = None
    # The width of each Dense module, and whether it has a bias and tanh.
    dense: list[tuple[int, bool]] = field(default_factory=list)
    prompts: dict[str, str] = field(default_factory=dict)
    # A reranker that has one is saved by sentence-transformers.
    chat_template: str | None = None
    has_gguf: bool = True


SIZES = {
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
ROBERTA = SIZES | {"max_position_embeddings": 514, "layer_norm_eps": 1e-5, "type_vocab_size": 1}
NOMIC = SIZES | {
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
    "n_embd": 48,
    "n_inner": 72,
    "n_layer": 2,
    "n_head": 4,
    "n_positions": 8192,
    "max_trained_positions": 2048,
    "layer_norm_epsilon": 1e-12,
    "activation_function": "swiglu",
    "rotary_emb_base": 500,
    "rotary_emb_fraction": 1.0,
    **dict.fromkeys(["rotary_emb_scale_base", "rotary_scaling_factor"]),
    **dict.fromkeys(["causal", "prenorm", "rotary_emb_interleaved"], False),
    **dict.fromkeys(["qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], False),
}
DECODER = SIZES | {"num_key_value_heads": 2, "head_dim": 16, "max_position_embeddings": 1024}
GEMMA = DECODER | {
    "num_hidden_layers": 6,
    "use_bidirectional_attention": True,
    "sliding_window": 16,
    "query_pre_attn_scalar": 16,
}
QWEN = DECODER | {"tie_word_embeddings": True}
ONE_SCORE = {"num_labels": 1}
PAIR_TEMPLATE = (
    "<|im_start|>Task: {{ messages[0].content if messages[0].role == 'system' else 'None.' }}\n"
    "Query: {{ messages[-2].content }}\n"
    "Document: {{ (messages | selectattr('role', 'eq', 'document') | first).content }}"
    "\n{% if add_generation_prompt %}<|im_end|>{% endif %}"
)

CASES = {
    "xlm-roberta": Case("XLMRobertaModel", small_tokenizers.unigram, ROBERTA, "cls"),
    "xlm-roberta-reranker": Case(
        "XLMRobertaForSequenceClassification",
        small_tokenizers.unigram,
        ROBERTA | ONE_SCORE | {"type_vocab_size": 2},
    ),
    "roberta": Case("RobertaModel", small_tokenizers.roberta, ROBERTA, "mean"),
    "mpnet": Case(
        "MPNetModel",
        small_tokenizers.mpnet,
        SIZES | {"max_position_embeddings": 514},
        "mean",
        dense=[(50, True)],
        has_gguf=False,
    ),
    "nomic-embed": Case("NomicBertModel", small_tokenizers.bert, NOMIC, "mean"),
    "embedding-gemma": Case(
        "Gemma3TextModel",
        small_tokenizers.gemma,
        GEMMA,
        "mean",
        dense=[(100, False), (48, False)],
        prompts={"query": "task: search result | query: ", "document": "title: none | text: "},
    ),
    "qwen3-reranker": Case("Qwen3ForCausalLM", small_tokenizers.qwen, QWEN),
    "qwen3-reranker-classifier": Case(
        "Qwen3ForSequenceClassification",
        small_tokenizers.qwen,
        QWEN | ONE_SCORE | {"pad_token_id": 0},
        has_gguf=False,
    ),
    "qwen3-reranker-modules": Case(
        "Qwen3ForCausalLM",
        small_tokenizers.qwen,
        QWEN | {"tie_word_embeddings": False},
        prompts={"query": "Find the pipe."},
        chat_template=PAIR_TEMPLATE,
        has_gguf=False,
    ),
}
