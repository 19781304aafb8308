"""Loads a data set from a name, a directory or a file."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kraino.core.errors import KrainoError, format_list
from kraino.core.paths import PathLike
from kraino.data import daquar, sources, vqa
from kraino.data.columns import TableFormat
from kraino.data.dataset import STANDARD_SPLITS, Dataset, Example, Split, normalize_split_name
from kraino.data.folders import TableFile, find_tables, list_visible_entries
from kraino.data.images import ImageFinder, list_image_files
from kraino.data.questions import check_question
from kraino.data.regions import attach_boxes
from kraino.data.tables import read_splits

Data = Dataset | Split | PathLike


def load_dataset(
    source: PathLike,
    *,
    images: PathLike | None = None,
    item_separator: str | None = None,
    alternative_separator: str | None = None,
    columns: Mapping[str, str] | None = None,
    targets: Sequence[str] = (),
    questions: Mapping[str, str] | None = None,
    sheet: str | None = None,
    keep_blanks: bool = False,
    encoding: str = "utf-8",
    multiple_choice: bool = False,
    boxes: PathLike | Sequence[PathLike] = (),
) -> Dataset:
    """Read DAQUAR, VQA, a table, a directory of tables, or a directory per class.

    Args:
        source: A directory, a file, or "daquar", "vqa1" or "vqa2", which download on first use.
        images: The image directory. By default it is the directory of the data.
        item_separator: What joins the items of one answer in a table, as "," does in
            "red, blue". By default an answer is one phrase.
        alternative_separator: What joins several correct answers in a table, as "#" does in
            "red#crimson". A prediction is correct if it matches any of them.
        columns: The table's own names for roles, as in `{"image": "photo_name"}`. A table
            without a header has the columns "1", "2" and so on.
        targets: For a sheet with a row per image and a column per attribute: the columns to
            learn, as in `["colour", "type"]`. Each becomes a question.
        questions: For such a sheet, questions in your own words, each with the column that
            answers it, as in `{"what colour is it?": "colour"}`.
        sheet: The name of the worksheet to read in a workbook.
        keep_blanks: A sheet's blank cells become questions without an answer, and its cells that
            are marked in `needs_review` keep their values. This is for `predict` and `fill`.
        encoding: The encoding of a text table that has no byte-order mark.
        multiple_choice: Read VQA's multiple-choice questions, not the open-ended ones.
        boxes: For `fda`, files of labelled boxes: COCO `instances` files, or tables.

    Missing images are not an error here: scoring and blind models need none.
    """
    path = Path(source).expanduser()
    if images is not None and not Path(images).expanduser().is_dir():
        raise KrainoError(f"The image directory {images} does not exist.")
    if source in sources.DATASETS and not path.exists():
        path = sources.DATASETS[str(source)]()
        if images is None and source != "daquar":
            images = sources.get_download_directory("coco")
    if not path.exists():
        raise KrainoError(
            f"{source} does not exist. Give a file, a directory, or one of "
            f"{format_list(sources.DATASETS)}."
        )
    table_format = TableFormat(
        item_separator,
        columns or {},
        encoding,
        {} if questions is None else questions,
        keep_blanks,
        [targets] if isinstance(targets, str) else targets,
        sheet,
        alternative_separator,
    )
    files = [boxes] if isinstance(boxes, str) or not isinstance(boxes, Sequence) else boxes
    box_files = [Path(file).expanduser() for file in files]
    image_directory = None if images is None else Path(images).expanduser()
    data = Dataset(_read_source(path, image_directory, table_format, multiple_choice, box_files))
    if box_files:
        data = attach_boxes(data, box_files, encoding)
    source_files = [*(file for split in data.values() for file in split.files), *box_files]
    files_read = tuple(dict.fromkeys(file.absolute() for file in source_files))
    return Dataset(dataclasses.replace(split, files=files_read) for split in data.values())


def _read_source(
    path: Path,
    images: Path | None,
    table_format: TableFormat,
    multiple_choice: bool,
    boxes: list[Path],
) -> list[Split]:
    get_finder = functools.cache(ImageFinder)
    root = images or (path if path.is_dir() else path.parent)
    files = list_visible_entries(path) if path.is_dir() else [path]
    if matches := list(filter(daquar.is_daquar, files)):
        return daquar.read_splits(matches, get_finder(root))
    if matches := list(filter(vqa.is_vqa, files)):
        return vqa.read_splits(matches, get_finder(root), multiple_choice)

    def get_table_finder(file: TableFile) -> ImageFinder:
        if file.path.is_dir():
            return get_finder(file.path)
        # A table inside a split's directory names the images beside it.
        is_in_split = (
            file.path.parent != path
            and normalize_split_name(file.path.parent.name) in STANDARD_SPLITS
        )
        return get_finder(file.path.parent if is_in_split and images is None else root)

    tables = find_tables(path, boxes) if path.is_dir() else [TableFile(path)]
    return read_splits(tables, get_table_finder, table_format)


def questions_about(images: PathLike, questions: Sequence[str]) -> Split:
    """Pair each question with each image in a directory tree, or with one image."""
    root = Path(images).expanduser().absolute()
    if not root.exists():
        raise KrainoError(f"{images} does not exist.")
    if not questions:
        raise KrainoError(f"Give a question to ask about {images}, with --question.")
    for question in questions:
        check_question(question)
    paths, directory = (
        ([root], root.parent) if root.is_file() else (list(list_image_files(root)), root)
    )
    if not paths:
        raise KrainoError(f"There are no images in {images}.")
    examples = [
        Example(path.relative_to(directory).as_posix(), question, path=path)
        for path in paths
        for question in questions
    ]
    return Split("all", examples)


def as_dataset(data: Data, **options: Any) -> Dataset:
    """Return `data` as a data set. A name or a path is read with `load_dataset`'s options."""
    if isinstance(data, Dataset):
        return data
    return Dataset([data]) if isinstance(data, Split) else load_dataset(data, **options)
