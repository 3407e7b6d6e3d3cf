"""Runs each stage in a process group of its own, and ends the group at the stage's deadline."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

from .context import HOME, Run
from .journal import BAD, Journal, Outcome, Record, select
from .plan import Role, Stage

# A process that waits on a hung GPU may not even die.
SECONDS_TO_DIE = 2


def run_stages(run: Run, stages: list[Stage], deadline: float) -> None:
    """Each stage gets its share of the time that is left, so a quick one helps the later ones."""
    journal = Journal(run.out)
    for index, stage in enumerate(stages):
        start = time.monotonic()
        share = stage.seconds / sum(later.seconds for later in stages[index:])
        status = run_stage(run, stage, start + share * (deadline - start))
        seconds = round(time.monotonic() - start, 1)
        records = [record for record in journal.read() if record["stage"] == stage.name]
        outcome, detail = conclude(stage, status, records)
        ending = {"outcome": outcome, "detail": detail, "seconds": seconds}
        journal.append({"stage": stage.name, "kind": "stage", **ending})
        print(f"{stage.name}: {outcome.value} ({seconds} s)", file=sys.stderr, flush=True)
        if select(records, "refusal"):
            return


def run_stage(run: Run, stage: Stage, deadline: float) -> int | None:
    """Returns its exit status, or None if it had to be ended."""
    order = {
        **asdict(run),
        "stage": stage.name,
        "deadline": deadline,
        "function": stage.function,
        "arguments": stage.arguments,
    }
    arguments = ["-m", "gpu_trial.stage", json.dumps(order, default=str)]
    with python_group(run, stage.name, arguments) as process:
        try:
            return process.wait(max(0.0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            return None


@contextmanager
def python_group(run: Run, title: str, arguments: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    """A Python process that writes to the log. On leaving, it and all that it started are ended."""
    with (run.out / "log.txt").open("ab", buffering=0) as log:
        log.write(f"\n===== {title}\n".encode())
        process = subprocess.Popen(
            [sys.executable, "-u", *arguments],
            cwd=HOME,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_DIE)


def conclude(stage: Stage, status: int | None, records: list[Record]) -> tuple[Outcome, str]:
    checks, ends = select(records, "check"), select(records, "end")
    if bad := [check for check in checks if check["outcome"] in BAD]:
        first = min(bad, key=lambda check: BAD.index(check["outcome"]))
        detail = f"{len(bad)} of {len(checks)} checks, first {first['name']}: {first['detail']}"
        return Outcome(first["outcome"]), detail
    if not ends:
        if status is None:
            return Outcome.TIMED_OUT, "it was ended at its deadline"
        return Outcome.FAILED, f"its process ended with status {status}"
    if ends[0]["outcome"] != Outcome.PASSED:
        return Outcome(ends[0]["outcome"]), ends[0]["detail"]
    passed = len(select(checks, "check", outcome=Outcome.PASSED))
    if not passed and stage.role != Role.MEASUREMENT:
        return Outcome.FAILED, "it checked nothing"
    notes = [note["text"] for note in select(records, "note")]
    count = [f"{passed} check{'s' * (passed > 1)}"] if passed else []
    return Outcome.PASSED, "; ".join(count + notes)
