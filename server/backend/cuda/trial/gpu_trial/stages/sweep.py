"""Times each tile of the product on a layer's shapes, and sets cuBLAS's time beside it."""

import math
from collections import defaultdict
from statistics import geometric_mean, median

from .. import programs
from ..context import Context, Problem
from ..journal import Outcome, Record, objects_in
from ..tables import table
from .models import fitting


def measure(context: Context) -> None:
    # The largest first, in case the time runs out.
    matrices = sorted(fitting(context)[0].layer_matrices(), key=math.prod, reverse=True)
    matrices = matrices[:1] if context.is_stand_in else matrices
    finished = programs.run(
        context,
        programs.test("sweep::tiles"),
        SWEEP_SHAPES=[f"{outputs}x{inputs}" for outputs, inputs in matrices],
        SWEEP_ROWS=context.sizes.sweep_rows,
    )
    cases = defaultdict(list)
    # What it printed before any failure is kept.
    for timing in objects_in(finished.output):
        context.record("tile", **timing)
        cases[timing["type"], timing["shape"], timing["rows"]].append(timing)
    write_table(context, list(cases.values()))
    if cases and finished.outcome() == Outcome.TIMED_OUT:
        context.note("its time ran out, and --only sweep would finish it")
    else:
        finished.require()
    if not cases:
        raise Problem("the sweep timed nothing")


def write_table(context: Context, cases: list[list[Record]]) -> None:
    rows, to_best = [], []
    to_cublas: list[float] = []
    for tiles in cases:
        best = min(tiles, key=lambda tile: tile["seconds"])
        peers = context.recall("cublas", shape=best["shape"], rows=best["rows"])
        cublas = [median(peer["seconds"]) for peer in peers]
        for tile in tiles:
            marks = ["chosen"] * tile["is_chosen"] + ["fastest"] * (tile is best)
            case = [str(tile[key]) for key in ("type", "shape", "rows", "tile")]
            beside = "".join(f"{1e6 * seconds:.1f}" for seconds in cublas)
            rows.append([*case, f"{1e6 * tile['seconds']:.1f}", beside, ", ".join(marks)])
            if tile["is_chosen"]:
                to_best.append(tile["seconds"] / best["seconds"])
                if tile["type"] == "BF16":
                    to_cublas.extend(tile["seconds"] / seconds for seconds in cublas)
    heading = ["Type", "Shape", "Rows", "Tile", "Microseconds", "cuBLAS in BF16", ""]
    (context.out / "tiles.txt").write_text("\n".join(table(heading, rows)) + "\n", "utf-8")
    if to_best:
        context.note(f"a chosen tile takes up to {max(to_best):.2f} times the fastest's time")
    if to_cublas:
        context.note(f"in BF16, {geometric_mean(to_cublas):.2f} times cuBLAS's on average")
