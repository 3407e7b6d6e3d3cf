"""The command line."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from . import machine
from .context import Run
from .journal import Journal
from .plan import STAGES, Stage, chosen
from .runner import python_group, run_stages
from .verdict import judge

# The stages leave this much of the time for the verdict, and for removing the models.
SECONDS_TO_FINISH = 25
MINUTES_ON_A_GPU, MINUTES_ON_THE_STAND_IN = 9, 60
OUTPUTS = ("verdict.txt", "results.jsonl", "log.txt", "digests.txt", "tiles.txt", "profile.txt")


def stage_names(text: str) -> list[str]:
    known = [stage.name for stage in STAGES]
    for name in text.split(","):
        if name not in known:
            raise argparse.ArgumentTypeError(f"no stage is called {name!r}; use {', '.join(known)}")
    return text.split(",")


def minutes(text: str) -> float:
    if not 1 <= float(text) <= 24 * 60:
        raise argparse.ArgumentTypeError("give from one minute to a day")
    return float(text)


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Checks and times Penstock on this machine's first visible NVIDIA GPU.",
        epilog="It exits with 0 if the trial passes, 1 if it fails, and 2 if it cannot start.",
    )
    add = parser.add_argument
    add("out", metavar="OUT", type=Path, help="a folder for the verdict, the results and the log")
    add("--stand-in", action="store_true", help="rehearse on the CPU, with tiny shapes")
    add(
        "--only",
        metavar="STAGES",
        type=stage_names,
        help="run these, separated by commas, and what they need: "
        + ", ".join(stage.name for stage in STAGES),
    )
    add(
        "--minutes",
        type=minutes,
        help=f"the longest that it may take (default: {MINUTES_ON_A_GPU}, "
        f"or {MINUTES_ON_THE_STAND_IN} on the stand-in)",
    )
    add(
        "--scratch",
        metavar="FOLDER",
        type=Path,
        help="where to keep up to 22 GB of models meanwhile (default: /dev/shm if there is "
        "plenty of memory, or else the temporary folder)",
    )
    return parser


def main() -> int:
    start, options = time.monotonic(), parser().parse_args()
    allowed = options.minutes or (MINUTES_ON_THE_STAND_IN if options.stand_in else MINUTES_ON_A_GPU)
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        for name in OUTPUTS:
            (options.out / name).unlink(missing_ok=True)
        (options.out / "log.txt").touch()
        place = options.scratch or machine.roomiest_folder()
        scratch = Path(tempfile.mkdtemp(prefix="gpu-trial-", dir=place)).resolve()
    except OSError as error:
        print(f"error: cannot write to {error.filename}: {error.strerror}", file=sys.stderr)
        return 2
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    run = Run(options.out.resolve(), scratch, options.stand_in)
    stages = chosen(options.only) if options.only else list(STAGES)
    try:
        machine.link_nvrtc(scratch / "nvrtc")
        with python_group(run, "warming up", ["-m", "gpu_trial.warm_up"]):
            return conduct(run, stages, start + 60 * allowed - SECONDS_TO_FINISH)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def conduct(run: Run, stages: list[Stage], deadline: float) -> int:
    """Runs the stages, gives the verdict, and returns the exit status."""
    with suppress(KeyboardInterrupt):
        run_stages(run, stages, deadline)
    records, is_whole = Journal(run.out).read(), stages == list(STAGES)
    verdict = judge(records, stages, is_stand_in=run.is_stand_in, is_whole=is_whole)
    (run.out / "verdict.txt").write_text(verdict.text, "utf-8")
    print(f"\n{verdict.text}", end="", flush=True)
    return 0 if verdict.has_passed else 1
