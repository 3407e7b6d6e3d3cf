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


def vocabulary_with(marks: list[str]) -> tuple[list[str], list[str]]:
    """The bytes in order, an empty line, and `marks`. The testkit makes the same one."""
    alphabet = ByteLevel.alphabet()
    hidden = iter(sorted(letter for letter in alphabet if ord(letter) > 255))
    letters = [chr(byte) if chr(byte) in alphabet else next(hidden) for byte in range(256)]
    return [*CONTROL, *letters, "ĊĊ", *marks], ["Ċ Ċ"]


def write_tokenizer(folder: Path, size: int, marks: list[str]) -> None:
    tokens, merges = vocabulary_with(marks) if marks else vocabulary(size)
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [
        {"id": tokens.index(text), "content": text, "special": True, **flags}
        for text in CONTROL + marks
    ]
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
