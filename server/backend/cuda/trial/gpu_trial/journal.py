"""The results: one JSON object a line, each written as soon as it is known."""

import json
from enum import Enum
from pathlib import Path
from typing import Any

Record = dict[str, Any]


class Outcome(str, Enum):
    PASSED = "passed"
    FAILED = "FAILED"
    TIMED_OUT = "TIMED OUT"
    NOT_RUN = "not run"


BAD = (Outcome.FAILED, Outcome.TIMED_OUT)


class Journal:
    def __init__(self, out: Path) -> None:
        self.path = out / "results.jsonl"

    def append(self, record: Record) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def read(self) -> list[Record]:
        return objects_in(self.path.read_text("utf-8")) if self.path.exists() else []


def select(records: list[Record], kind: str, **fields: object) -> list[Record]:
    wanted = {"kind": kind, **fields}.items()
    return [record for record in records if all(record.get(k) == v for k, v in wanted)]


def objects_in(text: str) -> list[Record]:
    """The lines that end in a JSON object. A test's first line comes after the test's name."""
    found = []
    for line in text.splitlines():
        _, brace, rest = line.partition("{")
        try:
            found.append(json.loads(brace + rest))
        except ValueError:
            continue
    return found
