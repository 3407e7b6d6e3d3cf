"""Whether the newer kinds of layer are right with as many heads and experts as released ones."""

from .. import programs
from ..context import Context

TEST = "released::each_layer_equals_the_cpu_and_has_the_same_bits_in_a_prompt_and_in_streams"


def compare(context: Context) -> None:
    (rows, streams), far_bytes = context.sizes.released, context.sizes.far_bytes
    command = programs.test(TEST)
    finished = programs.run(context, command, ROWS=rows, STREAMS=streams, FAR_BYTES=far_bytes)
    context.check("layers", finished.outcome(), finished.complaint(), "tuned")
    context.note(f"{rows:,} rows and {streams} streams, {far_bytes >> 20:,} MiB into the states")
