"""`probe` on a shop's catalogue, beside logistic regression on the same features.

    python benchmarks/sheets.py CATALOGUE.csv

Both are scored by the same five folds. The second table swaps labels, and has `audit` find them.
"""

import dataclasses
import random
import sys
import time
from collections import Counter

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kraino
from kraino.backbones import get_backbone
from kraino.core.console import log
from kraino.data.holdout import split_into_folds
from kraino.features.extraction import Extractor

COLUMNS = ["articleType", "baseColour", "gender", "usage"]
SIZES = (100, 300, 1500)
SWAPPED_SHARE = 0.05
# Values of one group may look alike, so a swap between them would not be plainly wrong.
ALIKE = [
    {"Men", "Boys", "Unisex"},
    {"Women", "Girls", "Unisex"},
    {"Black", "Charcoal", "Grey", "Navy Blue", "Silver", "Steel"},
    {"Blue", "Navy Blue", "Teal", "Purple"},
    {"White", "Off White", "Cream", "Beige", "Silver", "Grey"},
    {"Red", "Maroon", "Pink", "Orange"},
]


def last_rows(sheet: kraino.Split, count: int) -> kraino.Split:
    """The sheet's end, since the model's settings were chosen on its first 500 rows."""
    kept = set(sorted({cell.row for cell in sheet})[-count:])
    return sheet.with_examples(cell for cell in sheet if cell.row in kept)


def regression_accuracy(rows: kraino.Split) -> float:
    """The best of three penalties, on SigLIP's standardised vector of the whole image."""
    paths = list(dict.fromkeys(cell.path for cell in rows))
    grids = Extractor(get_backbone("siglip"), grid=True).load_lazily(paths)
    vector = {path: grids[np.array([at])][0, 0].astype("f4") for at, path in enumerate(paths)}
    hits = Counter()
    for known, held in split_into_folds(rows, 5, seed=0):
        for column in COLUMNS:
            train, test = (
                [cell for cell in cells if cell.column == column] for cells in (known, held)
            )
            for strength in (0.01, 0.1, 1):
                model = make_pipeline(
                    StandardScaler(), LogisticRegression(alpha=1 / strength, max_iter=300)
                )
                model.fit([vector[cell.path] for cell in train], [cell.answer for cell in train])
                answers = model.predict([vector[cell.path] for cell in test])
                hits[strength] += (answers == [cell.answer for cell in test]).sum()
    return 100 * max(hits.values()) / len(rows)


def found_share(rows: kraino.Split, column: str) -> list[float]:
    """The share of swapped labels within three times as many suspects: the column's, and all."""
    rng, cells = random.Random(0), list(rows)
    own = [at for at, cell in enumerate(cells) if cell.column == column]
    common = [value for value, _ in Counter(cells[at].answer for at in own).most_common(8)]
    swapped = rng.sample(own, round(SWAPPED_SHARE * len(own)))
    for at in swapped:
        alike = {cells[at].answer}.union(*(group for group in ALIKE if cells[at].answer in group))
        wrong = rng.choice([value for value in common if value not in alike] or common[-1:])
        cells[at] = dataclasses.replace(cells[at], answers=(wrong,))
    suspects = kraino.audit(rows.with_examples(cells), "probe").suspects
    wanted, shares = {(cells[at].row, column) for at in swapped}, []
    for listed in ([row for row in suspects if row["column"] == column], suspects):
        top = {(row["row"], row["column"]) for row in listed[: 3 * len(swapped)]}
        shares.append(100 * len(top & wanted) / len(wanted))
    return shares


def main(path: str) -> None:
    log.setLevel("ERROR")
    sheet = kraino.load_dataset(path, targets=COLUMNS)["all"]
    print("| Rows |", " | ".join(COLUMNS), "| All | Logistic regression | CPU seconds |")
    for size in SIZES:
        rows, started = last_rows(sheet, size), time.process_time()
        scores, seconds = kraino.audit(rows, "probe").scores, time.process_time() - started
        figures = [scores["by_question"][column]["accuracy"] for column in COLUMNS]
        figures += [scores["accuracy"], regression_accuracy(rows)]
        print(
            f"| {size} |", " | ".join(f"{x:.1f}" for x in figures), f"| {seconds:.0f} |", flush=True
        )
    for column in COLUMNS:
        shares = found_share(last_rows(sheet, 300), column)
        print(f"| {column} |", " | ".join(f"{share:.0f}" for share in shares), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
