"""Records what transformers and llama.cpp make of seeded models.

Usage: record_logits.py FOLDER [CASE...]

If KEEP_MODELS names a folder, each case's checkpoint and GGUF file stay in it.
"""

import dataclasses
import itertools
import json
import logging
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import checkpoint
import converter
import llama_cpp
import recording
from cases import CASES
from cases.case import Case
from checkpoint import Checkpoint, patched
from seeded import Floats
from views import Sources, expert_pattern

Entry = dict[str, Any]

# Both sides of the windows' ends, of the original contexts, and of the first segment of keys.
POSITIONS = [0, 1, 20, 46, 47, 48, 49, 129, 249, 255, 256, 304, 329]
# Log-probabilities are kept for every so many tokens.
TOKEN_STEP = 16
# llama.cpp looks GELU up in a table of half floats.
AGREEMENT = 0.005
# No router may come so near to another pick that rounding could decide.
MARGIN = 1e-4


def ask_llama_cpp(file: Path, case: Case, size: int, prompts: list[list[int]]) -> Floats:
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "--no-warmup", "-c", str(case.context)]
    rows = np.zeros((len(prompts), size), dtype=np.float32)
    with llama_cpp.serve(file, exact + case.llama_cpp_needs + case.flags) as post:
        for row, prompt in zip(rows, prompts, strict=True):
            body = {"prompt": prompt, "n_predict": 1, "n_probs": size, "logit_bias": [[300, 1e3]]}
            for token in post("/completion", body)["completion_probabilities"][0]["top_logprobs"]:
                row[token["id"]] = token["logprob"]
    return rows


def ask_transformers(folder: Path, case: Case) -> tuple[list[int], Floats]:
    """The first random tokens that leave every router its margin, and what follows each."""
    model = checkpoint.load(folder, patched(case.config, case.flags_as_config))
    size = model.config.get_text_config().vocab_size
    for seed in itertools.count(1):
        tokens = np.random.default_rng(seed).integers(3, size, case.tokens).tolist()
        rows, margin = checkpoint.run(model, tokens)
        if margin > MARGIN:
            break
    return tokens, rows


def by_layer(entries: Iterable[Entry], marker: str) -> list[Entry]:
    """Joins entries that differ only in their layer, whose number follows `marker` in a name."""
    groups: dict[str, Entry] = {}
    for entry in entries:
        text = json.dumps(entry)
        if match := re.search(rf"\b{marker}\.(\d+)\.", entry["name"]):
            text = re.sub(rf"\b(layers|blk)\.{match[1]}\.", r"\1.{layer}.", text)
        group = groups.setdefault(text, json.loads(text))
        if match:
            group["layers"] = sorted([*group.get("layers", []), int(match[1])])
    return [groups[text] for text in sorted(groups)]


def folder_recipes(written: Checkpoint) -> list[Entry]:
    counts = Counter(map(expert_pattern, written.tensors))
    entries = {}
    for name, values in written.tensors.items():
        pattern, (mean, deviation) = expert_pattern(name), written.sizes[name]
        entry = {"name": pattern, "shape": values.shape, "mean": mean, "deviation": deviation}
        entries[pattern] = entry | ({"experts": counts[pattern]} if pattern != name else {})
    return by_layer(entries.values(), "layers")


def convert(
    folder: Path, case: Case, written: Checkpoint, projector: bool = False
) -> tuple[dict[str, Any], list[Entry]]:
    """Writes a GGUF file, and gives its metadata and the recipes of its tensors."""
    file = folder / ("mmproj-model.gguf" if projector else "model.gguf")

    def converted(file_type: str) -> converter.Converted:
        converter.convert(folder, file, file_type, case.converter_reads_json, projector)
        return converter.read(file)

    sources = Sources(written.tensors)
    checkpoint.save(folder, sources.probe())
    probed = converted("ALL_F32").tensors
    checkpoint.save(folder, written.tensors)
    # This shows which tensors stay in F32 in a file of any type.
    halved = converted("MOSTLY_F16").tensors
    real = converted("ALL_F32")
    entries = (
        {"name": name, "shape": values.shape}
        | ({"stays_f32": True} if halved[name].dtype == np.float32 else {})
        | sources.describe(name, values, probed[name])
        for name, values in real.tensors.items()
    )
    return real.metadata, by_layer(entries, "blk")


def record(case: Case, folder: Path) -> dict[str, Any]:
    written = checkpoint.write(folder, case)
    metadata, gguf_recipes = convert(folder, case, written)
    positions = [position for position in POSITIONS if position < case.tokens]
    tokens, rows = ask_transformers(folder, case)
    first = expected = rows[positions]
    prompts = [tokens[: position + 1] for position in positions]
    second = ask_llama_cpp(folder / "model.gguf", case, first.shape[1], prompts)
    distance = np.abs(first - second).max()
    print(f"{case.name}: the oracles differ by {distance:.5f}; logits deviate by {first.std():.2f}")
    if case.difference:
        if distance < AGREEMENT:
            sys.exit(f"{case.name}: the oracles agree, so remove its difference")
        model = checkpoint.load(folder, patched(case.config, case.difference.config))
        expected = checkpoint.run(model, tokens)[0][positions]
    if not (unexplained := np.abs(expected - second).max()) < AGREEMENT:
        sys.exit(f"{case.name}: the oracles differ by {unexplained:.5f} for no known reason")

    def kept(rows: Floats) -> list[list[float]]:
        return [[round(float(number), 4) for number in row[::TOKEN_STEP]] for row in rows]

    return {
        "oracles": [f"transformers {transformers.__version__}", f"llama.cpp {llama_cpp.version()}"],
        "config": case.config,
        "config_as_saved_by_transformers": written.config_as_saved_by_transformers,
        "tensors": folder_recipes(written),
        "gguf_metadata": metadata,
        "gguf_tensors": gguf_recipes,
        "difference": case.difference and dataclasses.asdict(case.difference),
        "flags": case.flags,
        "context": case.context,
        "tokens": tokens,
        "positions": positions,
        "token_step": TOKEN_STEP,
        "transformers": kept(first),
        "llama_cpp": kept(second),
    }


def quiet() -> None:
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.disable(logging.WARNING)


def main() -> None:
    out, *names = sys.argv[1:]
    quiet()
    with tempfile.TemporaryDirectory() as temporary:
        for case in CASES:
            if case.name in names or not names:
                folder = Path(os.environ.get("KEEP_MODELS", temporary)) / case.name
                recording.save(Path(out) / f"{case.name}.json", record(case, folder))


if __name__ == "__main__":
    main()
