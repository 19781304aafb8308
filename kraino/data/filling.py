"""Writes a copy of a sheet with its blank cells filled, and uncertain values marked for review."""

import codecs
import csv
import dataclasses
import io
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kraino.core.errors import KrainoError
from kraino.core.files import lookup_encoding, read_text, write_atomically
from kraino.data.columns import TableFormat
from kraino.data.dataset import Dataset, Split
from kraino.data.formats import json_files, parquet
from kraino.data.formats.cells import JsonNumber
from kraino.data.formats.delimited import Delimited
from kraino.data.formats.table import to_column_name
from kraino.data.formats.workbook import Worksheet, translate_errors
from kraino.data.writing import escape_formula

# CSV cannot store cell colours, so this column names each row's uncertain cells.
REVIEW_COLUMN = "needs_review"

_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")


class FillCounts(NamedTuple):
    """The number of filled cells, and how many of them are marked for review."""

    filled: int
    marked: int


class _CellUpdate(NamedTuple):
    text: str
    needs_review: bool


# New values by row number and column header.
_Updates = dict[int, dict[str, _CellUpdate]]


def get_blank_cells(sheet: Dataset) -> Split:
    """Return the blank cells of all splits of a sheet that was read with `keep_blanks=True`."""
    splits = list(sheet.values())
    if not all(split.is_sheet for split in splits):
        raise KrainoError(
            "Only a sheet with a row per image and a column per attribute can be filled, by a run "
            "that was trained with --target or --question. For a table of questions, use `predict`."
        )
    return splits[0].with_examples(cell for split in splits for cell in split if not cell.answers)


def check_fill_paths(sheet: Path, out: Path) -> None:
    if sheet.is_dir():
        raise KrainoError(f"{sheet} is a directory. Give the file of the sheet to fill.")
    if out.suffix.lower() != sheet.suffix.lower():
        raise KrainoError(f"The filled sheet keeps its format, so end {out} in {sheet.suffix}.")


def fill_sheet(
    sheet: Path,
    out: Path,
    cells: Split,
    values: Sequence[str | None],
    needs_review: Sequence[bool],
    encoding: str = "utf-8",
) -> FillCounts:
    """Write `sheet` to `out` with a value in each blank cell. Nothing else changes.

    Args:
        cells: The blank cells, as `get_blank_cells` returns them. A column that is absent is added.
        values: Each cell's new text. None leaves the cell blank.
        needs_review: Whether to mark each cell for review.
    """
    check_fill_paths(sheet, out)
    updates: _Updates = defaultdict(dict)
    for cell, value, is_marked in zip(cells, values, needs_review, strict=True):
        if value and cell.row and cell.column and not cell.answers:
            updates[cell.row][cell.column] = _CellUpdate(value, bool(is_marked))
    table_format = dataclasses.replace(cells.table_format or TableFormat(), encoding=encoding)
    writers = {".xlsx": _fill_workbook, ".parquet": _fill_parquet}
    writers |= dict.fromkeys((".json", ".jsonl", ".ndjson"), _fill_json)
    with write_atomically(out) as temporary_path:
        writers.get(sheet.suffix.lower(), _fill_delimited)(
            sheet, temporary_path, table_format, updates
        )
    written = [value for row in updates.values() for value in row.values()]
    return FillCounts(len(written), sum(value.needs_review for value in written))


def _get_updated_columns(table_format: TableFormat, updates: _Updates) -> list[str]:
    """Return the headers of the columns that get values, in the run's order."""
    updated_columns = {column for row in updates.values() for column in row}
    targets = [
        column
        for column in dict.fromkeys(table_format.questions.values())
        if column in updated_columns
    ]
    # Even without a mark, this column tells a later training that the sheet holds predictions.
    return [*targets, REVIEW_COLUMN] if targets else []


def _get_row_texts(row: dict[str, _CellUpdate], previous_marks: object) -> dict[str, str]:
    """Return a row's new texts by header, keeping the marks of a previous fill."""
    texts = {column: value.text for column, value in row.items()}
    if marked_columns := [column for column, value in row.items() if value.needs_review]:
        previous = str(previous_marks or "").split(", ")
        texts[REVIEW_COLUMN] = ", ".join(filter(None, dict.fromkeys([*previous, *marked_columns])))
    return texts


