"""Prints small pictures in each format with Pillow's pixels, and torchvision's resizings."""

import base64
import hashlib
import io
import json
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision.transforms.v2 import InterpolationMode, functional

WIDTH, HEIGHT = 19, 11
ORIENTATION = 0x0112
RESIZINGS = [
    ((1, 1), (32, 32)),
    ((37, 23), (512, 318)),
    ((641, 479), (96, 64)),
    ((1000, 3), (48, 48)),
    ((100, 100), (100, 37)),
    ((101, 53), (102, 53)),
    ((3, 2000), (2, 1)),
]
FILTERS = ["bilinear", "bicubic", "lanczos"]


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def slopes() -> Image.Image:
    """Smooth, so that decoders of lossy formats agree closely, and unlike its own mirror images."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    channels = [20 + 12 * x, 30 + 20 * y, 200 - 4 * x - 6 * y, np.minimum(17 * x, 255)]
    return Image.fromarray(np.stack(channels, -1).astype(np.uint8))


def turned(orientation: int) -> Image.Exif:
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return exif


def cases() -> Iterator[tuple[str, Image.Image, dict[str, Any]]]:
    rgba = slopes()
    rgb = rgba.convert("RGB")
    animated = {"save_all": True, "append_images": [ImageOps.invert(rgb)]}
    for mode in ["RGB", "RGBA", "L", "LA", "1"]:
        yield f"{mode}.png", rgba.convert(mode), {}
    yield "palette.png", rgb.quantize(16), {"transparency": 3}
    yield "deep.png", Image.fromarray(np.array(rgb)[..., 0].astype(np.uint16) * 257), {}
    yield "turned.png", rgba, {"exif": turned(6)}
    yield "animated.png", rgb, animated
    for mode in ["RGB", "L", "CMYK"]:
        yield f"{mode}.jpeg", rgb.convert(mode), {"quality": 95}
    yield "progressive.jpeg", rgb, {"quality": 95, "progressive": True}
    for orientation in range(2, 9):
        options = {"quality": 95, "subsampling": 0, "optimize": True, "exif": turned(orientation)}
        yield f"turned-{orientation}.jpeg", rgb, options
    yield "lossy.webp", rgb, {}
    yield "alpha.webp", rgba, {}
    yield "lossless.webp", rgba, {"lossless": True}
    yield "turned.webp", rgb, {"exif": turned(8)}
    yield "animated.webp", rgb, animated
    yield "palette.gif", rgb.quantize(16), {"transparency": 3}
    yield "animated.gif", rgb.quantize(16), animated


def shown(file: bytes) -> Image.Image:
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if picture.mode == "I;16":
        picture = Image.fromarray((np.array(picture) >> 8).astype(np.uint8))
    white = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")


def files() -> Iterator[dict[str, Any]]:
    for name, picture, options in cases():
        file = io.BytesIO()
        picture.save(file, name.split(".")[1], **options)
        pixels = shown(file.getvalue())
        contents = {"file": encoded(file.getvalue()), "rgb": encoded(pixels.tobytes())}
        yield {"name": name, "size": pixels.size} | contents


def resizings() -> Iterator[dict[str, Any]]:
    for (width, height), to in RESIZINGS:
        noise = (np.arange(height * width * 3, dtype=np.uint64) ** 2 * 2654435761 >> 13) % 256
        pixels = torch.from_numpy(noise.astype(np.uint8)).reshape(height, width, 3).permute(2, 0, 1)
        for name in FILTERS:
            result = functional.resize(pixels, [to[1], to[0]], InterpolationMode(name))
            digest = hashlib.sha256(result.permute(1, 2, 0).numpy().tobytes()).digest()
            yield {"from": (width, height), "to": to, "filter": name, "sha256": encoded(digest)}


def main() -> None:
    print(json.dumps({name: version(name) for name in ["pillow", "torch", "torchvision"]}))
    for row in [*files(), *resizings()]:
        print(json.dumps(row))


if __name__ == "__main__":
    main()
