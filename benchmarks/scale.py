"""Time and memory at the size of VQA v2, and at a tenth of it.

    python benchmarks/scale.py WORK [--only refined grounded]

WORK receives the generated data, about 8 GB. Each step has a process of its own.
"""

import argparse
import functools
import hashlib
import json
import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from timing import seconds

import kraino
from kraino.backbones import get_backbone
from kraino.core.files import write_atomically
from kraino.features.extraction import SHARD_SIZE, Extractor

QUESTIONS, IMAGES, WORDS, ANSWERS = 440_000, 83_000, 12_000, 3000
# 20,000 grids of SigLIP's size take 6 GB.
GRIDS = 20_000


def skewed(rng: np.random.Generator, limit: int, count: int) -> list[int]:
    return (rng.zipf(1.3, count) % limit).tolist()


def write_vqa(folder: Path, share: float) -> None:
    """Questions and annotations in the official layout, and a file of features."""
    rng, images = np.random.default_rng(0), int(IMAGES * share)
    questions, annotations = [], []
    for number in range(int(QUESTIONS * share)):
        ids = {"question_id": number, "image_id": number % images}
        words = skewed(rng, WORDS, rng.integers(3, 11))
        questions.append(ids | {"question": " ".join(f"w{word}" for word in words)})
        said = [f"a{answer}" for answer in skewed(rng, ANSWERS, 3)]
        answers = [{"answer": said[n // 4], "answer_confidence": "yes"} for n in range(10)]
        kinds = {"question_type": f"w{words[0] % 65}", "answer_type": "other"}
        annotations.append(ids | kinds | {"answers": answers})
    with write_atomically(folder) as partial:
        partial.mkdir()
        for name, document in (
            ("OpenEnded_mscoco_train2014_questions", {"questions": questions}),
            ("mscoco_train2014_annotations", {"annotations": annotations}),
        ):
            (partial / f"v2_{name}.json").write_text(json.dumps(document))
        np.save(partial / "features.npy", rng.random((images, 2048), np.float32))
        (partial / "features.txt").write_text("".join(f"{n}\n" for n in range(images)))


def write_grids(folder: Path) -> None:
    """A table, files that stand for images, and a cache that holds a random grid for each."""
    rng, cache = np.random.default_rng(0), Extractor(get_backbone("siglip"), grid=True).cache
    grids = rng.standard_normal((SHARD_SIZE, 197, 768), np.float32).astype(np.float16)
    with write_atomically(folder) as partial:
        partial.mkdir()
        for start in range(0, GRIDS, SHARD_SIZE):
            names = [str(number) for number in range(start, min(GRIDS, start + SHARD_SIZE))]
            for name in names:
                (partial / f"{name}.jpg").write_text(name)
            cache.write(
                [hashlib.sha256(n.encode()).hexdigest() for n in names], grids[: len(names)]
            )
        rows = (f"{n % GRIDS}.jpg,what is thing {n % 7},a{n % 11}\n" for n in range(2 * GRIDS))
        (partial / "table.csv").write_text("image,question,answer\n" + "".join(rows))


def refined(folder: Path) -> dict[str, float]:
    from kraino.models.registry import create_family
    from kraino.training.batches import Batches

    times = {}

    def timed(step: str, work: Callable):
        started = time.perf_counter()
        result = work()
        times[f"{step} (s)"] = time.perf_counter() - started
        return result

    rows = timed("Reading", lambda: kraino.load_dataset(folder))["train"]
    settings = {"image_features": folder / "features.npy", "epochs": 1, "refit": False}
    run = timed("Training one epoch", lambda: kraino.train(rows, "refined", **settings))
    times["Peak memory so far (GB)"] = peak_gigabytes()
    replies = timed("Predicting", lambda: run.predict(rows))
    timed("Scoring", lambda: kraino.score(rows, [reply.answer for reply in replies]))

    task = create_family(run.recipe).task(run.recipe, rows, None)
    stream = Batches(task, run.recipe).distributed(run.model, range(1))
    times["Input pipeline (questions/s)"] = len(rows) / seconds(lambda: sum(1 for _ in stream))
    return times


def grounded(folder: Path) -> dict[str, float]:
    settings = {"epochs": 1, "refit": False, "mirror": "off", "extra_words": 0}
    time = seconds(lambda: kraino.train(folder / "table.csv", "grounded", **settings))
    return {"Training one epoch (s)": time, "Peak memory (GB)": peak_gigabytes()}


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def measure(write: Callable[[Path], None], work: Callable, folder: Path) -> dict[str, float]:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        if not folder.exists():
            pool.apply(write, (folder,))
        return pool.apply(work, (folder,))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", default=["refined", "grounded"])
    arguments = parser.parse_args()
    # The made-up grids must never reach a real cache.
    os.environ["KRAINO_HOME"] = str(arguments.work / "home")
    if "refined" in arguments.only:
        small, full = (
            measure(functools.partial(write_vqa, share=s), refined, arguments.work / f"vqa-{s}")
            for s in (0.1, 1)
        )
        for step, value in full.items():
            print(f"| {step} | {small[step]:,.2f} | {value:,.2f} | {value / small[step]:.1f}x |")
    if "grounded" in arguments.only:
        print(measure(write_grids, grounded, arguments.work / "grids"))


if __name__ == "__main__":
    main()
