"""Runs lm-eval's three kinds of log-likelihood task on a server and on transformers."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from lm_eval import simple_evaluate

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = Path(__file__).with_name("questions.jsonl")
# In nats, for a whole continuation. The server's cache is in 16 bits, and transformers' is not.
TOLERANCE = 0.02

Score = tuple[float, bool | None]


def tasks() -> list[dict[str, Any]]:
    source = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(QUESTIONS)}},
        "test_split": "test",
        "doc_to_text": "text",
    }
    answer = " {{choices[label]}}"
    kinds = {
        "multiple_choice": {"doc_to_choice": "choices", "doc_to_target": "label"},
        "loglikelihood": {"doc_to_target": answer},
        "loglikelihood_rolling": {"doc_to_target": "{{text}}" + answer},
    }
    return [{**source, "task": kind, "output_type": kind, **more} for kind, more in kinds.items()]


def scores(backend: str, arguments: dict[str, Any], batch: int) -> dict[str, list[Score]]:
    """For each task, each request's log-likelihood and whether it is the greedy continuation."""
    results = simple_evaluate(
        backend, arguments, tasks(), batch_size=batch, device="cpu", bootstrap_iters=0
    )
    found: dict[str, list[Score]] = {}
    for task, samples in results["samples"].items():
        answers = [answer[0] for sample in samples for answer in sample["resps"]]
        found[task] = [it if isinstance(it, tuple) else (it, None) for it in answers]
    return found


def scores_of_server(binary: str) -> dict[str, list[Score]]:
    command = [binary, "serve", "-m", f"hf://{MODEL}", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            for line in server.stderr or []:
                log += line
                if "model loaded" in line:
                    break
            else:
                sys.exit(log)
            url = log.split("listening on ")[1].split()[0]
            arguments = {"model": MODEL, "base_url": f"{url}/v1/completions"}
            return scores("local-completions", arguments, batch=4)
        finally:
            server.kill()


def main() -> None:
    ours = scores_of_server(sys.argv[1])
    matches = True
    for task, theirs in scores("hf", {"pretrained": MODEL, "dtype": "float32"}, batch=1).items():
        pairs = list(zip(ours[task], theirs, strict=True))
        gap = max(abs(one[0] - other[0]) for one, other in pairs)
        greedy = sum(one[1] != other[1] for one, other in pairs)
        print(f"{task}: {len(pairs)} scores, at most {gap:.4f} apart; {greedy} greedy flags differ")
        matches &= gap <= TOLERANCE and greedy == 0
    sys.exit(0 if matches else "the server does not match transformers")


if __name__ == "__main__":
    main()
