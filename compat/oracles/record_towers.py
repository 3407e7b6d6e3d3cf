"""Records what transformers' processors and models make of pictures, on seeded weights.

Usage: record_towers.py FOLDER [CASE...]

If KEEP_MODELS names a folder, each case's checkpoint and GGUF files stay in it.
"""

import itertools
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from transformers import AutoProcessor, PreTrainedModel, ProcessorMixin

import checkpoint
import recording
import seeded
from cases.towers import CASES, TowerCase
from record_logits import MARGIN, TOKEN_STEP, convert, folder_recipes, quiet

Size = tuple[int, int]

# A `{}` stands for a picture, whose width and height follow.
PROMPTS: list[tuple[str, list[Size]]] = [
    (
        "Compare\n\n{} with the mill {}\nand say which of the two has more water in it.",
        [(101, 67), (23, 31)],
    ),
    ("{}{}Wide and tall", [(997, 5), (7, 601)]),
    ("One dot: {}, and a large one: {}?", [(1, 1), (409, 541)]),
]
# Only the number of tokens is recorded for these.
MORE_SIZES: list[Size] = [
    *[(2, 1), (16, 16), (48, 80), (80, 48), (176, 176), (177, 44), (89, 177), (240, 168)],
    *[(255, 257), (640, 480), (1080, 1920), (200, 1), (201, 1), (3, 4001), (4099, 37)],
]
# The testkit has one that also takes tools.
TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{{ 'PICTURE' if part.type == 'image' else part.text }}{% endfor %}{% endif %}"
    "{{ '<|im_end|>\\n' }}{% endfor %}{{ '<|im_start|>assistant\\n' }}"
)


def write_processor(folder: Path, tower: TowerCase) -> None:
    settings = json.loads((folder / "tokenizer_config.json").read_text()) | tower.tokenizer_config
    settings |= {"pad_token": "<|endoftext|>", "tokenizer_class": "PreTrainedTokenizerFast"}
    for name, value in (tower.files | {"tokenizer_config.json": settings}).items():
        (folder / name).write_text(json.dumps(value, indent=2))
    (folder / "chat_template.jinja").write_text(TEMPLATE.replace("PICTURE", tower.spelling))


def rounded(numbers: torch.Tensor) -> list[float]:
    return [round(number, 4) for number in numbers.tolist()]


def runs(tokens: list[int]) -> list[tuple[int, int]]:
    """Each token, and how often it comes in a row."""
    return [(token, len(list(run))) for token, run in itertools.groupby(tokens)]


def ask(
    model: PreTrainedModel,
    processor: ProcessorMixin,
    text: str,
    pictures: list[tuple[int, int, int]],
) -> dict[str, Any] | None:
    """Nothing, if a router came so near to another pick that rounding could decide."""
    images = [Image.fromarray(seeded.picture(*picture)) for picture in pictures]
    inputs = processor(text=[text], images=[images], return_tensors="pt")
    decoder = getattr(model.model, "text_model", None) or model.model.language_model
    seen: dict[str, torch.Tensor] = {}
    hook = decoder.register_forward_pre_hook(lambda _, __, kw: seen.update(kw), with_kwargs=True)
    margins = checkpoint.Margins()
    with torch.no_grad(), margins, hook:
        rows = model(**inputs, use_cache=False).logits[0].log_softmax(-1)
    if margins.narrowest < MARGIN:
        return None
    tokens = inputs["input_ids"][0]
    is_row = tokens == model.config.image_token_id
    embeddings = seen["inputs_embeds"][0][is_row]
    at = torch.arange(len(embeddings))
    # Both sides of some of the tiles' ends, some places between, and the last.
    edges = (is_row[1:] != is_row[:-1]).nonzero().flatten().tolist()
    ends = [edge + side for edge in edges[:2] + edges[-2:] for side in (0, 1)]
    positions = sorted({*ends, *range(len(tokens) - 1, 0, -(len(tokens) // 4))})
    print(f"  embeddings deviate by {embeddings.std(0).mean():.2f}, logits by {rows.std():.2f}")
    return {
        "text": text,
        "pictures": pictures,
        "token_runs": runs(tokens.tolist()),
        # One number of each, from each column in turn.
        "embeddings": rounded(embeddings[at, at % embeddings.shape[1]]),
        "positions": positions,
        "token_step": TOKEN_STEP,
        "transformers": [rounded(rows[position, ::TOKEN_STEP]) for position in positions],
    }


def token_count(processor: ProcessorMixin, spelling: str, size: Size) -> int | None:
    """Nothing, if the processor refuses the size."""
    try:
        inputs = processor(text=[spelling], images=[[Image.new("RGB", size)]])
    except ValueError as error:
        print(f"  {size} is refused: {error}")
        return None
    return len(inputs["input_ids"][0])


def record(tower: TowerCase, folder: Path) -> dict[str, Any]:
    case = tower.case
    print(case.name)
    written = checkpoint.write(folder, case)
    write_processor(folder, tower)
    metadata, recipes = convert(folder, case, written)
    projector_metadata, projector_recipes = convert(folder, case, written, projector=True)
    model, processor = checkpoint.load(folder, case.config), AutoProcessor.from_pretrained(folder)
    seeds = itertools.count(1)
    prompts = []
    for pattern, sizes in PROMPTS:
        text, prompt = pattern.replace("{}", tower.spelling), None
        while prompt is None:
            prompt = ask(model, processor, text, [(*size, next(seeds)) for size in sizes])
        prompts.append(prompt)
    with tempfile.TemporaryDirectory() as temporary:
        processor.save_pretrained(temporary)
        resaved = json.loads((Path(temporary) / "processor_config.json").read_text())
    return {
        "oracles": [f"transformers {transformers.__version__}"],
        "config": case.config,
        "config_as_saved_by_transformers": written.config_as_saved_by_transformers,
        "files": tower.files,
        "processor_as_saved_by_transformers": resaved,
        "marks": case.marks,
        "spelling": tower.spelling,
        "tokenizer_config": tower.tokenizer_config,
        "min_tokens": tower.min_tokens,
        "max_tokens": tower.max_tokens,
        "tensors": folder_recipes(written),
        "gguf_metadata": metadata,
        "gguf_tensors": recipes,
        "projector_metadata": projector_metadata,
        "projector_tensors": projector_recipes,
        "token_counts": [(*it, token_count(processor, tower.spelling, it)) for it in MORE_SIZES],
        "prompts": prompts,
    }


def main() -> None:
    out, *names = sys.argv[1:]
    quiet()
    with tempfile.TemporaryDirectory() as temporary:
        for tower in CASES:
            if (name := tower.case.name) in names or not names:
                folder = Path(os.environ.get("KEEP_MODELS", temporary)) / name
                recording.save(Path(out) / f"{name}.json", record(tower, folder))


if __name__ == "__main__":
    main()
