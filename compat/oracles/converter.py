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

import placeholder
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


def convert(folder: Path, file: Path, file_type: str, reads_json: bool, **options: Any) -> None:
    """`file_type` is a name in `LlamaFileType`. Only the vocabulary is not the converter's."""

    def set_vocab(model: Any) -> None:
        placeholder.add_to_gguf(model.gguf_writer, model.hparams["vocab_size"])

    def read_json(*_: object, **__: object) -> Any:
        return json.loads((folder / "config.json").read_text())

    base = conversion.ModelBase
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode())
        # It draws progress bars there.
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        if reads_json:
            stack.enter_context(mock.patch.object(base, "load_hparams", staticmethod(read_json)))
        settings = base.load_hparams(folder, False)
        architecture = conversion.get_model_architecture(settings, conversion.ModelType.TEXT)
        family = conversion.get_model_class(architecture)
        model = family(folder, gguf.LlamaFileType[file_type], file, eager=True, **options)
        # Mistral 3's class hands its work to another.
        model = getattr(model, "impl", model)
        stack.enter_context(mock.patch.object(type(model), "set_vocab", set_vocab))
        model.write()


def read(file: Path) -> Converted:
    reader = gguf.GGUFReader(file)
    metadata = {}
    for key, field in reader.fields.items():
        is_descriptive = key.startswith(("GGUF.", "general.", "tokenizer."))
        if key == "general.architecture" or not is_descriptive:
            metadata[key] = value(field)
    return Converted(metadata, {tensor.name: np.array(tensor.data) for tensor in reader.tensors})


def value(field: Any) -> Any:
    """As JSON, from which the type can be told again."""
    types = [kind.name for kind in field.types]
    if types == ["FLOAT32"]:
        return float(str(np.float32(field.contents())))
    if types not in (["UINT32"], ["BOOL"], ["STRING"], ["ARRAY", "INT32"], ["ARRAY", "BOOL"]):
        raise ValueError(f"a recording cannot hold {field.name}, of type {types}")
    return field.contents()
