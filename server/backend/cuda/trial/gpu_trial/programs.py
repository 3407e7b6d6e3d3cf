"""Runs the archive's two programs: the server, and the tests of the CUDA back end."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from .context import HOME, Context, Problem
from .journal import Outcome

SERVER = str(HOME / "bin/penstock")
TESTS = str(HOME / "bin/penstock-cuda-tests")
# Of one program's output, the log gets so much from each end.
LOGGED_CHARACTERS = 3000
# Each process takes about half a GiB of the GPU's memory.
MOST_AT_ONCE = 12

Item = TypeVar("Item")


@dataclass(frozen=True)
class Finished:
    # None if it was ended.
    status: int | None
    output: str

    def outcome(self) -> Outcome:
        if self.status is None:
            return Outcome.TIMED_OUT
        # A name that matches no test would pass too.
        is_good = self.status == 0 and "ok. 0 passed" not in self.output
        return Outcome.PASSED if is_good else Outcome.FAILED

    def complaint(self) -> str:
        if self.status is None:
            return "it did not finish in time"
        if self.outcome() == Outcome.PASSED:
            return ""
        panic = re.search(r"panicked at .*\n(.*)", self.output)
        last_line = self.output.strip().rpartition("\n")[2]
        return (panic[1] if panic else f"status {self.status}: {last_line}")[:1000]

    def require(self) -> str:
        """Its output, if it passed."""
        if self.outcome() == Outcome.TIMED_OUT:
            raise TimeoutError(self.complaint())
        if self.outcome() == Outcome.FAILED:
            raise Problem(self.complaint())
        return self.output


def environment(context: Context) -> dict[str, str]:
    """This process's, without whatever would change the programs' work."""
    settings = ("LLAMA_", "PENSTOCK_", "SUITE_", "RUST_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    # Whatever the user has put on the path comes before the NVRTC that was found.
    libraries = [kept.get("LD_LIBRARY_PATH"), str(context.scratch / "nvrtc")]
    if context.is_stand_in:
        libraries = [str(HOME / "stand-in"), *libraries]
    return {
        **kept,
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
        "RECORDED_LOGITS": str(HOME / "logits"),
        "PENSTOCK_EXPECT": str(HOME / "instructions"),
        "PENSTOCK_KERNEL_CACHE": str(context.scratch / "kernels"),
        "TMPDIR": str(context.scratch),
    }


def run(
    context: Context, command: Sequence[str], seconds: float | None = None, /, **variables: object
) -> Finished:
    """It has `seconds`, or the rest of the stage's time."""
    start, status = time.monotonic(), None
    seconds = context.seconds_left() if seconds is None else seconds
    if seconds <= 0:
        return Finished(None, "")
    settings = environment(context) | {name: text(value) for name, value in variables.items()}
    # Not a pipe, which a process that it starts could hold open.
    with tempfile.TemporaryFile(dir=context.scratch) as file:
        process = subprocess.Popen(command, env=settings, stdout=file, stderr=file)
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            process.kill()
        file.seek(0)
        output = file.read().decode(errors="replace")
    took = time.monotonic() - start
    log(f"--- {' '.join(command)}: status {status} after {took:.1f} s", output)
    return Finished(status, output)


def log(title: str, output: str) -> None:
    if len(output) > 2 * LOGGED_CHARACTERS:
        output = f"{output[:LOGGED_CHARACTERS]}\n[...]\n{output[-LOGGED_CHARACTERS:]}"
    print(f"{title}\n{output.strip()}\n", end="")


def text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def test(name: str) -> list[str]:
    """The command for one test alone, since after a fault a process cannot use the GPU again."""
    return [TESTS, "--ignored", "--nocapture", "--exact", name]


def tests_under(context: Context, prefix: str) -> list[str]:
    listing = run(context, [TESTS, "--ignored", "--list", prefix]).require()
    names = re.findall(rf"^({re.escape(prefix)}\S*): test$", listing, re.MULTILINE)
    if not names:
        raise Problem(f"there is no test under {prefix}")
    return names


def in_parallel(work: Callable[[Item], None], items: Iterable[Item]) -> None:
    with ThreadPoolExecutor(min(MOST_AT_ONCE, len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(work, items))