def _assign_column_indices(
    headers: Sequence[str], targets: list[str], free_indices: Iterator[int]
) -> dict[str, int]:
    """Return each target's column index. An absent target takes the next of `free_indices`."""
    existing = {to_column_name(header): index for index, header in enumerate(headers)}
    return {
        t: existing[name] if (name := to_column_name(t)) in existing else next(free_indices)
        for t in targets
    }


def _fill_delimited(sheet: Path, out: Path, table_format: TableFormat, updates: _Updates) -> None:
    """Rewrite only the cells that change, so that the others keep even their quotes."""
    file, header = Delimited.open(sheet, table_format, table_format.encoding)
    width = len(header.cells)
    indices = _assign_column_indices(
        header.cells, _get_updated_columns(table_format, updates), itertools.count(width)
    )
    added = {column: column for column, index in indices.items() if index >= width}
    text = io.StringIO()
    for number, (cells, raw_cells, ending) in enumerate(file.iter_raw_rows(), 1):
        changes = added if number == header.number else {}
        if number in updates:
            review = dict(enumerate(cells)).get(indices.get(REVIEW_COLUMN, -1))
            changes = _get_row_texts(updates[number], review)
        if changes or (added and number > header.number and any(cells)):
            raw_cells += [""] * (width + len(added) - len(raw_cells))
        for column, value in changes.items():
            raw_cells[indices[column]] = _quote_cell(escape_formula(value), file)
        text.write(file.delimiter.join(raw_cells) + ending)
    out.write_bytes(_encode_text(text.getvalue(), sheet, table_format.encoding))


def _quote_cell(text: str, file: Delimited) -> str:
    if not file.quoted:
        return re.sub(r"[\t\r\n]+", " ", text)
    line = io.StringIO()
    csv.writer(line, delimiter=file.delimiter).writerow([text])
    return line.getvalue().removesuffix("\r\n")


def _encode_text(text: str, sheet: Path, encoding: str) -> bytes:
    """Encode `text` in the encoding of `sheet`, with its byte-order mark if it has one."""
    import webencodings

    with sheet.open("rb") as file:
        prefix = file.read(4)
    actual_encoding = webencodings.decode(prefix, lookup_encoding(encoding))[1]
    if prefix.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = f"\ufeff{text}"
    try:
        return actual_encoding.codec_info.encode(text)[0]
    except UnicodeEncodeError as error:
        raise KrainoError(
            f"The encoding {encoding} of {sheet} cannot hold {text[error.start : error.end]!r}. "
            "Save the sheet as UTF-8."
        ) from None


def _fill_workbook(sheet: Path, out: Path, table_format: TableFormat, updates: _Updates) -> None:
    from kraino.data.formats.workbook_editing import WorksheetEditor

    worksheet = Worksheet.open(sheet, table_format)
    with translate_errors(sheet):
        header, editor = worksheet.header, WorksheetEditor(worksheet)
    existing = header.get_column_indices()
    for number, row in updates.items():
        for column in list(row):
            # A formula is never overwritten, even if its result is empty or an error.
            if not editor.is_writable(number, existing.get(to_column_name(column), -1)):
                del row[column]
    last_read = max(existing[name] for name in table_format.select_columns(existing))
    indices = _assign_column_indices(
        header.cells,
        _get_updated_columns(table_format, updates),
        editor.find_free_columns(last_read),
    )
    for column, index in indices.items():
        if to_column_name(column) not in existing:
            editor.add_column(index, column)
    if REVIEW_COLUMN in indices:
        editor.unhide_column(indices[REVIEW_COLUMN])
    for number, row in updates.items():
        review = editor.get_text(number, indices.get(REVIEW_COLUMN, -1))
        for column, text in _get_row_texts(row, review).items():
            editor.write(number, indices[column], text, column in row and row[column].needs_review)
    out.write_bytes(editor.to_bytes())


