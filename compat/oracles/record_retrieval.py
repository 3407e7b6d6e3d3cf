"""Records what sentence-transformers, transformers and llama.cpp make of small retrieval models.

Usage: record_retrieval.py FOLDER [CASE...]

LLAMA_CPP names the checkout that holds llama.cpp's converter.
"""

import base64
import importlib
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import llama_cpp
import recording
from retrieval_models import CASES, Case
from seeded import Floats, uniform

# The converter needs the `gguf` package of its own checkout.
sys.path[:0] = [os.environ["LLAMA_CPP"], os.path.join(os.environ["LLAMA_CPP"], "gguf-py")]
gguf = importlib.import_module("gguf")
conversion = importlib.import_module("conversion")

LONG = "The valve opens at noon, and water runs down the pipe to the wheel. " * 4 + "Paris."
TEXTS = [
    "A penstock feeds the turbine.",
    "Cafe\u0301 \ufb01ne\u2122  \u6771\u4eac \u2603\u2603!",
    LONG,
]
QUERY = "What carries the water?"
INSTRUCTION = "Is it about a pipe?"
# From Qwen3-Reranker's model card.
QWEN_PROMPT = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: {}\n<Query>: {}\n<Document>: {}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)
QWEN_TASK = "Given a web search query, retrieve relevant passages that answer the query"


def save(case: Case, folder: Path) -> None:
    tokenizer = case.tokenizer(folder)
    tokenizer.chat_template = case.chat_template
    tokenizer.save_pretrained(folder)
    family = getattr(transformers, case.model_class)
    family(family.config_class(vocab_size=len(tokenizer), **case.config)).save_pretrained(folder)
    if case.chat_template:
        reranker = CrossEncoder(str(folder), prompts=case.prompts, default_prompt_name="query")
        reranker[0].processing_kwargs = {"chat_template": {"add_generation_prompt": True}}
        reranker.save(str(folder), create_model_card=False)
    elif case.pooling:
        width = case.config["hidden_size"]
        steps = [modules.Transformer(str(folder)), modules.Pooling(width, case.pooling)]
        for outputs, is_full in case.dense:
            steps.append(
                modules.Dense(width, outputs, is_full, torch.nn.Tanh() if is_full else None)
            )
            width = outputs
        embedder = SentenceTransformer(modules=[*steps, modules.Normalize()], prompts=case.prompts)
        embedder.save(str(folder), create_model_card=False)


def seed(folder: Path) -> tuple[dict[str, Any], dict[tuple[str, str], Floats]]:
    """Gives each tensor values that follow from its name. Returns their recipes, and them."""
    recipes: dict[str, Any] = {}
    values = {}
    for path in sorted(folder.rglob("*.safetensors")):
        file, tensors = str(path.relative_to(folder)), load_file(path)
        for name, initial in sorted(tensors.items()):
            is_table = initial.ndim == 1 or "relative_attention" in name
            mean, deviation = float(initial.min() == 1), 0.25 if initial.ndim == 1 else 1.0
            deviation = deviation if is_table else round(1.5 * initial.shape[1] ** -0.5, 3)
            numbers = uniform(name, initial.size) * np.float32(deviation) + np.float32(mean)
            tensors[name] = values[file, name] = numbers.reshape(initial.shape)
            recipes.setdefault(file, {})[name] = [initial.shape, mean, deviation]
        save_file(tensors, path, {"format": "pt"})
    return recipes, values


def convert(folder: Path, file: Path) -> None:
    settings = conversion.ModelBase.load_hparams(folder, False)
    family = conversion.get_model_class(settings["architectures"][0])
    # It knows a pre-tokenizer by the ids of a released vocabulary.
    words = {"qwen3": "qwen2", "roberta": "roberta-bpe"}.get(settings["model_type"], "bert-bge")
    with mock.patch.object(family, "get_vocab_base_pre", return_value=words):
        options = {"eager": True, "sentence_transformers_dense_modules": True}
        family(folder, gguf.LlamaFileType.ALL_F32, file, **options).write()


def origin(converted: Floats, values: dict[tuple[str, str], Floats]) -> dict[str, Any]:
    """The rows of a folder's tensor that it is, and what was added to them."""
    for (file, name), tensor in values.items():
        for offset in (0, 1):
            known = {row.tobytes(): at for at, row in enumerate(np.atleast_2d(tensor + offset))}
            rows = [known.get(row.tobytes()) for row in np.atleast_2d(converted)]
            if None not in rows:
                first = rows[0] or 0
                is_run = rows == list(range(first, first + len(rows)))
                runs = [[first, len(rows)]] if is_run else [[row, 1] for row in rows]
                return {"file": file, "name": name, "runs": runs, "offset": offset}
    raise ValueError("the converter made a tensor in a new way")


