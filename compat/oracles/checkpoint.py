"""Writes a case as a Hugging Face folder, and runs transformers on it."""

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file, save_file
from transformers import PreTrainedModel

import placeholder
import seeded
from cases.case import Case, Config, Sizes
from seeded import Floats, Tensors


@dataclass
class Checkpoint:
    tensors: Tensors
    # Each tensor's mean and deviation.
    sizes: Sizes
    config_as_saved_by_transformers: Config


def patched(config: Config, patch: Config) -> Config:
    """Sets the patch's keys, within nested objects too."""
    result = dict(config)
    for key, value in patch.items():
        is_nested = isinstance(value, dict) and isinstance(config.get(key), dict)
        result[key] = patched(config[key], value) if is_nested else value
    return result


def classes(config: Config) -> tuple[Any, Any]:
    """The model's class and its settings, by the architecture: Kimi K2's type is unknown."""
    model = getattr(transformers, config["architectures"][0])
    known = copy.deepcopy(config) | {"model_type": model.config_class.model_type}
    return model, model.config_class.from_dict(known)


def write(folder: Path, case: Case) -> Checkpoint:
    """Writes seeded weights under the names that transformers saves."""
    model, config = classes(case.config)
    model(config).save_pretrained(folder)
    resaved = json.loads((folder / "config.json").read_text())
    initial = case.layout(load_file(folder / "model.safetensors"))
    chosen = dict(case.sizes)
    if any("lm_head" in name for name in initial):
        chosen.setdefault(r"embed_tokens\.|backbone\.embedding", (0.0, 1.0))
    sizes = {name: seeded.size(name, values, chosen) for name, values in initial.items()}
    tensors = {name: seeded.weights(name, initial[name].shape, *sizes[name]) for name in initial}
    save(folder, tensors)
    (folder / "config.json").write_text(json.dumps(case.config, indent=2))
    placeholder.write_tokenizer(folder, config.get_text_config().vocab_size, case.marks)
    return Checkpoint(tensors, sizes, resaved)


def save(folder: Path, tensors: Tensors) -> None:
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def load(folder: Path, config: Config) -> PreTrainedModel:
    model, settings = classes(config)
    loaded, report = model.from_pretrained(
        folder,
        config=settings,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
    )
    if report["missing_keys"]:
        raise ValueError(f"transformers found no {report['missing_keys']}")
    return loaded


class Margins(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Finds how near a router came to another pick, as a share of the last pick's score."""

    narrowest = 1.0

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        result = function(*args, **kwargs or {})
        if function in (torch.topk, torch.Tensor.topk):
            count, scores = result[0].shape[-1], args[0].sort(descending=True).values
            if count < scores.shape[-1]:
                gaps = (scores[..., count - 1] - scores[..., count]) / scores[..., count - 1]
                self.narrowest = min(self.narrowest, float(gaps.abs().min()))
        return result


def run(model: PreTrainedModel, tokens: list[int]) -> tuple[Floats, float]:
    """The log-probabilities after each token, and the routers' narrowest margin."""
    margins = Margins()
    with torch.no_grad(), margins:
        logits = model(torch.tensor([tokens]), use_cache=False).logits[0]
    return np.array(logits.log_softmax(-1).numpy(), dtype=np.float32), margins.narrowest
