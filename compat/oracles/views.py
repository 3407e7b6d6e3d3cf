"""Says how the converter makes each GGUF tensor from a folder's, with no word on any family.

It converts a second folder, in which each number tells its own place. Where those numbers land
shows strided views of the folder's tensors. The description must then give the real file's values.
"""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from seeded import Floats, Tensors

Places: TypeAlias = NDArray[np.int64]
Function: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]

# What the converter may do to each number, and how to undo it.
FUNCTIONS: dict[str, tuple[Function, Function]] = {
    "same": (lambda x: x, lambda y: y),
    "plus_one": (lambda x: x + 1, lambda y: y - 1),
    "minus_exp": (lambda x: -np.exp(x), lambda y: np.log(np.abs(y) + 1e-30)),
}
# A float holds 15 million multiples of this exactly, with 1 added or not.
STEP = 2.0**-20


def expert_pattern(name: str) -> str:
    return re.sub(r"experts\.\d+", "experts.{expert}", name)


class Sources:
    """All of a folder's numbers in one row. A layer's experts count as one stacked tensor."""

    def __init__(self, tensors: Tensors) -> None:
        # Small tensors come first, where an exponential does not blur their places.
        def rank(name: str) -> tuple[int, str, int, str]:
            return tensors[name].size, expert_pattern(name), len(name), name

        self.tensors = {name: tensors[name] for name in sorted(tensors, key=rank)}
        self.values = np.concatenate([values.ravel() for values in self.tensors.values()])
        # The name and the range of places of each source.
        self.ranges: dict[str, range] = {}
        end = 0
        for name, values in self.tensors.items():
            source = expert_pattern(name)
            start = self.ranges[source].start if source in self.ranges else end
            end += values.size
            self.ranges[source] = range(start, end)

    def probe(self) -> Tensors:
        """The same tensors, in which each number tells its place."""
        places = (np.arange(len(self.values)) * STEP).astype(np.float32)
        parts = np.split(places, np.cumsum([values.size for values in self.tensors.values()]))
        pairs = zip(self.tensors.items(), parts, strict=False)
        return {name: part.reshape(values.shape) for (name, values), part in pairs}

    def describe(self, name: str, real: Floats, probed: Floats) -> dict[str, Any]:
        if np.array_equal(real, probed):
            return {"values": [float(str(number)) for number in real.ravel()]}
        for function, (apply, undo) in FUNCTIONS.items():
            places = np.rint(undo(probed.ravel().astype(np.float64)) / STEP).astype(np.int64)
            if places.min() < 0 or places.max() >= len(self.values):
                continue
            if np.allclose(apply(self.values[places]), real.ravel(), rtol=1e-6, atol=0):
                named = {} if function == "same" else {"function": function}
                return {"views": self.views(places), **named}
        raise ValueError(f"{name} is no view of the folder's tensors under any of FUNCTIONS")

    def views(self, places: Places) -> list[dict[str, Any]]:
        views = []
        while len(places):
            source, span = next(item for item in self.ranges.items() if int(places[0]) in item[1])
            outside = np.flatnonzero((places < span.start) | (places >= span.stop))
            axes, count = longest_view(places[: outside[0]] if len(outside) else places)
            view: dict[str, Any] = {"of": source}
            if count < len(span) or axes not in ([], [[count, 1]]):
                view |= {"start": int(places[0]) - span.start, "axes": axes}
            views.append(view)
            places = places[count:]
        return views


def longest_view(places: Places) -> tuple[list[list[int]], int]:
    """The length and stride of each axis, outermost first, and how many places they cover."""
    axes: list[list[int]] = []
    covered = 1
    while 2 * covered <= len(places):
        blocks = places[: len(places) // covered * covered].reshape(-1, covered)
        stride = int(blocks[1, 0] - blocks[0, 0])
        fits = (np.diff(blocks, axis=0) == stride).all(axis=1)
        length = 1 + (len(fits) if fits.all() else int(fits.argmin()))
        if length == 1 or stride < 0:
            break
        axes.insert(0, [length, stride])
        covered *= length
    return axes, covered
