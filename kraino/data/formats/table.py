"""Defines the interface of the table readers."""

import functools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from kraino.core.errors import KrainoError, format_list
from kraino.data.answers import fold_text

Cell = str | list[str]
# A row's number, and its cells by column name.
Row = tuple[int, dict[str, Cell]]

MAX_ROWS = 2_000_000
MAX_CELLS = 50_000_000


class Columns(Protocol):
    """Tells a reader which columns its caller needs."""

    @property
    def sheet(self) -> str | None:
        """The name of the worksheet to read. None selects the only one that has the columns."""

    def select_columns(self, names: Collection[str]) -> Collection[str]:
        """Return the names to read, or an empty collection if a required column is missing."""

    def make_missing_error(self, path: Path, headers: Sequence[str]) -> KrainoError:
        """Return the error for a table that has only `headers`."""


class Table(NamedTuple):
    """A table that is being read.

    Attributes:
        headers: Each selected column's name, with its header as typed.
        rows: The rows that are not blank. Each holds all of the selected columns.
    """

    headers: dict[str, str]
    rows: Iterator[Row]


@functools.lru_cache(maxsize=2**12)
def to_column_name(header: str) -> str:
    """Drop a header's case and spacing: "Image Name" and "imageName" become "imagename"."""
    return re.sub(r"[\s_-]+", "", fold_text(header))


def select_headers(path: Path, headers: Sequence[str], columns: Columns) -> dict[str, str]:
    """Return the needed columns' names, each with its header as typed."""
    names = [to_column_name(header) for header in headers]
    selected = columns.select_columns(names)
    if not selected:
        raise columns.make_missing_error(path, headers)
    if repeated := [name for name in selected if names.count(name) > 1]:
        raise KrainoError(f"{path} has two columns named {format_list(repeated)}. Rename one.")
    return {name: headers[names.index(name)].strip() for name in selected}


def make_missing_column_error(
    path: Path, headers: Iterable[str], description: str, remedy: str
) -> KrainoError:
    previews = [header.strip()[:60] for header in headers if header.strip()]
    present = f"Its columns are {format_list(previews, 300)}." if previews else "It has no header."
    return KrainoError(f"{path} has no column {description}. {present} {remedy}")


def check_size(path: Path, row_count: int, cell_count: int = 0) -> None:
    for count, limit, unit in ((row_count, MAX_ROWS, "rows"), (cell_count, MAX_CELLS, "cells")):
        if count > limit:
            raise KrainoError(f"{path} has more than {limit:,} {unit}. Use a part of it.")
