"""Nsight Compute's counters for the three costliest kernels, in one layer of the large model."""

import re
from dataclasses import replace

from .. import machine, programs
from ..context import Context, NotRun, Problem
from .models import fitting

# Hopper has its own for many rows.
KERNELS = ("multiply_few", "multiply_(tiles|warpgroups)", "flash_attend")
SECTIONS = (
    "SpeedOfLight",
    "LaunchStats",
    "Occupancy",
    "ComputeWorkloadAnalysis",
    "MemoryWorkloadAnalysis",
    "SchedulerStats",
    "WarpStateStats",
)
MOST_LAUNCHES = 32
# ncu saves and restores all memory for each pass, so the model is kept small.
MOST_TOKENS = 8192


def measure(context: Context) -> None:
    ncu = machine.find_tool("ncu")
    if not ncu and not context.is_stand_in:
        raise NotRun("ncu is not installed")
    shape, model = fitting(context)[0], context.scratch / "one-layer"
    shape = replace(shape, layers=1, vocabulary=min(shape.vocabulary, MOST_TOKENS))
    writer = programs.test("large::write_bf16")
    programs.run(context, writer, MODEL=model, SHAPE=shape.sizes()).require()

    watcher = [] if context.is_stand_in else [str(ncu), *options()]
    command = watcher + programs.test("large::a_prompt_then_one_stream_then_many")
    rows = (max(context.sizes.streams), context.sizes.context)
    finished = programs.run(context, command, MODEL=model, KERNELS="tuned", ROWS=rows)
    (context.out / "profile.txt").write_text(finished.output, "utf-8")
    if refusal := re.search(r"^==ERROR== (.*)", finished.output, re.MULTILINE):
        raise Problem(f"ncu: {refusal[1]}")
    finished.require()
    if context.is_stand_in:
        raise NotRun("ncu needs a GPU, so only its workload ran")
    if missing := [kernel for kernel in KERNELS if not re.search(kernel, finished.output)]:
        raise Problem(f"ncu saw no launch of {', '.join(missing)}")
    context.note("see profile.txt")


def options() -> list[str]:
    # The card's clocks are not the trial's to change.
    chosen = ["--clock-control", "none", "--launch-count", str(MOST_LAUNCHES)]
    chosen += ["--kernel-name", f"regex:{'|'.join(KERNELS)}", "--print-details", "all"]
    return chosen + [word for section in SECTIONS for word in ("--section", section)]
