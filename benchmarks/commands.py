"""Time the commands that read data, each on a small and a large input.

    python benchmarks/commands.py DATA [--only tables sheets]

DATA holds vqa1-photos/ and catalogue/. Each size starts with an empty feature cache. Run
`kraino fetch resnet50` and `kraino fetch siglip` first, or their time counts too.
"""

import argparse
import contextlib
import csv
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from timing import command, shown

import kraino
from kraino.core.paths import get_home_directory

COLUMNS = ["articleType", "baseColour", "gender", "usage"]

Commands = dict[str, list[object]]


def write_table(path: Path, rows: list[dict[str, object]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def tables(data: Path, size: int, work: Path) -> Commands:
    """`size` rows to train on and as many to test, with ten real questions to an image."""
    real = kraino.load_dataset(data / "vqa1-photos")["train"]
    (folder := work / "images").mkdir()
    originals = sorted((data / "vqa1-photos/images").iterdir())[: 2 * size // 10]
    photos = [shutil.copy(path, folder) for path in originals]
    rows = [
        {
            "image": photos[row // 10],
            "question": real[row % len(real)].question,
            "answer": real[row % len(real)].answer,
            "split": "train" if row < size else "test",
        }
        for row in range(2 * size)
    ]
    table, run, answers = write_table(work / "table.csv", rows), work / "run", work / "answers.csv"
    return {
        "info": [table],
        "features": [folder, "--backbone", "resnet50"],
        "train": [table, "--model", "refined", "--epochs", 2, "--out", run],
        "evaluate": [run, table],
        "predict": [run, table, "--out", answers],
        "score": [table, answers],
        "baselines": [table],
        "report": [run, "--data", table, "--out", work / "report.html"],
    }


def sheets(data: Path, size: int, work: Path) -> Commands:
    """The catalogue's last rows. In the sheet to fill, every other row is blank."""
    folder = (data / "catalogue").absolute()
    with (folder / "catalogue.csv").open(encoding="utf-8") as file:
        rows = [row | {"image": folder / row["image"]} for row in csv.DictReader(file)][-size:]
    sheet, run = write_table(work / "sheet.csv", rows), work / "run"
    rows[::2] = [row | dict.fromkeys(COLUMNS, "") for row in rows[::2]]
    targets = [f"--target={column}" for column in COLUMNS]
    return {
        "train": [sheet, *targets, "--out", run],
        "fill": [run, write_table(work / "blanks.csv", rows), "--out", work / "filled.csv"],
        "audit": [sheet, *targets, "--out", work / "check.csv"],
    }


@contextlib.contextmanager
def empty_feature_cache(usual: Path) -> Iterator[Path]:
    """A work folder that is also KRAINO_HOME, with the usual downloads and compiled networks."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("downloads", "compiled"):
            Path(scratch, name).symlink_to(usual / name)
        os.environ["KRAINO_HOME"] = scratch
        yield Path(scratch)


def main() -> None:
    parts = {"tables": (tables, (3000, 30_000)), "sheets": (sheets, (300, 1500))}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments, usual = parser.parse_args(), get_home_directory()
    for make, sizes in map(parts.get, arguments.only):
        times = []
        for size in sizes:
            with empty_feature_cache(usual) as work:
                lines = make(arguments.data, size, work)
                times.append({name: command(name, *line) for name, line in lines.items()})
        print(f"| Command | {sizes[0]:,} rows | {sizes[1]:,} rows | Growth | Peak memory |")
        print("| --- | ---: | ---: | ---: | ---: |")
        for name in times[0]:
            (small, _), (large, memory) = (of_size[name] for of_size in times)
            cells = (shown(small), shown(large), f"{large / small:.1f}x", f"{memory:.1f} GB")
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
