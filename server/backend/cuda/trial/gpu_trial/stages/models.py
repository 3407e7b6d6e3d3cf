"""Writes random models of the largest shape that fits the card, the disk and the time."""

import shutil
from dataclasses import asdict

from .. import programs
from ..context import Context, Problem
from ..journal import Outcome
from ..shapes import GIB, Shape, Sizes

# Each type's file, and the test that writes it.
FILES = {"BF16": ("bf16", "large::write_bf16"), "Q4_K_M": ("q4_k_m.gguf", "large::write_q4_k_m")}
DISK_BYTES_PER_WEIGHT = 2.7
# The rest of the time is kept for a smaller shape.
SHARE_OF_TIME = 0.7


def card_bytes(shape: Shape, sizes: Sizes) -> int:
    """The oracle's weights in f32, or the server's with its cache, and room to work."""
    streams = max(sizes.streams) * (sizes.context + 3 * sizes.generated)
    cache = max(sizes.far_bytes, streams * shape.cache_bytes_per_token())
    # In f32, transformers holds a few copies of all the scores of a layer's attention.
    scores = 4 * shape.heads * max(sizes.rows) ** 2
    return max(4 * shape.weights() + 4 * scores, 2 * shape.weights() + cache + scores)


def fitting(context: Context) -> list[Shape]:
    """The largest first. A card that could not be asked is taken to be large."""
    free = min((card["free_bytes"] for card in context.recall("card")), default=80 * GIB)
    shapes = [it for it in context.sizes.shapes if card_bytes(it, context.sizes) <= free]
    if not shapes:
        raise Problem(f"no shape fits the card's {free >> 20} MiB of free memory")
    return shapes


def write(context: Context) -> None:
    disk, folder = shutil.disk_usage(context.scratch).free, context.scratch / "models"
    reason = "the card"
    for shape in fitting(context):
        if DISK_BYTES_PER_WEIGHT * shape.weights() > disk:
            reason = "the disk"
        elif write_in_time(context, shape):
            break
        else:
            reason = "the time"
            shutil.rmtree(folder, ignore_errors=True)
    else:
        raise Problem(f"no shape fits {reason}; name a larger or faster folder with --scratch")
    for weights, (file, _) in FILES.items():
        context.record("model", weights=weights, file=f"models/{file}", shape=asdict(shape))
        context.check(weights, Outcome.PASSED)
    limit = "" if shape == context.sizes.shapes[0] else f", the largest that fits {reason}"
    context.note(f"the shape of {shape.name}{limit}")


def write_in_time(context: Context, shape: Shape) -> bool:
    folder, finished = context.scratch / "models", []
    folder.mkdir(exist_ok=True)
    kept = (1 - SHARE_OF_TIME) * context.seconds_left()

    def write_one(names: tuple[str, str]) -> None:
        command, seconds = programs.test(names[1]), context.seconds_left() - kept
        variables = {"MODEL": folder / names[0], "SHAPE": shape.sizes()}
        finished.append(programs.run(context, command, seconds, **variables))

    programs.in_parallel(write_one, FILES.values())
    if any(it.outcome() == Outcome.TIMED_OUT for it in finished):
        return False
    for it in finished:
        it.require()
    return True
