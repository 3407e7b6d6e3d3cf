"""Records how llama.cpp, sentencepiece, tiktoken and tokenizers cut a seeded corpus.

Usage: record_tokens.py FOLDER
"""

import base64
import io
import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import tiktoken
import tokenizers
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.tokenization_utils_base import generate_merges

import corpus
import gguf_file
import llama_cpp
import recording

PRE_TOKENIZERS = """
    chatglm-bpe codeshell command-r dbrx deepseek-coder deepseek-llm deepseek-r1-qwen deepseek-v3
    default exaone falcon falcon3 gigachat glm4 gpt-2 gpt-4o hunyuan hunyuan-dense jais llama-bpe
    llama-v3 llama3 llama4 megrez mellum minerva-7b mpt olmo phi-2 pixtral qwen2 qwen35 refact
    smaug-bpe smollm stablelm2 starcoder tekken trillion granite-docling kimi-k2 lfm2 roberta-bpe
""".split()

CONTROL = ["<unk>", "<s>", "</s>", "<|end|>", "<|endoftext|>"]
USER_DEFINED = ["<think>"]
SPECIAL = CONTROL + USER_DEFINED
TEXTS = corpus.texts(1, 240, [*CONTROL[1:], *USER_DEFINED, "<|end"])
TRAINING = corpus.texts(2, 6000, [])
LAYER = "attn_norm ffn_norm attn_q attn_k attn_v attn_output ffn_gate ffn_up ffn_down".split()
NORMAL_TYPE, CONTROL_TYPE, USER_DEFINED_TYPE, BYTE_TYPE = 1, 3, 4, 6

UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LEAD, ENDING = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
KIMI = (
    rf"\p{{Han}}+|{LEAD}{UPPER}*{LOWER}+{ENDING}|{LEAD}{UPPER}+{LOWER}*{ENDING}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def digest(ids: list[int]) -> int:
    """FNV-1a over whole ids, in 32 bits."""
    value = 0x811C9DC5
    for token in ids:
        value = (value ^ token) * 0x01000193 % 2**32
    return value


def is_exact(pre_tokenizer: str, text: str) -> bool:
    """Where llama.cpp only approximates a model's pattern, we keep to the model's."""
    if pre_tokenizer in ("gpt-4o", "llama4", "tekken"):
        return text.isascii()
    if pre_tokenizer == "kimi-k2":
        return text.isascii() and not re.search("[a-z][A-Z]", text)
    has_wide_space = any(letter.isspace() and letter >= "\u0800" for letter in text)
    return not (has_wide_space and pre_tokenizer in ("deepseek-coder", "deepseek-llm"))


def token_type(token: str) -> int:
    if token in CONTROL:
        return CONTROL_TYPE
    if token in USER_DEFINED:
        return USER_DEFINED_TYPE
    return BYTE_TYPE if token.startswith("<0x") and len(token) == 6 else NORMAL_TYPE


def vocabulary(model: str, tokens: list[str], **lists: object) -> dict[str, Any]:
    types = [token_type(token) for token in tokens]
    keys = {"model": model, "tokens": tokens, "token_type": types, "bos_token_id": 1, **lists}
    return {f"tokenizer.ggml.{key}": value for key, value in (keys | {"eos_token_id": 2}).items()}


def ask_llama_cpp(metadata: dict[str, Any], texts: list[str]) -> list[list[int]]:
    """Odd texts are read with special tokens, and even ones without. The server needs weights."""
    counts = {"block_count": 1, "context_length": 256, "attention.head_count": 1}
    counts |= {"embedding_length": 32, "feed_forward_length": 32}
    model = {f"llama.{key}": value for key, value in counts.items()}
    shapes = {"token_embd": [len(metadata["tokenizer.ggml.tokens"]), 32], "output_norm": [32]}
    for name in LAYER:
        shapes[f"blk.0.{name}"] = [32] if "norm" in name else [32, 32]
    tensors = {f"{name}.weight": np.zeros(shape, np.float32) for name, shape in shapes.items()}
    rest = {"general.architecture": "llama", "llama.attention.layer_norm_rms_epsilon": 1e-5}
    with tempfile.TemporaryDirectory() as folder:
        gguf_file.write(Path(folder) / "model.gguf", model | rest | metadata, tensors)
        with llama_cpp.serve(Path(folder) / "model.gguf", ["--no-warmup"]) as post:
            bodies = [
                {"content": text, "add_special": i % 2 == 1, "parse_special": i % 2 == 1}
                for i, text in enumerate(texts)
            ]
            return [post("/tokenize", body)["tokens"] for body in bodies]


def byte_level() -> dict[str, Any]:
    """Merges are learnt across the ends of words, so that a wrong cut changes the tokens."""
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=2500,
        special_tokens=SPECIAL,
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    learner.train_from_iterator(TRAINING, trainer)
    learnt = json.loads(learner.to_str())["model"]
    # Some words are in the vocabulary and are the result of no merge.
    merges = [
        " ".join(pair) for pair in learnt["merges"] if "".join(pair) not in ("Ġthe", "ĠWheel")
    ]
    metadata = vocabulary("gpt2", sorted(learnt["vocab"], key=learnt["vocab"].get), merges=merges)

    groups: dict[str, dict[str, Any]] = {}
    for name in PRE_TOKENIZERS:
        change = {"tokenizer.ggml.pre": name}
        digests = [
            digest(ids) if is_exact(name, text) else None
            for text, ids in zip(TEXTS, ask_llama_cpp(metadata | change, TEXTS), strict=True)
        ]
        groups.setdefault(str(digests), {"changes": [], "digests": digests})["changes"].append(
            change
        )
    cases = {"gguf_cases": list(groups.values()), "ranks": ranks(metadata["tokenizer.ggml.tokens"])}
    return {"texts": TEXTS, "gguf": metadata, **cases}


def ranks(spellings: list[str]) -> dict[str, Any]:
    """The same tokens in tiktoken's form, cut by Kimi K2's pattern."""
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    tokens = [bytes(map(byte_of.__getitem__, it)) for it in spellings if it not in SPECIAL]
    ranked = {token: rank for rank, token in enumerate(tokens)}
    oracle = tiktoken.Encoding("seeded", pat_str=KIMI, mergeable_ranks=ranked, special_tokens={})
    return {
        "pattern": KIMI,
        "tokens": [base64.b64encode(token).decode() for token in tokens],
        "digests": [digest(oracle.encode(text)) for text in TEXTS],
    }


def tokenizer_json(tokens: list[str], scores: list[float]) -> dict[str, Any]:
    ids = {token: number for number, token in enumerate(tokens)}
    merges = generate_merges(ids, dict(zip(tokens, scores, strict=True)))
    flags = {"single_word": False, "lstrip": False, "normalized": False}
    added = [
        {"id": ids[token], "content": token, "special": token in CONTROL, **flags}
        | {"rstrip": token == "<|end|>"}
        for token in [*CONTROL, *USER_DEFINED, "▁▁"]
    ]
    model = {"type": "BPE", "vocab": ids, "merges": merges, "byte_fallback": True}
    return {"version": "1.0", "added_tokens": added, "model": model}


def with_byte_fallback() -> dict[str, Any]:
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TRAINING),
        model_writer=file,
        model_type="bpe",
        vocab_size=1200,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        control_symbols=CONTROL[3:],
        user_defined_symbols=USER_DEFINED,
        minloglevel=2,
    )
    reference = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
    tokens = [reference.id_to_piece(number) for number in range(len(reference))]
    scores = [reference.get_score(number) for number in range(len(reference))]
    metadata = vocabulary("llama", tokens, scores=scores)

    changes: list[dict[str, Any]] = [
        {},
        {"tokenizer.ggml.add_space_prefix": False},
        {"general.name": "Phi-3.5 Mini"},
    ]
    answers = [ask_llama_cpp(metadata | change, TEXTS) for change in changes]
    for text, ids in list(zip(TEXTS, answers[0], strict=True))[::2]:
        if "<think>" not in text and ids != reference.encode(text):
            sys.exit(f"llama.cpp and sentencepiece disagree on {text!r}")
    # After a special token of Phi-3's, llama.cpp drops only the white space in ASCII.
    gguf_cases = [
        {
            "changes": [change],
            "digests": [
                digest(ids) if text.isascii() or "general.name" not in change else None
                for text, ids in zip(TEXTS, answer, strict=True)
            ],
        }
        for change, answer in zip(changes, answers, strict=True)
    ]

    folder = tokenizer_json(tokens, scores)
    # llama.cpp cuts Gemma 4's text at line breaks. The model's own tokenizer does not.
    merges = [" ".join(pair) for pair in folder["model"]["merges"]]
    gemma4 = {"tokenizer.ggml.model": "gemma4", "tokenizer.ggml.merges": merges}
    found = zip(TEXTS, ask_llama_cpp(metadata | gemma4, TEXTS), strict=True)
    unbroken = [None if "\n" in text else digest(ids) for text, ids in found]
    gguf_cases.append({"changes": [gemma4], "digests": unbroken})

    spaces = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    prepend = {"type": "Prepend", "prepend": "▁"}
    first = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    folder_cases = []
    steps: list[dict[str, Any]] = [
        {"normalizer": {"type": "Sequence", "normalizers": [prepend, spaces]}},
        {"pre_tokenizer": first},
        {"normalizer": spaces},
    ]
    for change in steps:
        oracle = tokenizers.Tokenizer.from_str(json.dumps(folder | change))
        digests = []
        for number, text in enumerate(TEXTS):
            oracle.encode_special_tokens = number % 2 == 0
            digests.append(digest(oracle.encode(text).ids))
        folder_cases.append({"changes": [change], "digests": digests})
    cases = {"gguf_cases": gguf_cases, "folder_cases": folder_cases}
    return {"texts": TEXTS, "gguf": metadata, "folder": folder, **cases}


def main() -> None:
    for name, record in [("byte-level", byte_level), ("sentencepiece", with_byte_fallback)]:
        recording.save(Path(sys.argv[1]) / f"{name}.json", record())


if __name__ == "__main__":
    main()
