"""Runs llama.cpp's converter in this process. LLAMA_CPP names the checkout that holds it."""

import contextlib
import importlib
import io
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from seeded import Tensors

# The converter needs the `gguf` package of its own checkout.
sys.path[:0] = [os.environ["LLAMA_CPP"], os.path.join(os.environ["LLAMA_CPP"], "gguf-py")]
gguf = importlib.import_module("gguf")
conversion = importlib.import_module("conversion")


@dataclass
class Converted:
    # Without the vocabulary and the descriptive keys.
    metadata: dict[str, Any]
    tensors: Tensors


def convert(
    folder: Path, file: Path, file_type: str, reads_json: bool, projector: bool = False
) -> None:
    """`file_type` is a name in `LlamaFileType`. Only the vocabulary is not the converter's."""

    def set_vocab() -> None:
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        tokens, merges = list(tokenizer["model"]["vocab"]), tokenizer["model"]["merges"]
        special = {token["content"] for token in tokenizer["added_tokens"]}
        writer = model.gguf_writer
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_list(tokens)
        writer.add_token_types([3 if token in special else 1 for token in tokens])
        writer.add_token_merges(merges)
        writer.add_bos_token_id(1)
        writer.add_eos_token_id(2)
        if (template := folder / "chat_template.jinja").exists():
            writer.add_chat_template(template.read_text())

    def read_json(*_: object, **__: object) -> object:
        return json.loads((folder / "config.json").read_text())

    base = conversion.ModelBase
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode())
        # It draws progress bars there.
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        if reads_json:
            stack.enter_context(mock.patch.object(base, "load_hparams", staticmethod(read_json)))
        settings = base.load_hparams(folder, False)
        part = conversion.ModelType["MMPROJ" if projector else "TEXT"]
        architecture = conversion.get_model_architecture(settings, part)
        family = conversion.get_model_class(architecture, mmproj=projector)
        model = family(folder, gguf.LlamaFileType[file_type], file, eager=True)
        # Mistral 3's class hands its work to another.
        model = getattr(model, "impl", model)
        stack.enter_context(mock.patch.object(model, "set_vocab", set_vocab, create=True))
        model.write()


def read(file: Path) -> Converted:
    reader = gguf.GGUFReader(file)
    is_projector = reader.fields["general.architecture"].contents() == "clip"
    kept = ["general.architecture", "general.type"] if is_projector else ["general.architecture"]
    metadata = {}
    for key, field in reader.fields.items():
        is_descriptive = key.startswith(("GGUF.", "general.", "tokenizer."))
        if key in kept or not is_descriptive:
            metadata[key] = as_json(key, [kind.name for kind in field.types], field.contents())
    return Converted(metadata, {tensor.name: np.array(tensor.data) for tensor in reader.tensors})


def as_json(key: str, types: list[str], value: object) -> object:
    """Only for types that can be told again from the JSON."""
    if types == ["FLOAT32"]:
        return float(str(np.array(value, np.float32)))
    if types == ["ARRAY", "FLOAT32"]:
        return [float(str(number)) for number in np.array(value, np.float32)]
    if types not in (["UINT32"], ["BOOL"], ["STRING"], ["ARRAY", "INT32"], ["ARRAY", "BOOL"]):
        raise ValueError(f"a recording cannot hold {key}, of type {types}")
    return value
