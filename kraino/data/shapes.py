"""Generates small data sets of coloured shapes. No answer can be inferred from its question."""

import csv
import math
import random
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from kraino.core.paths import PathLike
from kraino.data.dataset import Box, Dataset
from kraino.data.loading import load_dataset

COLOURS = {
    "red": (215, 45, 45),
    "green": (45, 165, 70),
    "blue": (45, 85, 215),
    "yellow": (230, 200, 40),
    "purple": (145, 60, 185),
}
VERTEX_COUNTS = {"triangle": 3, "square": 4, "circle": 48, "pentagon": 5}
SINGLE_SHAPES = ("triangle", "square", "circle")
POSITIONS = {
    "top left": (0.3, 0.3),
    "top right": (0.7, 0.3),
    "bottom left": (0.3, 0.7),
    "bottom right": (0.7, 0.7),
}
QUESTIONS = (
    ("What colour is the shape?", "Which colour is it?"),
    ("What shape is this?", "Which shape is in the picture?"),
    ("Where is the shape?", "In which corner is it?"),
)
IMAGE_SIZE = 128


def draw_shapes(folder: PathLike, *, train: int = 600, test: int = 150, seed: int = 0) -> Dataset:
    """Draw `train + test` images into `folder`, with the table `shapes.csv`, and load them.

    Each image shows one shape and gets three questions: its colour, its shape and its position.
    """
    root = Path(folder)
    (root / "images").mkdir(parents=True, exist_ok=True)
    rng = random.Random(seed)
    rows = [("image", "question", "answer", "split")]
    for number in range(train + test):
        colour, shape, position = (
            rng.choice(list(options)) for options in (COLOURS, SINGLE_SHAPES, POSITIONS)
        )
        name = f"images/{number:04}.png"
        image = _make_background(rng)
        _draw_shape(image, colour, shape, position, (0.15, 0.23), rng)
        image.save(root / name)
        split = "train" if number < train else "test"
        for wordings, answer in zip(QUESTIONS, (colour, shape, position), strict=True):
            rows.append((name, rng.choice(wordings), answer, split))
    return load_dataset(_write_csv(root / "shapes.csv", rows))


def draw_scenes(folder: PathLike, *, train: int = 300, test: int = 100, seed: int = 0) -> Dataset:
    """Like `draw_shapes`, with the tables `scenes.csv` and `boxes.csv`.

    Each image shows four shapes, and a question asks for the colour of the one it names.
    """
    root = Path(folder)
    (root / "images").mkdir(parents=True, exist_ok=True)
    rng = random.Random(seed)
    rows = [("image", "question", "answer", "split")]
    boxes: list[Sequence[object]] = [("image", "label", "left", "top", "right", "bottom")]
    for number in range(train + test):
        name, image = f"images/scene-{number:04}.png", _make_background(rng)
        colours, positions = (
            rng.sample(list(options), len(VERTEX_COUNTS)) for options in (COLOURS, POSITIONS)
        )
        for shape, colour, position in zip(VERTEX_COUNTS, colours, positions, strict=True):
            boxes.append(
                (name, shape, *_draw_shape(image, colour, shape, position, (0.11, 0.15), rng))
            )
            split = "train" if number < train else "test"
            rows.append((name, f"What colour is the {shape}?", colour, split))
        image.save(root / name)
    return load_dataset(
        _write_csv(root / "scenes.csv", rows), boxes=_write_csv(root / "boxes.csv", boxes)
    )


def _make_background(rng: random.Random) -> Image.Image:
    return Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), (rng.randint(225, 255),) * 3)


def _draw_shape(
    image: Image.Image,
    colour: str,
    shape: str,
    position: str,
    radius_range: tuple[float, float],
    rng: random.Random,
) -> Box:
    x, y = (IMAGE_SIZE * (fraction + rng.uniform(-0.06, 0.06)) for fraction in POSITIONS[position])
    radius = math.floor(IMAGE_SIZE * rng.uniform(*radius_range))
    ImageDraw.Draw(image).regular_polygon(
        (x, y, radius),
        VERTEX_COUNTS[shape],
        rotation=rng.randint(-8, 8),
        fill=tuple(channel + rng.randint(-20, 20) for channel in COLOURS[colour]),
    )
    return round(x - radius), round(y - radius), round(x + radius), round(y + radius)


def _write_csv(path: Path, rows: Iterable[Sequence[object]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path
