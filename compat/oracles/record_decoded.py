"""Prints random bytes of each quantized type, and what its own library makes of them.

It also writes the IQ types' codebooks, as the `gguf` package defines them, to the file at argv[1].
"""

import sys
from importlib.metadata import version
from pathlib import Path

import gguf
import mlx.core as mx
import numpy as np

GGUF_TYPES = "Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS"
MLX_CASES = [(4, 64, "BF16"), (4, 32, "F16"), (8, 128, "F32"), (8, 64, "F16")]
MLX_FLOATS = {"F32": mx.float32, "F16": mx.float16, "BF16": mx.bfloat16}
COLUMNS = 512
CODEBOOKS = "IQ2_XXS IQ2_XS IQ2_S IQ1_S IQ3_XXS IQ3_S"
SUMMED_TYPES = f"{CODEBOOKS} IQ1_M MXFP4 NVFP4"
# Enough for random bytes to reach every entry of a codebook.
SUMMED_VALUES = 1 << 18


def write_codebooks(path: Path) -> None:
    stored = b""
    for name in CODEBOOKS.split():
        kind = getattr(gguf.quants, name)
        kind.init_grid()
        ranks = np.searchsorted(kind.grid_map, kind.grid.reshape(kind.grid_shape))
        shifts = np.arange(0, 16, 16 // kind.grid_shape[1])
        stored += (ranks << shifts).sum(1).astype("<u2").tobytes()
    path.write_bytes(stored)


def print_sums() -> None:
    print(
        "# After =, a type and the sum of each finite value's bits times its place, for many values."
    )
    for name in SUMMED_TYPES.split():
        kind = gguf.GGMLQuantizationType[name]
        block, size = gguf.GGML_QUANT_SIZES[kind]
        places = np.arange(SUMMED_VALUES // block * size, dtype=np.uint64)
        mixed = places * np.uint64(0x9E3779B97F4A7C15)
        row = ((mixed ^ mixed >> 29) * np.uint64(0xBF58476D1CE4E5B9) >> 56).astype(np.uint8)
        if name.endswith("FP4"):
            # As a scale 255 is NaN, which the package reads as a number.
            row = np.minimum(row, 254)
        with np.errstate(invalid="ignore", over="ignore"):
            values = gguf.dequantize(row, kind) + np.float32(0)
        bits = np.where(np.isfinite(values), values.view(np.uint32), 0).astype(np.uint64)
        print("=", name, (bits * np.arange(1, SUMMED_VALUES + 1, dtype=np.uint64)).sum())


def main() -> None:
    rng = np.random.default_rng(1)
    print(
        f"# By gguf {version('gguf')} and mlx {version('mlx')}. Each line has a type, then in hex"
    )
    print("# a row's f32 values and its bytes. MLX adds its floats' type, scales and biases.")
    for name in GGUF_TYPES.split():
        kind = gguf.GGMLQuantizationType[name]
        block, size = gguf.GGML_QUANT_SIZES[kind]
        while True:
            row = rng.integers(0, 256, COLUMNS // block * size, dtype=np.uint8)
            with np.errstate(invalid="ignore"):
                values = gguf.dequantize(row, kind)
            if np.isfinite(values).all():
                break
        print(name, values.tobytes().hex(), row.tobytes().hex())
    for bits, group, floats in MLX_CASES:
        weights = mx.array(rng.normal(size=(1, COLUMNS))).astype(MLX_FLOATS[floats])
        codes, scales, biases = mx.quantize(weights, group, bits)
        wide = (scales.astype(mx.float32), biases.astype(mx.float32))
        decoded = mx.dequantize(codes, *wide, group, bits)
        parts = [
            np.array(it.view(mx.uint8)).tobytes().hex() for it in (decoded, codes, scales, biases)
        ]
        print(f"Mlx{bits}", *parts[:2], floats, *parts[2:])
    print_sums()
    write_codebooks(Path(sys.argv[1]))


if __name__ == "__main__":
    main()
