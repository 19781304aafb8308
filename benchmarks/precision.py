"""What int8 features cost: each run answers its validation rows from int8 and from float32 ones.

    python benchmarks/precision.py DATA WORK

DATA holds daquar/ and slake/, and WORK keeps the runs. No test split is read.
"""

import argparse
from pathlib import Path

import numpy as np

import kraino
from kraino.metrics.scores import score_examples
from kraino.selection.plan import make_plan


def compared(run: Path | str, rows: kraino.Split) -> list[float]:
    """The accuracy in int8 and in float32, and the share of equal answers."""
    answers = [
        [reply.answer for reply in kraino.load(run, precision=precision).predict(rows)]
        for precision in ("int8", "float32")
    ]
    shares = [*(score_examples(rows, given) for given in answers), np.equal(*answers)]
    return [100 * np.mean(share) for share in shares]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    print("| Validation rows | Model | int8 | float32 | Equal answers |")
    print("| --- | --- | ---: | ---: | ---: |")
    for name in ("daquar", "slake"):
        data, out = kraino.load_dataset(arguments.data / name), arguments.work / name
        # Without a refit, the run has not learned from its validation rows.
        rows = make_plan(data, kraino.train(data, out=out, refit=False).recipe).validation
        for model, run in (("blend", out), ("blip", "blip")):
            figures = " | ".join(f"{figure:.2f}" for figure in compared(run, rows))
            print(f"| {name}, {len(rows):,} | `{model}` | {figures} |", flush=True)


if __name__ == "__main__":
    main()
