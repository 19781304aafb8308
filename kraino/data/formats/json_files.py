"""Reads JSON and JSON Lines: a list of records, records keyed by id, or a data frame's columns."""

import json
import re
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kraino.core.errors import KrainoError
from kraino.core.files import read_text
from kraino.data.dataset import STANDARD_SPLITS, normalize_split_name
from kraino.data.formats import conversations, label_studio
from kraino.data.formats.cells import JsonNumber, to_rows
from kraino.data.formats.table import Columns, Table, check_size, select_headers, to_column_name
from kraino.data.images import has_image_suffix

Records = list[tuple[int, Any]]

# A line that is a whole object, and then another object: JSON Lines with a .json extension.
_JSON_LINES = re.compile(r"\s*+\{[^\r\n]*\}[ \t]*+[\r\n]\s*+\{")


def read(path: Path, columns: Columns, encoding: str) -> Table:
    _, records = load(path, columns, encoding)
    flattened = list(conversations.expand_records(path, label_studio.flatten_tasks(records)))
    if not flattened:
        return Table({}, iter(()))
    keys = dict.fromkeys(key for _, record in flattened for key in record)
    # Records may spell one field in two ways, which a header cannot.
    spellings = list({to_column_name(key): key for key in keys}.values())
    headers = select_headers(path, spellings, columns)
    normalized = (
        (number, {to_column_name(k): v for k, v in record.items()}) for number, record in flattened
    )
    return Table(headers, to_rows(path, headers, normalized))


def load(path: Path, columns: Columns, encoding: str) -> tuple[Any, Records]:
    """Return a file's parsed content, and its numbered records."""
    text = read_text(path, encoding)
    if path.suffix.lower() == ".json" and not _JSON_LINES.match(text):
        document = _parse_json(text, str(path))
        records = list(enumerate(_iter_records(path, document, columns), 1))
    else:
        lines = [pair for pair in enumerate(re.split(r"\r\n?|\n", text), 1) if pair[1].strip()]
        check_size(path, len(lines))
        records = [(number, _parse_json(line, f"{path}, line {number}")) for number, line in lines]
        document = [record for _, record in records]
    check_size(path, len(records))
    for index, (number, record) in enumerate(records):
        if isinstance(record, list):
            records[index] = number, {str(column): value for column, value in enumerate(record, 1)}
        elif not isinstance(record, Mapping):
            raise KrainoError(f"{path}, row {number} must be an object with named fields.")
    return document, _expand_nested_records(records, columns)


def _expand_nested_records(records: Records, columns: Columns) -> Records:
    """Return the records of the one nested list that supplies the missing columns, if any.

    Each inherits its parent's fields, as a question does those of its image in Visual7W.
    """
    keys = {key for _, record in records for key in record}
    if columns.select_columns(set(map(to_column_name, keys))):
        return records
    nested_keys = defaultdict(set)
    for _, record in records:
        for key, value in record.items():
            if _is_record_list(value):
                nested_keys[key].update(value[0])
    fields = [
        f
        for f, child_keys in nested_keys.items()
        if columns.select_columns(set(map(to_column_name, keys | child_keys)))
    ]
    if len(fields) != 1:
        return records
    children = [(child, parent) for _, parent in records for child in parent.get(fields[0]) or ()]
    if not all(isinstance(child, dict) for child, _ in children):
        return records
    return list(enumerate((ChainMap(*pair) for pair in children), 1))


def _parse_json(text: str, location: str) -> object:
    def make_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
        record = dict(pairs)
        if len(record) < len(pairs) and (duplicates := [k for k, v in pairs if record[k] != v]):
            raise KrainoError(
                f"{location} has the key {duplicates[0]!r} twice in one object. Keep one."
            )
        return record

    try:
        return json.loads(
            text, object_pairs_hook=make_object, parse_int=JsonNumber, parse_float=JsonNumber
        )
    except (ValueError, RecursionError) as error:
        raise KrainoError(f"{location} is not valid JSON: {error}.") from None


def _iter_records(path: Path, document: object, columns: Columns) -> Iterator[object]:
    if isinstance(document, list):
        yield from document
        return
    if not isinstance(document, dict):
        raise KrainoError(f"{path} must hold one list of objects, one per row.")
    lists = {key: value for key, value in document.items() if _is_record_list(value)}
    values = list(document.values())
    if lists and all(normalize_split_name(key) in STANDARD_SPLITS for key in lists):
        yield from (ChainMap(r, {"split": key}) for key, rows in lists.items() for r in rows)
    elif lists and all(map(has_image_suffix, lists)):
        yield from (ChainMap(r, {"image": key}) for key, rows in lists.items() for r in rows)
    elif len(lists) == 1 and not conversations.find_field(document):
        yield from lists.popitem()[1]
    elif columns.select_columns(
        [to_column_name(key) for key in document]
    ) or conversations.find_field(document):
        yield from _transpose_columns(path, document)
    elif all(isinstance(value, dict) for value in values):
        for key, record in document.items():
            yield ChainMap(record, {"image" if has_image_suffix(key) else "id": key})
    elif all(isinstance(value, str) for value in values):
        # Predictions are often kept as answers by question id.
        yield from ({"id": key, "answer": answer} for key, answer in document.items())
    else:
        raise KrainoError(f"{path} must hold one list of objects, one per row, or objects by id.")


def _is_record_list(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _transpose_columns(path: Path, document: dict[str, Any]) -> Iterator[dict[str, object]]:
    """Read a list or an object per column, as pandas writes them, else a single record."""
    if not all(isinstance(column, list | dict) for column in document.values()) or (
        conversations.find_field(document)
    ):
        yield document
        return
    by_row = {k: c if isinstance(c, dict) else dict(enumerate(c)) for k, c in document.items()}
    first, *others = by_row.values()
    if any(column.keys() != first.keys() for column in others):
        raise KrainoError(f"{path} holds columns of different lengths. Give one object per row.")
    for row in first:
        yield {key: column[row] for key, column in by_row.items()}
