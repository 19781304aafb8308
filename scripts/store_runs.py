"""Store a tiny run of each model with its answers, for every later release to load.

    python scripts/store_runs.py tests/stored/format-N

Run it once for each new format version. The folders of earlier versions never change.
"""

import dataclasses
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import kraino
from kraino.backbones import get_backbone
from kraino.core.files import write_json
from kraino.features import cache
from kraino.features.extraction import Extractor
from kraino.models.recipe import get_setting_fields
from kraino.models.registry import MODELS

COMMON = {"hidden_size": 16, "epochs": 12, "learning_rate": 0.02, "dropout": 0.1, "refit": False}
SEEING = {"backbone": "tiny", "embedding_size": 8}
SETTINGS = {
    "refined": SEEING,
    "original": SEEING,
    "question-only": {"embedding_size": 8},
    "fda": SEEING | {"word_vectors": "vectors.txt", "max_regions": 4},
    "grounded": {
        "backbone": "tiny",
        "mirror": "on",
        "members": 2,
        "learning_rate": 5e-3,
        "epochs": 25,
    },
    "blip": {"backbone_weights": "blip", "precision": "float32"},
    "probe": {"backbone": "tiny"},
    "ridge": {"backbone": "tiny"},
    "blend": {"backbone": "tiny", "epochs": 4},
}


def training_rows() -> kraino.Split:
    """Shapes, scenes with boxes, answers of two items, and words in other scripts."""
    shapes = kraino.draw_shapes("shapes", train=60, test=0)["train"]
    scenes = kraino.draw_scenes("scenes", train=30, test=0)["train"]
    rows = [*shapes, *scenes]
    for colour, shape in zip(shapes[::3], shapes[1::3], strict=True):
        both = (f"{colour.answer}, {shape.answer}",)
        rows.append(dataclasses.replace(colour, question="Describe it", answers=both))
        rows.append(dataclasses.replace(colour, question="Größe? 大きさ", answers=("größer 大",)))
    return kraino.Split("train", rows, item_separator=",")


def main(folder: Path) -> None:
    rows = training_rows()
    vectors = np.random.default_rng(0).normal(size=(4, 16))
    words = zip(("circle", "disc", "square", "red"), vectors[[0, 0, 1, 2]], strict=True)
    Path("vectors.txt").write_text("".join(f"{w} {' '.join(map(str, v))}\n" for w, v in words))
    folder.mkdir(parents=True)
    Path("blip").mkdir()
    runpy.run_path(str(folder.parents[1] / "tiny_blip.py"))["write_tiny_blip"](Path("blip"))
    picture = shutil.copy(rows[0].path, folder / "picture.png")
    questions = sorted({example.question for example in rows})
    answers = {}
    for model, settings in SETTINGS.items():
        own = get_setting_fields(MODELS[model].recipe)
        common = {name: value for name, value in COMMON.items() if name in own}
        run = kraino.train(rows, model, out=folder / model, **common | settings)
        # The manifest would name this machine's temporary folder.
        manifest = folder / model / "manifest.json"
        manifest.write_text(manifest.read_text("utf-8").replace(f"{Path.cwd()}/", ""), "utf-8")
        answers[model] = {r.question: r.top[0] for r in run.ask(picture, questions)}
    write_json(folder / "answers.json", answers)
    if not (folder.parent / f"format-{cache.FORMAT_VERSION}" / "features").exists():
        os.environ["KRAINO_HOME"] = str(folder)
        Extractor(get_backbone("tiny")).features([Path(picture)])


if __name__ == "__main__":
    destination = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["KRAINO_HOME"] = "home"
        main(destination)
