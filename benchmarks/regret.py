"""The regret of the default model: how far it falls below the best of its parts and untrained BLIP.

    python benchmarks/regret.py DATA_DIRECTORY RESULTS.json [SEED_COUNT]

Each training is on 100 or 500 rows, and is scored on training rows about other images. No test
split is read. RESULTS.json keeps finished trainings, so the script resumes.
"""

import itertools
import json
import sys
from pathlib import Path

import numpy as np

import kraino
from kraino.core.console import log
from kraino.core.files import write_json

# Each data set's path, and how many of its first training rows are sampled from.
DATASETS = {
    "DAQUAR": ("daquar", None),
    "SLAKE": ("slake", None),
    "VQA-RAD": ("vqa-rad/train.csv", None),
    "VQA photographs": ("vqa1-photos", 750),
}
TRAINING_SIZES = (100, 500)
MAX_SCORED_ROWS = 1000
PARTS = ("grounded", "blip", "ridge")


def sample_splits(rows: kraino.Split, size: int, seed: int) -> tuple[kraino.Split, kraino.Split]:
    """Return `size` rows of randomly ordered images, and rows about the other images."""
    images = np.array(rows.get_distinct_images()[1])
    order = np.argsort(np.random.default_rng(seed).permutation(len(rows))[images], kind="stable")
    others = order[~np.isin(images[order], images[order[:size]])][:MAX_SCORED_ROWS]
    train, scored = (
        rows.with_examples(rows[i] for i in x.tolist()) for x in (order[:size], others)
    )
    return train, scored


def measure_accuracies(train: kraino.Split, scored: kraino.Split, seed: int) -> dict[str, float]:
    default = kraino.train(train, seed=seed)
    runs = {"default": default, "untrained blip": kraino.load("blip")}
    for name in PARTS:
        if part := default.answerer.parts.get(name):
            runs[name] = kraino.Run(part, default.record)
        else:
            runs[name] = kraino.train(train, seed=seed, parts=name, validation_share=0)
    accuracies = {name: run.evaluate(scored)["accuracy"] for name, run in runs.items()}
    return accuracies | {"own training rows": default.evaluate(train)["accuracy"]}


def main(data_directory: Path, results_path: Path, seed_count: int) -> None:
    log.setLevel("ERROR")
    results = json.loads(results_path.read_bytes()) if results_path.exists() else {}
    for seed, size, name in itertools.product(range(seed_count), TRAINING_SIZES, DATASETS):
        by_seed = results.setdefault(f"{name} | {size}", [])
        if len(by_seed) == seed:
            path, row_count = DATASETS[name]
            rows = kraino.load_dataset(data_directory / path).get_training_split()[:row_count]
            by_seed.append(measure_accuracies(*sample_splits(rows, size, seed), seed))
            write_json(results_path, results)

    rivals = [*PARTS, "untrained blip"]
    columns = ["default", *rivals, "own training rows"]
    print("| Data | Rows |", " | ".join(columns), "| Regret |")
    for label, by_seed in results.items():
        means = {name: np.mean([accuracies[name] for accuracies in by_seed]) for name in columns}
        regret = max(means[name] for name in rivals) - means["default"]
        print(f"| {label} |", " | ".join(f"{x:.1f}" for x in [*means.values(), regret]), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 3)
