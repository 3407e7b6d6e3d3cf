"""Weights that follow from a tensor's name. server/testkit/src/recorded makes the same ones."""

import math
import re
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Tensors: TypeAlias = dict[str, Floats]

# Means and deviations at which every tensor matters. The first pattern that matches decides.
SIZES = {
    "[qk]_(layer)?norm": (1.3, 0.3),
    r"norm(_\w+)?\.weight|\.D$": (1.0, 0.3),
    # A state keeps from half to nearly all of itself at each token, by its head.
    "A_log": (-3.0, 1.5),
    "dt_bias": (-1.0, 0.5),
    "e_score_correction_bias|expert_bias": (0.0, 0.15),
    "bias$": (0.0, 0.5),
}
# How much a matrix enlarges its input, if at all: attention is sharp, and routers are decided.
GAINS = {"(q|k|qkv)_proj": 1.5, r"\.gate\.|router|lm_head": 2.0}


def uniform(name: str, count: int) -> Floats:
    """SplitMix64 from the name's FNV-1a hash, with mean 0 and deviation 1."""
    seed = 0xCBF29CE484222325
    for byte in name.encode():
        seed = (seed ^ byte) * 0x100000001B3 % 2**64
    bits: NDArray[Any] = np.arange(1, count + 1, dtype=np.uint64)
    bits = bits * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return (((bits >> 40) / 2**23 - 1) * math.sqrt(3)).astype(np.float32)


def size(name: str, initial: Floats, chosen: dict[str, tuple[float, float]]) -> tuple[float, float]:
    """The mean and deviation of a tensor that transformers starts at `initial`."""
    gain = next((gain for pattern, gain in GAINS.items() if re.search(pattern, name)), 1.0)
    matrix = (0.0, gain * max((1, *initial.shape[-1:])) ** -0.5)
    rules = [*chosen.items(), *SIZES.items()]
    mean, deviation = next((pair for pattern, pair in rules if re.search(pattern, name)), matrix)
    # A norm that starts at 0 adds 1 to its weights.
    if name.endswith("norm.weight") and not initial.any():
        mean -= 1
    return round(mean, 4), round(deviation, 4)


def weights(name: str, shape: tuple[int, ...], mean: float, deviation: float) -> Floats:
    values = uniform(name, math.prod(shape)) * deviation + mean
    return values.astype(np.float32).reshape(shape)


def picture(width: int, height: int, seed: int) -> NDArray[np.uint8]:
    """Four rows of four colours, under noise, as `png` in server/testkit/src/pictures.rs."""
    numbers = uniform(f"picture {seed}", 3 * (16 + width * height))
    blocks = (numbers[:48] * 48 + 96).astype(np.uint8).reshape(4, 4, 3)
    noise = (numbers[48:] * 20 + 40).astype(np.uint8).reshape(height, width, 3)
    rows, columns = np.arange(height) * 4 // height, np.arange(width) * 4 // width
    return np.array(blocks[rows][:, columns] + noise, np.uint8)
