"""Reads Parquet files a few rows at a time, so that embedded images never fill the memory."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from kraino.core.errors import KrainoError, format_list
from kraino.data.formats import conversations
from kraino.data.formats.cells import to_cell, to_rows
from kraino.data.formats.table import Columns, Table, check_size, select_headers, to_column_name

if TYPE_CHECKING:
    from pyarrow import Array, ChunkedArray, Schema
    from pyarrow.parquet import FileMetaData, ParquetFile

MAX_UNPACKED_TEXT_BYTES = 2**30

_BATCH_ROWS, _BATCH_BYTES = 64, 2**29


def read(path: Path, columns: Columns, encoding: str) -> Table:
    with translate_errors(path), open_file(path) as file:
        keys = file.schema_arrow.names
    chat_field = conversations.find_field(keys)
    derived_keys = ["image", "question", "answer"] if chat_field else []
    kept_keys = [key for key in keys if not (chat_field and conversations.is_replaced(key))]
    headers = select_headers(path, [*kept_keys, *derived_keys], columns)
    needed = [
        key
        for key in keys
        if to_column_name(key) in headers
        or (chat_field and key in (chat_field, *conversations.IMAGE_FIELDS))
    ]
    records = conversations.expand_records(path, enumerate(_iter_records(path, needed), 1))
    normalized = (
        (number, {to_column_name(k): v for k, v in row.items()}) for number, row in records
    )
    return Table(headers, to_rows(path, headers, normalized))


@contextlib.contextmanager
def open_file(path: Path) -> Iterator[ParquetFile]:
    import pyarrow.parquet

    # pyarrow opens only UTF-8 paths. Without a buffer, it reads a row group's whole column at once.
    with path.open("rb") as file:
        yield pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)


@contextlib.contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise KrainoError(
            f"{path} is not a Parquet file, or is damaged ({str(error)[:200].strip()}). "
            "Download or write it again."
        ) from None


def read_class_names(schema: Schema) -> dict[str, list[str]]:
    """Return the class names of each of Hugging Face's ClassLabel columns."""
    names = {}
    match json.loads((schema.metadata or {}).get(b"huggingface", "{}")):
        case {"info": {"features": dict(features)}}:
            for key, feature in features.items():
                match feature:
                    case (
                        {"names": list(labels)}
                        | {"feature": {"names": list(labels)}}
                        | [{"names": list(labels)}]
                    ):
                        names[key] = labels
    return names


def replace_cells(
    column: ChunkedArray, location: str, texts: dict[int, str], labels: list[str] | None
) -> Array:
    """Return `column` with `texts` at their row indices, cast to its type.

    A column without values becomes a string column if its type cannot hold the texts.

    Args:
        location: The file and the column, for error messages.
    """
    import pyarrow

    if labels:
        if unknown := set(texts.values()) - set(labels):
            raise KrainoError(f"{location} has no class {format_list(unknown)}. Add it.")
        texts = {row: str(labels.index(text)) for row, text in texts.items()}
    # An existing value is copied, since Arrow cannot parse every type, such as a time.
    sources = {str(to_cell(value)): row for row, value in enumerate(column.to_pylist())}
    chunks = list(column.chunks)
    for index, text in enumerate(set(texts.values()) - set(sources), len(column)):
        array = pyarrow.array([[text] if hasattr(column.type, "value_field") else text])
        try:
            chunks.append(array.cast(column.type))
        except pyarrow.ArrowException:
            if not any(map(to_cell, column.to_pylist())):
                return pyarrow.array(map(texts.get, range(len(column))), "string")
            raise KrainoError(
                f"{location} has the type {column.type}, which cannot hold {text!r}. "
                "Convert the column to strings."
            ) from None
        sources[text] = index
    indices = [sources[texts[row]] if row in texts else row for row in range(len(column))]
    return pyarrow.chunked_array(chunks).take(indices).combine_chunks()


def _iter_records(path: Path, keys: list[str]) -> Iterator[dict[str, object]]:
    with translate_errors(path), open_file(path) as file:
        labels = read_class_names(file.schema_arrow)
        batch_size = _choose_batch_size(path, file.metadata, keys)
        for batch in file.iter_batches(batch_size, columns=keys, use_threads=False):
            columns = [_read_values(batch[key], labels.get(key)) for key in keys]
            yield from (dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True))


def _choose_batch_size(path: Path, metadata: FileMetaData, keys: list[str]) -> int:
    """Return the number of rows to read at once. Reject a file that exceeds the limits."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [
        chunk
        for group in groups
        for chunk in map(group.column, range(group.num_columns))
        if any(f"{chunk.path_in_schema}.".startswith(f"{key}.") for key in keys)
    ]
    check_size(path, metadata.num_rows, sum(chunk.num_values for chunk in chunks))
    # Images hardly compress, so only text can make this difference large.
    growth = sum(chunk.total_uncompressed_size - chunk.total_compressed_size for chunk in chunks)
    if growth > MAX_UNPACKED_TEXT_BYTES:
        raise KrainoError(f"{path} grows by more than 1 GB when unpacked. Write it in shards.")
    # No value is larger than its chunk, however often it repeats.
    largest = max((chunk.total_uncompressed_size for chunk in chunks), default=0)
    return max(1, min(_BATCH_ROWS, _BATCH_BYTES // (largest + 1)))


def _read_values(column: Array, labels: list[str] | None) -> list[object]:
    import pyarrow

    if column.type in (pyarrow.float16(), pyarrow.float32()):
        # Widened directly, 0.1 would become 0.10000000149.
        numbers = column.to_numpy(zero_copy_only=False)
        return [float(str(number)) for number in numbers]
    values = column.to_pylist()
    return [_decode_label(value, labels) for value in values] if labels else values


def _decode_label(value: object, labels: list[str]) -> object:
    if isinstance(value, list):
        return [_decode_label(item, labels) for item in value]
    if not isinstance(value, int):
        return value
    if value >= len(labels):
        return ValueError(f"the class {value} is not among the file's {len(labels)} names")
    # Hugging Face marks an unlabelled row with -1.
    return labels[value] if value >= 0 else None
