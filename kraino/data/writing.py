"""Writes records as a table. Text stays text: no spreadsheet runs a cell as a formula."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from kraino.core.errors import KrainoError
from kraino.core.files import write_atomically

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet")

# A spreadsheet runs a CSV cell that starts like a formula, unless an apostrophe precedes it.
_FORMULA = re.compile(r"'*(?![-+]?\d+(\.\d+)?$)[=+\-@\t\r]")
# These start like a formula, but are a placeholder or a formatted number, such as -$1,200.
_CONSTANT = re.compile(r"[-+]([$€£¥]?[\d.,]+([eE][-+]?\d+)?%?)?")
# XML 1.0 cannot hold these characters.
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def check_suffix(path: Path, suffixes: Sequence[str] = TABLE_SUFFIXES) -> None:
    if path.suffix.lower() not in suffixes:
        raise KrainoError(f"Cannot write {path}. End its name in one of {', '.join(suffixes)}.")


def write_table(
    path: Path, records: Sequence[Mapping[str, object]], columns: Sequence[str] | None = None
) -> None:
    """Write records in the format that the extension names.

    Args:
        columns: The keys to write, in order. By default they are all of the records' keys.
    """
    check_suffix(path)
    header = list(columns or dict.fromkeys(key for record in records for key in record))
    table = [{key: _escape_surrogates(record.get(key)) for key in header} for record in records]
    grid: list[Sequence[object]] = [header, *(list(record.values()) for record in table)]
    with write_atomically(path) as temporary_path:
        match path.suffix.lower():
            case ".json":
                write_lines(temporary_path, [json.dumps(table)])
            case ".jsonl":
                write_lines(
                    temporary_path, [json.dumps(record, ensure_ascii=False) for record in table]
                )
            case ".csv" | ".tsv":
                _write_delimited(temporary_path, grid)
            case ".xlsx":
                _write_workbook(temporary_path, grid)
            case ".parquet":
                import pyarrow.parquet

                by_column = {key: [record[key] for record in table] for key in header}
                with temporary_path.open("wb") as file:  # pyarrow opens only UTF-8 paths.
                    pyarrow.parquet.write_table(pyarrow.table(by_column), file)


def write_lines(path: Path, lines: Sequence[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8", "backslashreplace")


def escape_formula[T](value: T) -> T | str:
    """Prefix an apostrophe to CSV text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _CONSTANT.fullmatch(value)
    return f"'{value}" if is_formula else value


def unescape_formula(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text) else text


def to_xml_text(text: str) -> str:
    return _NOT_XML.sub(" ", _escape_surrogates(text))


def _escape_surrogates[T](value: T) -> T | str:
    """Escape the lone surrogates that stand for a file name's non-UTF-8 bytes."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _write_delimited(path: Path, grid: Sequence[Sequence[object]]) -> None:
    # Excel needs a byte-order mark to take non-ASCII text as UTF-8.
    is_ascii = all(str(value).isascii() for row in grid for value in row)
    encoding = "utf-8" if is_ascii else "utf-8-sig"
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        writer.writerows(map(escape_formula, row) for row in grid)


def _write_workbook(path: Path, grid: Sequence[Sequence[object]]) -> None:
    import openpyxl
    from openpyxl.cell.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def make_text_cell(text: str) -> WriteOnlyCell:
        cell = WriteOnlyCell(sheet, to_xml_text(text))
        cell.data_type = "s"  # Even if the text looks like a formula or an error.
        return cell

    for row in grid:
        sheet.append([make_text_cell(value) if isinstance(value, str) else value for value in row])
    book.save(path)