def describe(file: Path, values: dict[tuple[str, str], Floats]) -> dict[str, Any]:
    reader = gguf.GGUFReader(file)
    skipped = ("GGUF.", "general.")
    keys = [key for key in reader.fields if "architecture" in key or not key.startswith(skipped)]
    return {
        "metadata": {key: reader.fields[key].contents() for key in keys},
        "tensors": {
            tensor.name: origin(np.array(tensor.data), values) for tensor in reader.tensors
        },
    }


def embeddings(case: Case, folder: Path) -> list[tuple[dict[str, Any], Any]]:
    model = SentenceTransformer(str(folder))
    asked = [{}, *({"prompt_name": name} for name in case.prompts)]
    return [({"input": TEXTS} | it, model.encode(TEXTS, batch_size=1, **it)) for it in asked]


def scores(case: Case, folder: Path) -> list[tuple[dict[str, Any], Any]]:
    body: dict[str, Any] = {"query": QUERY, "documents": TEXTS}
    pairs = [(QUERY, text) for text in TEXTS]
    if not case.model_class.startswith("Qwen"):
        return [(body, CrossEncoder(str(folder)).predict(pairs, activation_fn=torch.nn.Identity()))]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = getattr(transformers, case.model_class).from_pretrained(folder)

    def score(text: str, instruction: str | None) -> float:
        if case.chat_template:
            reranker, raw = CrossEncoder(str(folder)), torch.nn.Identity()
            return float(
                reranker.predict([(QUERY, text)], prompt=instruction, activation_fn=raw)[0]
            )
        prompt = QWEN_PROMPT.format(instruction or QWEN_TASK, QUERY, text)
        logits = model(**tokenizer(prompt, return_tensors="pt")).logits[0]
        yes, no = tokenizer.convert_tokens_to_ids(["yes", "no"])
        return float(logits[0] if logits.ndim == 1 else logits[-1, yes] - logits[-1, no])

    usual = torch.tensor([score(text, None) for text in TEXTS]).sigmoid()
    instructed = body | {"instruction": INSTRUCTION, "raw_scores": True}
    return [(body, usual), (instructed, [score(text, INSTRUCTION) for text in TEXTS])]


def of_llama_cpp(case: Case, file: Path, body: dict[str, Any]) -> list[Any]:
    flags = ["--embedding" if case.pooling else "--rerank", "-c", "512", "-ub", "512"]
    with llama_cpp.serve(file, [*flags, "-fa", "off", "-ctk", "f32", "-ctv", "f32"]) as post:
        if case.pooling:
            return [item["embedding"] for item in post("/v1/embeddings", body)["data"]]
        results = sorted(post("/v1/rerank", body)["results"], key=lambda it: it["index"])
        return [result["relevance_score"] for result in results]


def rounded(numbers: object) -> list[Any]:
    return list(np.array(numbers, dtype=np.float64).round(6).tolist())


def record(case: Case, folder: Path) -> dict[str, Any]:
    save(case, folder)
    recipes, values = seed(folder)
    paths = {str(path.relative_to(folder)): path for path in sorted(folder.rglob("*.*"))}
    answers = (embeddings if case.pooling else scores)(case, folder)
    fields = {
        "json": {it: json.loads(path.read_text()) for it, path in paths.items() if ".json" in it},
        "base64": {
            name: base64.b64encode(path.read_bytes()).decode()
            for name, path in paths.items()
            if name.endswith((".bpe.model", ".jinja"))
        },
        "tensors": recipes,
        "requests": [[body, rounded(answer)] for body, answer in answers],
    }
    if case.has_gguf:
        file = folder / "model.gguf"
        convert(folder, file)
        fields["gguf"] = describe(file, values)
        fields["llama_cpp"] = rounded(of_llama_cpp(case, file, answers[0][0]))
        gap = np.abs(np.array(fields["llama_cpp"]) - np.array(answers[0][1])).reshape(
            len(TEXTS), -1
        )
        print(f"{folder.name}: llama.cpp differs by {gap.max(axis=1)}")
    return fields


def main(out: Path, names: list[str]) -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for name in names or CASES:
        with tempfile.TemporaryDirectory() as temporary:
            # The converter knows a reranker by the name of its folder.
            folder = Path(temporary) / name
            folder.mkdir()
            recording.save(out / f"{name}.json", record(CASES[name], folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
