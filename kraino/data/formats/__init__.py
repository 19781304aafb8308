"""Reads a table file as rows of text. Each format has one module, and all return the same rows."""

from pathlib import Path

from kraino.core.errors import KrainoError
from kraino.data.formats import delimited, json_files, parquet, workbook
from kraino.data.formats.table import Columns, Table

_READERS = {
    ".csv": delimited.read,
    ".tsv": delimited.read,
    ".json": json_files.read,
    ".jsonl": json_files.read,
    ".ndjson": json_files.read,
    ".xlsx": workbook.read,
    ".parquet": parquet.read,
}
TABLE_SUFFIXES = tuple(_READERS)


def read_table(path: Path, columns: Columns, encoding: str = "utf-8") -> Table:
    """Open a table in the format that its extension names, to read the given columns."""
    # A directory's text files are rarely tables, so ".txt" is not among TABLE_SUFFIXES.
    if path.suffix.lower() == ".txt":
        return delimited.read(path, columns, encoding)
    if path.suffix.lower() not in _READERS:
        raise KrainoError(f"{path} is not a table. Save it as one of {', '.join(TABLE_SUFFIXES)}.")
    return _READERS[path.suffix.lower()](path, columns, encoding)
