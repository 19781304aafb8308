"""Reads DAQUAR (Malinowski and Fritz 2014), as published and in the tutorial's three-line form."""

import re
from pathlib import Path

from kraino.core.errors import KrainoError, format_list
from kraino.core.files import read_lines
from kraino.data.dataset import Example, Split
from kraino.data.images import ImageFinder

ITEM_SEPARATOR = ","

# "in the image3", and the variants and typos that occur in the data.
_IMAGE_PHRASE = re.compile(r"\s*(?:\b(?:in|on|of) )?(?:\b(?:the|this|th) )?e?(image\d+)")


def is_daquar(path: Path) -> bool:
    return path.suffix == ".format_triple" or path.match("qa.*.txt")


def read_splits(files: list[Path], finder: ImageFinder) -> list[Split]:
    """Read one file per split. Among several forms, the full published one has precedence."""
    files = [path for path in files if ".894." in path.name] or files
    files = [path for path in files if path.suffix == ".txt"] or files
    names = [_get_split_name(path) for path in files]
    if len(set(names)) < len(names):
        raise KrainoError(f"Several files hold one split: {format_list(files)}. Keep one of each.")
    return [read_file(path, finder) for path in files]


def read_file(path: Path, finder: ImageFinder) -> Split:
    name = _get_split_name(path)
    lines = [
        (number, line.strip()) for number, line in enumerate(read_lines(path), 1) if line.strip()
    ]
    record_length = 3 if path.suffix == ".format_triple" else 2
    examples = []
    for start in range(0, len(lines), record_length):
        record = [line for _, line in lines[start : start + record_length]]
        image = _IMAGE_PHRASE.search(record[0] if record_length == 2 else record[-1])
        if len(record) < record_length or image is None:
            expected = "a question that names its image, then an answer"
            if record_length == 3:
                expected = "a question, an answer and an image name"
            raise KrainoError(f"{path}, line {lines[start][0]}: expected {expected}, a line each.")
        question = _IMAGE_PHRASE.sub("", record[0])
        examples.append(Example(image[1], question, (record[1],), finder.find(image[1], name)))
    if not examples:
        raise KrainoError(f"{path} holds no questions.")
    return Split(name, examples, ITEM_SEPARATOR, files=(path,), official=True)


def _get_split_name(path: Path) -> str:
    parts = path.name.split(".")
    return next((name for name in ("train", "val", "test") if name in parts), "all")
