"""What a stage knows of the run, and how it reports."""

import time
from dataclasses import dataclass
from pathlib import Path

from .journal import Journal, Outcome, Record, select
from .shapes import FULL, TINY, Shape, Sizes

# The unpacked archive.
HOME = Path(__file__).resolve().parent.parent
# What a stage keeps of its time, to say what did not finish.
SECONDS_TO_REPORT = 1.5


class NotRun(Exception):
    """The stage lacks something, which the message names."""


class Problem(Exception):
    """The stage cannot go on, for the reason in the message."""


@dataclass(frozen=True)
class Run:
    out: Path
    # For large files. It is removed at the end.
    scratch: Path
    is_stand_in: bool


@dataclass(frozen=True)
class Context(Run):
    stage: str
    # By `time.monotonic`, which all processes share.
    deadline: float

    @property
    def sizes(self) -> Sizes:
        return TINY if self.is_stand_in else FULL

    def seconds_left(self) -> float:
        return self.deadline - SECONDS_TO_REPORT - time.monotonic()

    def record(self, kind: str, **fields: object) -> None:
        Journal(self.out).append({"stage": self.stage, "kind": kind, **fields})

    def check(self, name: str, outcome: Outcome, detail: str = "", kernels: str = "") -> None:
        """`kernels` is the set that a failure would count against."""
        self.record("check", name=name, outcome=outcome, detail=detail, kernels=kernels)

    def note(self, text: str) -> None:
        """For the stage's row in the verdict."""
        self.record("note", text=text)

    def recall(self, kind: str, **fields: object) -> list[Record]:
        """What this stage and earlier ones have recorded."""
        return select(Journal(self.out).read(), kind, **fields)

    def model(self, weights: str) -> tuple[Path, Shape]:
        for model in self.recall("model", weights=weights):
            return self.scratch / model["file"], Shape(**model["shape"])
        raise NotRun(f"no model in {weights} was written")


def passed_if(condition: bool) -> Outcome:
    return Outcome.PASSED if condition else Outcome.FAILED
