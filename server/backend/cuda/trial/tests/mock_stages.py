"""Stages that behave as they are told to."""

import os
import subprocess
import threading

from gpu_trial.context import Context, NotRun
from gpu_trial.journal import Outcome


def check(context: Context, outcome: str, kernels: str = "", name: str = "sums") -> None:
    context.check(name, Outcome(outcome), "2 and 2 made 5", kernels)


def do_nothing(context: Context) -> None:
    pass


def hang(context: Context) -> None:
    threading.Event().wait()


def crash(context: Context) -> None:
    context.check("before the crash", Outcome.PASSED)
    os._exit(7)


def lack_a_tool(context: Context) -> None:
    raise NotRun("there is no hammer")


def refuse(context: Context) -> None:
    context.record("refusal", text="this is no GPU")


def leave_a_child(context: Context) -> None:
    """The child holds the pipe `child` open for as long as it lives."""
    with (context.scratch / "child").open("wb") as pipe:
        subprocess.Popen(["sleep", "3600"], stdout=pipe)
    context.check("started", Outcome.PASSED)
