"""Times `penstock serve` over loopback, and checks that its tokens do not depend on the load."""

import random
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .. import client, programs
from ..context import Context, Problem, passed_if
from ..journal import Record
from ..shapes import ROUNDS, Shape
from ..speeds import prompt_load, streams_load

GREEDY = {"temperature": 0}
# The default samplers.
SAMPLED = {"seed": 1}
# Those before it are control tokens and bytes.
FIRST_WORD = 259
# In a round, however slow the card is.
LEAST_GENERATED = 8
Q4_K_BYTES_PER_WEIGHT = 144 / 256


def measure(context: Context, kernels: str, weights: str) -> None:
    (model, shape), sizes = context.model(weights), context.sizes
    # The simple kernels would take minutes over the rest.
    most = 1 if kernels == "simple" else None
    prompts, streams = sizes.prompts[:most], sizes.streams[:most]
    # With room for the last round's blocks, so that they push no prompt out of the cache.
    positions = max(streams) * (sizes.context + sizes.generated + 160) + max(prompts)
    flags = f"--cuda-kernels {kernels} -np {max(streams)} -kvu -c {positions}"
    flags += f" -b {max(prompts)} -ub {max(prompts)}"
    if weights == "BF16":
        weight_bytes = 2.0 * (shape.weights() - shape.table_weights())
    else:
        weight_bytes = model.stat().st_size - Q4_K_BYTES_PER_WEIGHT * shape.table_weights()

    with serving(context, model, flags.split()) as port:
        bench = Bench(context, port, shape, kernels, weights, weight_bytes)
        for length in prompts:
            bench.time_prompt(length)
        loads = [(count, GREEDY) for count in streams]
        loads += [(max(streams), SAMPLED)] if (kernels, weights) == ("tuned", "BF16") else []
        texts = []
        for index, (count, sampling) in enumerate(loads):
            text = bench.time_streams(count, sampling, share=1 / (len(loads) - index))
            texts += [text] if sampling == GREEDY else []
        if len(texts) > 1:
            is_same = all(len(set(tokens)) == 1 for tokens in zip(*texts, strict=False))
            detail = f"the first stream's tokens differ among {streams} streams"
            context.check("company", passed_if(is_same), "" if is_same else detail, kernels)


@contextmanager
def serving(context: Context, model: Path, flags: list[str]) -> Iterator[int]:
    """Gives the port."""
    command = [programs.SERVER, "serve", "-m", str(model), "--device", "CUDA0", *flags]
    command += ["--host", "127.0.0.1", "--port", "0"]
    log, start = context.scratch / f"{context.stage}.log", time.monotonic()
    with log.open("wb") as file:
        process = subprocess.Popen(
            command, env=programs.environment(context), stdout=file, stderr=file
        )
    try:
        while "model loaded" not in (said := log.read_text("utf-8", "replace")):
            if process.poll() is not None:
                last_line = log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
                raise Problem(f"the server ended with status {process.returncode}: {last_line}")
            if context.seconds_left() <= 0:
                raise TimeoutError("the server did not start in time")
            time.sleep(0.05)
        mapped = Path(f"/proc/{process.pid}/maps").read_text("utf-8", "replace")
        libraries = sorted(set(re.findall(r"/.*/lib(?:cuda|nvrtc).*", mapped)))
        context.record("server", libraries=libraries, seconds_to_load=time.monotonic() - start)
        yield int(re.findall(r"listening on http://127\.0\.0\.1:(\d+)", said)[0])
    finally:
        process.kill()
        programs.log(f"--- {' '.join(command)}", log.read_text("utf-8", "replace"))
        # The next stage needs its memory.
        process.wait()


