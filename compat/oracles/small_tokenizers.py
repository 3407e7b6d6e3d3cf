"""A small tokenizer of each kind that retrieval models have, as the files of its folder."""

import io
import json
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers
import transformers
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers import PreTrainedTokenizerBase

PROSE = [
    "A penstock is a pipe that takes water to a turbine, and the turbine turns a generator.",
    "What carries the water? The valve opens at noon: water runs down the pipe to the wheel.",
    "Paris is in France. Caf\u00e9, \u6771\u4eac, \u0432\u043e\u0434\u0430, 1,024.5 fine TM.",
    *["yes", "no", "What?\n", "Query Document Instruct search result task title text"],
] * 20
# Replacements that lengthen a text, shorten it, join characters and delete them.
RULES = {
    "\ufb01": "fi",
    "\u2122": "TM",
    "\uff21": "A",
    "e\u0301": "\u00e9",
    "\u00a0": " ",
    "\n": " ",
    "\u200b": " ",
    "\x07": "",
    "\u00bd": "1\u20442",
}
ROBERTA = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def trained(**options: object) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PROSE),
        model_writer=model,
        hard_vocab_limit=False,
        minloglevel=2,
        num_threads=1,
        **options,
    )
    return model.getvalue()


def codes(text: str) -> str:
    return " ".join(f"{ord(letter):X}" for letter in text)


def unigram(folder: Path) -> PreTrainedTokenizerBase:
    rules = Path(tempfile.gettempdir()) / "normalization.tsv"
    rules.write_text("".join(f"{codes(old)}\t{codes(new)}\n" for old, new in RULES.items()))
    model = trained(vocab_size=110, normalization_rule_tsv=str(rules))
    rules.unlink()
    proto = ModelProto.FromString(model)
    proto.normalizer_spec.ClearField("normalization_rule_tsv")
    (folder / "sentencepiece.bpe.model").write_bytes(proto.SerializeToString())
    return transformers.XLMRobertaTokenizer.from_pretrained(folder)


def gemma(folder: Path) -> PreTrainedTokenizerBase:
    ids = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3}
    pieces = {"eos_piece": "<eos>", "bos_piece": "<bos>"}
    plain = {"add_dummy_prefix": False, "remove_extra_whitespaces": False}
    options = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}
    model = trained(vocab_size=350, **ids, **pieces, **plain, **options)
    (folder / "tokenizer.model").write_bytes(model)
    return transformers.GemmaTokenizer.from_pretrained(
        folder, add_bos_token=True, add_eos_token=True, mask_token=None
    )


def byte_pairs(special: list[str], words: tokenizers.pre_tokenizers.PreTokenizer) -> dict[str, Any]:
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = words
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(PROSE, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(pair) for pair in model["merges"]]}


def roberta(_: Path) -> PreTrainedTokenizerBase:
    words = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    return transformers.RobertaTokenizer(**byte_pairs(ROBERTA, words))


def qwen(_: Path) -> PreTrainedTokenizerBase:
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    words = transformers.Qwen2Tokenizer().backend_tokenizer.pre_tokenizer
    pairs = byte_pairs(special, words)
    return transformers.Qwen2Tokenizer(**pairs, extra_special_tokens=special[1:])


def word_pieces(special: list[str]) -> dict[str, int]:
    letters = "abcdefghijklmnopqrstuvwxyz0123456789"
    pieces = [*letters, *(f"##{letter}" for letter in letters), *".,:?", "the", "water", "##ine"]
    return {piece: number for number, piece in enumerate(special + pieces)}


def bert(_: Path) -> PreTrainedTokenizerBase:
    return transformers.BertTokenizer(word_pieces(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]))


def mpnet(_: Path) -> PreTrainedTokenizerBase:
    return transformers.MPNetTokenizer(word_pieces([*ROBERTA, "[UNK]"]))
