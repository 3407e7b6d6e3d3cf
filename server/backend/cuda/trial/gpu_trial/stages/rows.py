"""Whether a row of a large model gets the same bits among any rows, and far into a large cache."""

import math

from .. import programs
from ..context import Context, Problem
from ..journal import objects_in
from .models import FILES

TEST = "large::a_row_has_the_same_bits_among_any_rows_and_far_into_the_cache"


def compare(context: Context, kernels: str) -> None:
    sizes = context.sizes
    for weights in FILES:
        model, shape = context.model(weights)
        file = f"logits-{weights}-{kernels}"
        finished = programs.run(
            context,
            programs.test(TEST),
            MODEL=model,
            KERNELS=kernels,
            ROWS=sizes.rows,
            FAR_POSITION=math.ceil(sizes.far_bytes / shape.cache_bytes_per_token()),
            LOGITS=context.scratch / file,
        )
        context.check(weights, finished.outcome(), finished.complaint(), kernels)
        # Logits that depend on the batch are still worth judging.
        for printed in [it for it in objects_in(finished.output) if "probes" in it]:
            context.record("logits", weights=weights, kernels=kernels, file=file, **printed)
            if printed["far_bytes"] < sizes.far_bytes:
                raise Problem(f"the far blocks were only {printed['far_bytes']} bytes in")
    counts = ", ".join(map(str, sizes.rows))
    context.note(f"the same bits among {counts} rows, {sizes.far_bytes >> 20:,} MiB into the cache")