@dataclass(frozen=True)
class Bench:
    context: Context
    port: int
    shape: Shape
    kernels: str
    weights: str
    # What a step reads of the weights.
    weight_bytes: float

    def prompt(self, seed: int, length: int) -> list[int]:
        words = range(FIRST_WORD, self.shape.vocabulary)
        return random.Random(seed).choices(words, k=length)

    def complete(self, requests: list[Record]) -> client.Round:
        return client.complete(self.port, requests, self.context.seconds_left())

    def record(self, load: str, rates: list[float], **fields: object) -> None:
        whose = {"kernels": self.kernels, "weights": self.weights}
        self.context.record("speed", **whose, load=load, rates=rates, **fields)

    def time_prompt(self, length: int) -> None:
        """From the request to its one token. Each round has a new prompt, which nothing caches."""
        rates = []
        for index in range(1 + ROUNDS):
            prompt = self.prompt(length * 1000 + index, length)
            request = {"prompt": prompt, "n_predict": 1, "cache_prompt": False, **GREEDY}
            [stream] = self.complete([request]).streams
            timings = stream.frames()[-1]["timings"]
            if (timings["cache_n"], timings["prompt_n"]) != (0, length):
                raise Problem(f"the server did not read all of a prompt of {length}: {timings}")
            rates.append(length / (stream.first_token_at - stream.sent))
        # The layers' matrices alone, without attention.
        flops = 2 * self.shape.layer_weights()
        load = prompt_load(length)
        self.record(load, rates[1:], ceiling="cuBLAS", cost_per_token=flops, client_load=0)

    def warm_up(self, prompts: list[list[int]], sampling: Record, share: float) -> int:
        """Caches the prompts. Returns how many tokens each round has time for on this card."""
        most = self.context.sizes.generated
        least = min(most, LEAST_GENERATED)
        self.complete([{"prompt": it, "n_predict": 1, **sampling} for it in prompts])
        start = time.monotonic()
        self.complete([{"prompt": it, "n_predict": least, **sampling} for it in prompts])
        seconds_per_token = (time.monotonic() - start) / least
        seconds_per_round = share * self.context.seconds_left() / (ROUNDS + 1)
        return max(least, min(most, int(seconds_per_round / seconds_per_token)))

    def time_streams(self, count: int, sampling: Record, share: float) -> list[int]:
        """From the first token of any stream to the last, in a `share` of the stage's time.

        The streams share no prefix. Returns the first one's tokens.
        """
        length = self.context.sizes.context - self.context.sizes.generated // 2
        prompts = [self.prompt(index, length) for index in range(count)]
        generated = self.warm_up(prompts, sampling, share)
        requests = [{"prompt": it, "n_predict": 1 + generated, **sampling} for it in prompts]
        rates, texts, client_load, reread = [], [], 0.0, 0
        for _ in range(ROUNDS):
            done = self.complete(requests)
            answers = [stream.frames() for stream in done.streams]
            if any(frames[-1]["tokens_predicted"] != 1 + generated for frames in answers):
                raise Problem("a stream ended early")
            reread = max(reread, *(frames[-1]["timings"]["prompt_n"] for frames in answers))
            start = min(stream.first_token_at for stream in done.streams)
            seconds = max(stream.ended for stream in done.streams) - start
            tokens = sum(it[-1]["tokens_predicted"] - it[0]["tokens_predicted"] for it in answers)
            rates.append(tokens / seconds)
            texts.append([[token for frame in it for token in frame["tokens"]] for it in answers])
            client_load = max(client_load, done.client_load)

        load = streams_load(count) + ("" if sampling == GREEDY else ", sampled")
        cache_bytes = (length + generated / 2) * self.shape.cache_bytes_per_token()
        cost = self.weight_bytes / count + cache_bytes
        measured = {"cost_per_token": cost, "client_load": client_load, "generated": generated}
        self.record(load, rates, ceiling="bandwidth", **measured)
        if reread > 1:
            self.context.note(f"{load}: {reread} tokens of a prompt were read again while timed")
        is_same = all(text == texts[0] and all(text) for text in texts)
        detail = "" if is_same else "the rounds gave different tokens, or none"
        self.context.check(load, passed_if(is_same), detail, self.kernels)
        return texts[0][0]
