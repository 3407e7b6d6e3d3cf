"""Records what transformers, in float32, answers about two drawings with SmolVLM-256M-Instruct.

Usage: record_smolvlm.py FILE PENSTOCK_TINY_MODEL [MODEL]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, PreTrainedModel, ProcessorMixin

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTIONS = {
    "RIVER": "What word is written in the image?",
    "red-circle": "What is the color and the shape of the object?",
}
# In pixels: one tile, which `--image-max-tokens 64` asks for, and the model's own four.
LONGEST_EDGES = {"one": 512, "default": 2048}
MOST_TOKENS = 12
LIKELIEST = 5


def ask(
    model: PreTrainedModel, processor: ProcessorMixin, file: Path, question: str, edge: int
) -> dict[str, Any]:
    content = [{"type": "image"}, {"type": "text", "text": question}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    size = {"longest_edge": edge}
    inputs = processor(text=[text], images=[[Image.open(file)]], size=size, return_tensors="pt")
    result = model.generate(
        **inputs,
        do_sample=False,
        max_new_tokens=MOST_TOKENS,
        output_logits=True,
        return_dict_in_generate=True,
    )
    length = inputs["input_ids"].shape[1]
    tops = (row[0].log_softmax(-1).topk(LIKELIEST) for row in result.logits)
    return {
        "question": question,
        "max_tokens": MOST_TOKENS,
        "prompt_tokens": length,
        "answer": processor.decode(result.sequences[0, length:], skip_special_tokens=True),
        "likeliest": [
            [(int(token), round(float(value), 4)) for value, token in zip(*top, strict=True)]
            for top in tops
        ],
    }


def main() -> None:
    out, tiny_model, source = [*sys.argv[1:], MODEL][:3]
    model = AutoModelForImageTextToText.from_pretrained(source, dtype=torch.float32)
    processor = AutoProcessor.from_pretrained(source)
    lines = []
    with tempfile.TemporaryDirectory() as temporary:
        file = Path(temporary) / "drawing.png"
        for tiles, edge in LONGEST_EDGES.items():
            for drawing, question in QUESTIONS.items():
                subprocess.run([tiny_model, "drawing", file, drawing], check=True)
                answer = ask(model, processor, file, question, edge)
                print(f"{drawing}, {tiles}: {answer['answer']}", flush=True)
                lines.append(json.dumps({"drawing": drawing, "tiles": tiles} | answer) + "\n")
    Path(out).write_text("".join(lines))


if __name__ == "__main__":
    main()
