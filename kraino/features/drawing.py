"""Draws attention heat maps and region boxes."""

import base64
import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from kraino.core.errors import KrainoError
from kraino.core.files import write_bytes
from kraino.data.dataset import Region
from kraino.features.decoding import ImageLike, load_image, shrink_image

MIN_SIDE, MAX_SIDE = 384, 1024
HIGHLIGHT_COLOR = (255, 170, 0)


def draw_heatmap(source: ImageLike, attention: np.ndarray) -> Image.Image:
    """Return the image, darkened where `attention` is low and tinted where it is high."""
    image = shrink_image(load_image(source), MAX_SIDE)
    side = math.isqrt(attention.size)
    weights = attention.clip(0).reshape(side, side)
    coarse = Image.fromarray(np.sqrt(weights / max(weights.max(), 1e-9)).astype(np.float32))
    heat = np.asarray(coarse.resize(image.size, Image.Resampling.BICUBIC)).clip(0, 1)[..., None]
    shaded = np.asarray(image) * (0.25 + 0.75 * heat)
    tint = 0.3 * heat**2
    return Image.fromarray(
        (shaded * (1 - tint) + tint * np.array(HIGHLIGHT_COLOR)).astype(np.uint8)
    )


def draw_regions(
    source: ImageLike, regions: Sequence[Region], frame: tuple[int, int] | None = None
) -> Image.Image:
    """Return the image with the regions' boxes, numbered in the order that they were read.

    Args:
        frame: The size that the boxes refer to, if the image is a smaller copy.
    """
    image = load_image(source)
    width = (frame or image.size)[0]
    scale = min(max(MIN_SIDE / max(image.size), 1), MAX_SIDE / max(image.size))
    image = image.resize([max(1, round(side * scale)) for side in image.size])
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(16)
    for number, (label, box) in enumerate(regions, 1):
        left, top, right, bottom = (edge * image.width / width for edge in box)
        caption = f"{number} {label}"
        draw.rectangle((left, top, right, bottom), outline=HIGHLIGHT_COLOR, width=3)
        draw.rectangle(draw.textbbox((left + 3, top), caption, font), fill=HIGHLIGHT_COLOR)
        draw.text((left + 3, top), caption, "black", font)
    return image


def encode_data_url(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def make_heatmap_paths(path: Path, count: int) -> list[Path]:
    """Return the paths for `count` heat maps: `path` for one, else NAME-1, NAME-2 and so on."""
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise KrainoError(f"Cannot write a heat map as {path}. Use .png, .jpg or .webp.")
    return [path.with_stem(f"{path.stem}-{n + 1}") for n in range(count)] if count > 1 else [path]


def save_images(images: Sequence[Image.Image], paths: Sequence[Path], overwrite: bool) -> None:
    """Write all `images`, or none if a different file exists and `overwrite` is false."""
    contents = {}
    for image, path in zip(images, paths, strict=True):
        image.save(buffer := io.BytesIO(), Image.registered_extensions()[path.suffix.lower()])
        contents[path] = buffer.getvalue()
        if path.exists() and not overwrite and path.read_bytes() != contents[path]:
            raise KrainoError(
                f"{path} exists. Choose another name, or replace it with --overwrite."
            )
    for path, content in contents.items():
        write_bytes(path, content)
