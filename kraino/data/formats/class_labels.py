"""Reads a classification data set as a sheet with the columns "image" and "label"."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from kraino.core.console import log
from kraino.core.errors import KrainoError, format_list
from kraino.data.formats import delimited
from kraino.data.formats.cells import to_rows
from kraino.data.formats.table import Columns, Row, Table, make_missing_column_error, select_headers
from kraino.data.images import list_image_files

LABEL_COLUMN = "label"
# Roboflow's export has a column of 0 and 1 per class.
ONE_HOT_FILE = "_classes.csv"


def read(path: Path, columns: Columns, encoding: str) -> Table:
    """Read a directory that has a subdirectory per class, or a one-hot table."""
    headers = select_headers(path, ["image", LABEL_COLUMN], columns)
    if not path.is_dir():
        return Table(headers, _read_one_hot_rows(path, encoding))
    names = [file.relative_to(path) for file in list_image_files(path)]
    if unlabelled := [name for name in names if len(name.parts) == 1]:
        log.warning("Note: %s: images in no class directory: %s.", path, format_list(unlabelled, 3))
    records = ({"image": n.as_posix(), LABEL_COLUMN: "".join(n.parts[:-1][:1])} for n in names)
    return Table(headers, to_rows(path, headers, enumerate(records, 1)))


class _OneHotColumns:
    sheet = None

    def select_columns(self, names: Collection[str]) -> list[str]:
        classes = [name for name in names if name not in ("", "filename", "unlabeled")]
        return ["filename", *classes] if "filename" in names else []

    def make_missing_error(self, path: Path, headers: Sequence[str]) -> KrainoError:
        return make_missing_column_error(path, headers, "'filename'", "Rename the image column.")


def _read_one_hot_rows(path: Path, encoding: str) -> Iterator[Row]:
    headers, rows = delimited.read(path, _OneHotColumns(), encoding)
    for number, cells in rows:
        image = cells.pop("filename")
        if invalid := [headers[name] for name, cell in cells.items() if cell not in ("0", "1")]:
            raise KrainoError(f"{path}, row {number}, column {invalid[0]!r}: expected 0 or 1.")
        classes = sorted(headers[name] for name, cell in cells.items() if cell == "1")
        yield number, {"image": image, LABEL_COLUMN: ", ".join(classes)}
