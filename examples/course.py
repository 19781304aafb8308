"""What the chapters share: their data, and how they print a result.

KRAINO_DATA names a folder that holds `daquar/`, `vqa*/` and `glove/`; what it lacks is fetched.
KRAINO_QUICK=1 swaps in coloured shapes and a tiny backbone, so that nothing is downloaded.
"""

import dataclasses
import os
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from local_data import local_data
from PIL import Image

import kraino

QUICK = os.environ.get("KRAINO_QUICK") == "1"
BACKBONE = "tiny" if QUICK else "resnet50"
# The few drawn shapes need small batches to get enough steps.
BATCH_SIZE, EPOCHS = (16, 15) if QUICK else (128, 10)

_scratch = tempfile.TemporaryDirectory(prefix="kraino-course-")
SCRATCH = Path(_scratch.name)


def daquar() -> kraino.Dataset:
    if not QUICK:
        return kraino.load_dataset(local_data("daquar") or "daquar")
    splits = []
    for split in kraino.draw_shapes(SCRATCH, train=120, test=40).values():
        described = [
            dataclasses.replace(a, question="Describe it", answers=(f"{a.answer}, {b.answer}",))
            for a, b in zip(split[1::3], split[2::3], strict=True)
        ]
        rows = sorted([*split, *described], key=lambda example: example.image)
        splits.append(kraino.Split(split.name, rows, item_separator=","))
    return kraino.Dataset(splits)


def vqa() -> kraino.Dataset:
    if not QUICK:
        return kraino.load_dataset(local_data("vqa2*", "vqa*") or "vqa2")
    shapes = kraino.draw_shapes(SCRATCH, train=120, test=40)
    return kraino.Dataset(
        kraino.Split(
            name, [dataclasses.replace(e, answers=e.answers * 8 + ("no idea",) * 2) for e in split]
        )
        for name, split in zip(("train", "val"), shapes.values(), strict=True)
    )


def glove() -> Path | str:
    if not QUICK:
        return local_data("glove/glove*") or "glove"
    (path := SCRATCH / "vectors.txt").write_text("colour 1 0 0\nshape 0 1 0\nwhere 0 0 1\n")
    return path


def fit(model, preprocessor: kraino.Preprocessor, data: kraino.Dataset) -> float:
    """Trains a classifier as chapter 3 shows, and gives its test accuracy in percent."""
    import keras

    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(3e-3), loss, metrics=["accuracy"])
    batches = preprocessor.dataset(data["train"], BATCH_SIZE, shuffle=True)
    model.fit(batches, epochs=EPOCHS, shuffle=False, verbose=0)
    return 100 * model.evaluate(preprocessor.dataset(data["test"]), verbose=0)[1]


def result(name: str, ours: float, paper: float, source: str) -> None:
    """Prints a score beside the paper's."""
    where = " on drawn shapes" if QUICK else ""
    print(f"{name:24} {ours:5.1f}{where}   (the paper: {paper:.1f} {source})")


def check(claim: str, holds: bool) -> None:
    """Says whether this run bears out what the text claims. Your own changes may not."""
    print(f"{'Confirmed' if holds else 'NOT confirmed in this run'}: {claim}.")


def show(pictures: list, titles: list[str]) -> None:
    """Pictures, or their files, in a row."""
    _, axes = plt.subplots(1, len(titles), figsize=(4.5 * len(titles), 4), squeeze=False)
    for axis, picture, title in zip(axes[0], pictures, titles, strict=True):
        axis.imshow(Image.open(picture) if isinstance(picture, Path) else picture)
        axis.set_title(title, fontsize=9, parse_math=False)
        axis.axis("off")
    plt.show()