def _fill_json(sheet: Path, out: Path, table_format: TableFormat, updates: _Updates) -> None:
    document, records = json_files.load(sheet, table_format, table_format.encoding)
    before = _dump_json(document)
    spellings = {to_column_name(key): key for _, record in records for key in record}
    keys = {
        column: spellings.get(to_column_name(column), column)
        for column in _get_updated_columns(table_format, updates)
    }
    types = defaultdict(set)
    for _, record in records:
        for key, value in record.items():
            types[to_column_name(key)].add(type(value))
            if isinstance(value, list):
                types[to_column_name(key)].update(map(type, value))
    for number, record in records:
        record_keys = {to_column_name(key): key for key in record}
        review = record.get(record_keys.get(to_column_name(REVIEW_COLUMN)))
        for column, text in _get_row_texts(updates.get(number, {}), review).items():
            name = to_column_name(column)
            record[record_keys.get(name, keys[column])] = _to_json_value(text, types[name])
    if keys and _dump_json(document) == before:
        raise KrainoError(f"{sheet} holds a list per column. To fill it, save an object per row.")
    is_lines = (
        isinstance(document, list) and read_text(sheet, table_format.encoding).lstrip()[:1] == "{"
    )
    lines = map(_dump_json, document) if is_lines else [_dump_json(document, 2)]
    out.write_bytes(
        _encode_text("".join(f"{line}\n" for line in lines), sheet, table_format.encoding)
    )


def _to_json_value(text: str, column_types: set[type]) -> object:
    if list in column_types:
        return [_to_json_value(text, column_types - {list})]
    if bool in column_types and text.lower() in ("true", "false"):
        return text.lower() == "true"
    return JsonNumber(text) if JsonNumber in column_types and _JSON_NUMBER.fullmatch(text) else text


def _dump_json(value: object, multiline_depth: int = 0, indent: str = "") -> str:
    """Serialise JSON with numbers as typed, and a line per item down to `multiline_depth`."""
    if not isinstance(value, dict | list) or not value:
        return value if isinstance(value, JsonNumber) else json.dumps(value, ensure_ascii=False)
    inner = f"{indent}  "
    keys = (
        [f"{_dump_json(key)}: " for key in value] if isinstance(value, dict) else [""] * len(value)
    )
    items = value.values() if isinstance(value, dict) else value
    texts = [
        k + _dump_json(v, multiline_depth - 1, inner) for k, v in zip(keys, items, strict=True)
    ]
    body = ", ".join(texts)
    if multiline_depth > 0:
        body = f"\n{inner}" + f",\n{inner}".join(texts) + f"\n{indent}"
    return f"{{{body}}}" if isinstance(value, dict) else f"[{body}]"


def _fill_parquet(sheet: Path, out: Path, table_format: TableFormat, updates: _Updates) -> None:
    import pyarrow
    import pyarrow.parquet

    with parquet.open_file(sheet) as file, out.open("wb") as output:
        schema, width = file.schema_arrow, len(file.schema_arrow)
        indices = _assign_column_indices(
            schema.names, _get_updated_columns(table_format, updates), itertools.count(width)
        )
        blank = pyarrow.chunked_array([pyarrow.nulls(file.metadata.num_rows)])
        old_columns = {
            column: file.read([schema.names[index]], use_threads=False)[0]
            if index < width
            else blank
            for column, index in indices.items()
        }
        reviews = old_columns.get(REVIEW_COLUMN, blank).to_pylist()
        texts = {
            number - 1: _get_row_texts(row, reviews[number - 1]) for number, row in updates.items()
        }
        labels, columns = parquet.read_class_names(schema), {}
        for column, index in indices.items():
            field = schema.field(index) if index < width else pyarrow.field(column, "string")
            changes = {row: cells[column] for row, cells in texts.items() if column in cells}
            columns[index] = parquet.replace_cells(
                old_columns[column],
                f"{sheet}, column {field.name!r}",
                changes,
                labels.get(field.name),
            )
            field = field.with_type(columns[index].type)
            schema = schema.set(index, field) if index < width else schema.append(field)
        with pyarrow.parquet.ParquetWriter(output, schema) as writer:
            start = 0
            for batch in file.iter_batches(256, use_threads=False):
                arrays = dict(enumerate(batch.columns))
                arrays |= {
                    index: array.slice(start, len(batch)) for index, array in columns.items()
                }
                writer.write_batch(pyarrow.record_batch(list(arrays.values()), schema=schema))
                start += len(batch)
