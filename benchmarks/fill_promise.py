"""How often the unmarked cells of `fill` are as accurate as promised, on a shop's catalogue.

    python benchmarks/fill_promise.py CATALOGUE.csv

Each of 20 trainings samples 50 to 300 of the first 700 rows, and fills 400 others of them.
"""

import sys

import numpy as np

import kraino
from kraino.core.console import log
from kraino.metrics.scores import score_examples
from kraino.runs.filling import make_review_rule

COLUMNS = ["articleType", "baseColour", "gender", "usage"]
TRAINING_SIZES = 4 * (50, 100, 150, 200, 300)
POOL_SIZE, FILLED_ROW_COUNT = 700, 400
ACCURACY = 0.9


def main(path: str) -> None:
    log.setLevel("ERROR")
    sheet = kraino.load_dataset(path, targets=COLUMNS)["all"]
    pool = sorted({cell.row for cell in sheet})[:POOL_SIZE]
    kept_counts, unmarked_fractions = dict.fromkeys(COLUMNS, 0), []
    print("| Rows |", " | ".join(COLUMNS), "|")
    for seed, size in enumerate(TRAINING_SIZES):
        order = np.random.default_rng(seed).permutation(pool).tolist()
        train, new = (
            sheet.with_examples(cell for cell in sheet if cell.row in rows)
            for rows in (set(order[:size]), set(order[-FILLED_ROW_COUNT:]))
        )
        run = kraino.train(train, seed=seed)
        thresholds = make_review_rule(run.validation, COLUMNS, ACCURACY, 0).thresholds
        replies = run.predict(new)
        earned = np.array(score_examples(new, [reply.answer for reply in replies]))
        pairs = zip(replies, new, strict=True)
        unmarked = np.array([reply.confidence >= thresholds[cell.column] for reply, cell in pairs])
        cells = []
        for column in COLUMNS:
            kept = earned[unmarked & [cell.column == column for cell in new]]
            kept_counts[column] += bool(kept.sum() >= ACCURACY * len(kept))
            cells.append(f"{kept.mean():.1%} of {len(kept)}" if len(kept) else "all marked")
        print(f"| {size} |", " | ".join(cells), "|", flush=True)
        if size == max(TRAINING_SIZES):
            unmarked_fractions.append(f"{unmarked.mean():.0%}")
    print(f"Trainings of {len(TRAINING_SIZES)} in which the promise holds: {kept_counts}")
    print(f"Unmarked cells at {max(TRAINING_SIZES)} rows: {', '.join(unmarked_fractions)}")


if __name__ == "__main__":
    main(sys.argv[1])
