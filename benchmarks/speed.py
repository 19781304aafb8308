"""Time kraino and its peers side by side, on an idle machine, and print the ratios.

    python -m venv peers && peers/bin/pip install torch torchvision transformers nltk
    python benchmarks/speed.py SHARED peers/bin/python [--quick] [--only features ask epoch score]

SHARED holds data/daquar, data/nltk_data and expected/. Every timing has a process of its own, and
leaves out downloading and compiling. kraino runs with its default settings. PyTorch runs in float32
and, where the CPU has it, in bfloat16, and its shorter time counts.
"""

import argparse
import functools
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from timing import median_seconds, seconds, shown

import kraino
from kraino.backbones import get_backbone
from kraino.features.extraction import Extractor
from kraino.models.blip.pretrained import PretrainedBlip

PEERS = Path(__file__).with_name("peers.py")
QUESTIONS = (
    "what is on the left side of the table?",
    "how many chairs are there?",
    "what colour is the wall?",
    "is the light on?",
    "what room is this?",
    "what is the largest object?",
)
# How many images each network encodes. A quick run takes a quarter.
IMAGES = {"siglip": 64, "blip": 32, "resnet50": 256}

# The work, the peer, its seconds, and kraino's seconds.
Row = tuple[str, str, float, float]


def our_epoch(daquar: Path, arrays: Path, epochs: int) -> float:
    """Also writes the encoded questions for the peers. kraino's time includes its checkpoint."""
    rows = kraino.load_dataset(daquar)["train"]
    # An epoch's time does not depend on the values of the images' features.
    names = [example.image for example in rows.get_distinct_images()[0]]
    features = np.random.default_rng(0).random((len(names), 2048), np.float32)
    np.savez(imported := arrays.with_name("features.npz"), names=names, features=features)
    sizes = {"embedding_size": 500, "hidden_size": 500, "batch_size": 512}
    run = kraino.train(
        rows, "refined", epochs=1 + epochs, validation_share=0, image_features=imported, **sizes
    )
    np.savez(
        arrays,
        words=run.answerer.encode_words([example.question for example in rows]),
        features=features,
        image_rows=rows.get_distinct_images()[1],
        labels=[run.answerer.answers.encode(example.answer)[0] for example in rows],
    )
    return statistics.median(entry["seconds"] for entry in run.history[1:])


def our_features(name: str, folder: Path) -> float:
    backbone = PretrainedBlip().backbone if name == "blip" else get_backbone(name)
    extractor = Extractor(backbone, grid=backbone.build_grid is not None)
    paths = sorted(folder.iterdir())

    def encode(paths: list[Path]) -> None:
        with tempfile.TemporaryDirectory() as empty:
            extractor.cache.directory = Path(empty)
            extractor.load_lazily(paths)

    encode(paths[:8])
    return seconds(lambda: encode(paths)) / len(paths)


def our_questions(folder: Path) -> dict[str, float]:
    """Asks for one answer without runners-up, as the peer does."""
    run, paths = kraino.load("blip"), sorted(folder.iterdir())
    images, asked = iter(paths), iter(QUESTIONS)
    new = median_seconds(lambda: run.ask(next(images), QUESTIONS[0], top=1), len(paths) - 1)
    image = run.look(paths[0])
    further = median_seconds(lambda: run.ask(image, next(asked), top=1), len(QUESTIONS) - 1)
    return {"new": new, "further": further}


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(work, arguments)


def output_of(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode:
        raise SystemExit(result.stderr)
    return result.stdout


class Comparison:
    def __init__(self, shared: Path, peer_python: Path, scratch: Path, quick: bool) -> None:
        self.shared, self.python, self.scratch, self.quick = shared, peer_python, scratch, quick
        self.repeats = 1 if quick else 3

    def images(self, count: int) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for path in sorted((self.shared / "data/daquar/nyu_depth_images").iterdir())[:count]:
            shutil.copy(path, folder)
        return folder

    def peer(self, *arguments: object, python: object = None) -> Any:
        return json.loads(output_of(python or self.python, PEERS, *arguments).splitlines()[-1])

    def command(self, *arguments: object) -> float:
        whole = functools.partial(output_of, sys.executable, "-m", "kraino", *arguments)
        return median_seconds(whole, self.repeats)

    def features(self) -> Iterator[Row]:
        for name, count in IMAGES.items():
            folder = self.images(count // 4 if self.quick else count)
            theirs, precision = self.peer("fastest", "features", name, folder)["image"]
            ours = in_new_process(our_features, name, folder)
            yield f"An image to features, {name}", f"transformers, {precision}", theirs, ours

    def ask(self) -> Iterator[Row]:
        folder = self.images(3 + self.repeats)
        ours = in_new_process(our_questions, folder)
        theirs = self.peer("fastest", "blip_questions", folder, *QUESTIONS)
        for name, work in (("new", "a question on a new image"), ("further", "a further question")):
            time, precision = theirs[name]
            yield f"`blip`: {work}", f"transformers, {precision}", time, ours[name]

        # Its files are on disk by now, and it should not be charged for asking the hub.
        os.environ["HF_HUB_OFFLINE"] = "1"
        given = min(folder.iterdir()), QUESTIONS[0]
        # Converting the weights to bfloat16 can cost a script more than that saves.
        time, precision = min(
            (
                median_seconds(
                    functools.partial(self.peer, "blip_script", p, *given), self.repeats
                ),
                p,
            )
            for p in {"float32", theirs["new"][1]}
        )
        del os.environ["HF_HUB_OFFLINE"]
        ours_whole = self.command("ask", *given)
        yield "`kraino ask`, whole process", f"A BLIP script, {precision}", time, ours_whole

    def epoch(self) -> Iterator[Row]:
        arrays, work = self.scratch / "epoch.npz", "A DAQUAR epoch of `refined`"
        ours = in_new_process(our_epoch, self.shared / "data/daquar", arrays, 2 * self.repeats)
        theirs, precision = self.peer("fastest", "torch_epoch", arrays, 2 * self.repeats)["epoch"]
        yield work, f"PyTorch, bucketed, {precision}", theirs, ours
        if not self.quick:
            stock = self.peer("stock_keras_epoch", arrays, python=sys.executable)
            yield work, "Stock Keras, padded to 30", stock, ours

    def score(self) -> Iterator[Row]:
        files = [self.shared / f"expected/daquar-test-{n}.txt" for n in ("answers", "predictions")]
        os.environ["NLTK_DATA"] = str(self.shared / "data/nltk_data")
        theirs, ours = (
            seconds(lambda: self.peer("nltk_script", *files)),
            self.command("score", *files),
        )
        yield "`kraino score`, whole process", "A loop over NLTK", theirs, ours
        print(f"kraino --help: {self.command('--help'):.2f} s", file=sys.stderr)


def main() -> None:
    works = ["features", "ask", "epoch", "score"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("peer_python", type=Path)
    parser.add_argument("--quick", action="store_true", help="fewer repeats, and no slow peers")
    parser.add_argument("--only", nargs="+", choices=works)
    arguments = parser.parse_args()
    print("| Work | Peer | Its time | kraino's | Ratio |\n| --- | --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        both = Comparison(arguments.shared, arguments.peer_python, Path(scratch), arguments.quick)
        for name in arguments.only or works[: 3 if arguments.quick else None]:
            for work, peer, theirs, ours in getattr(both, name)():
                cells = (work, peer, shown(theirs), shown(ours), f"{theirs / ours:.1f}x")
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
