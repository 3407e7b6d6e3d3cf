"""A byte-level vocabulary of any size, for models that are only ever given token ids."""

import itertools
import json
import string
from pathlib import Path

from tokenizers.pre_tokenizers import ByteLevel

CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]


def vocabulary(size: int) -> tuple[list[str], list[str]]:
    """The tokens, and the merges that make those after the bytes."""
    tokens = CONTROL + sorted(ByteLevel.alphabet())
    pairs = list(itertools.product(string.ascii_letters, repeat=2))[: size - len(tokens)]
    return tokens + ["".join(pair) for pair in pairs], [" ".join(pair) for pair in pairs]


def write_tokenizer(folder: Path, size: int) -> None:
    tokens, merges = vocabulary(size)
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [{"id": i, "content": text, "special": True, **flags} for i, text in enumerate(CONTROL)]
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    ids = {token: number for number, token in enumerate(tokens)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": added,
        "pre_tokenizer": level | {"use_regex": True},
        "decoder": level | {"use_regex": True},
        "model": {"type": "BPE", "vocab": ids, "merges": merges},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"bos_token": CONTROL[1], "eos_token": CONTROL[2]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
