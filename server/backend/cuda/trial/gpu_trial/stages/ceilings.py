"""How fast the card moves memory and multiplies, and cuBLAS's time on each of a layer's shapes."""

import math
from statistics import median

from ..context import Context
from .models import fitting
from .pytorch import Device, torch

REPEATS = 10


def measure(context: Context) -> None:
    device, sizes = Device(context), context.sizes
    source = device.random(sizes.uncached_bytes)
    target = torch.empty_like(source)
    seconds = device.time(lambda: target.copy_(source), REPEATS)
    # Bytes read and bytes written.
    rates = [2 * source.nbytes / it for it in seconds]
    context.record("ceiling", name="bandwidth", rates=rates)
    context.note(f"a copy moves {median(rates) / 1e9:,.0f} GB/s")

    size = sizes.square_product
    left, right = device.random(size, size), device.random(size, size)
    seconds = device.time(lambda: torch.nn.functional.linear(left, right), REPEATS)
    rates = [2 * size**3 / it for it in seconds]
    context.record("ceiling", name="cuBLAS", rates=rates)
    context.note(f"cuBLAS does {median(rates) / 1e12:,.0f} TFLOP/s in BF16")

    for outputs, inputs in fitting(context)[0].layer_matrices():
        copies = math.ceil(sizes.uncached_bytes / (2 * outputs * inputs))
        matrices = [device.random(outputs, inputs) for _ in range(copies)]
        for rows in sizes.sweep_rows:
            seconds = time_products(device, device.random(rows, inputs), matrices)
            context.record("cublas", shape=f"{outputs}x{inputs}", rows=rows, seconds=seconds)


def time_products(
    device: Device, tokens: torch.Tensor, matrices: list[torch.Tensor]
) -> list[float]:
    def multiply() -> None:
        for matrix in matrices:
            torch.nn.functional.linear(tokens, matrix)

    return [seconds / len(matrices) for seconds in device.time(device.captured(multiply), 3)]
