"""Turns a value of any format into a cell: text as it was typed, or a list of such texts."""

import ast
import base64
import binascii
import datetime
import hashlib
import io
import json
import math
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kraino.core.errors import KrainoError
from kraino.core.files import write_bytes
from kraino.core.paths import get_home_directory
from kraino.data.formats.table import Cell, Row, check_size

MAX_CELL_CHARACTERS = 100_000

# A data URL, or the first bytes of a JPEG or PNG file in Base64.
_BASE64_IMAGE = re.compile(r"data:image/[\w.+-]+;base64,|(?=/9j/[\w+/]{60}|iVBORw0KGgo)")
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# Python writes commas between the items of a list, and NumPy only spaces.
_QUOTED_LIST = re.compile(rf"[\[(]\s*(?:(?:{_QUOTED}|np\.str_\((?:{_QUOTED})\))[\s,]*+)*+[\])]")


class EmbeddedImage(str):
    """The name of an image that came inside a table. `path` is the file that now holds it."""

    path: Path

    @classmethod
    def store(cls, data: bytes, name: str | None = None) -> EmbeddedImage:
        """Write the image under `KRAINO_HOME`, named by its content, unless it is there."""
        digest = hashlib.sha256(data).hexdigest()
        path = (
            get_home_directory().absolute()
            / "images"
            / digest[:2]
            / f"{digest}{_detect_image_suffix(data)}"
        )
        if not path.is_file() or path.stat().st_size != len(data):
            write_bytes(path, data)
        image = cls(name or path.name)
        image.path = path
        return image


def to_rows(
    path: Path, headers: Mapping[str, str], records: Iterable[tuple[int, Mapping[str, object]]]
) -> Iterator[Row]:
    """Convert numbered records, whose keys are column names, to rows. Skip the blank ones."""
    row_count = 0
    for number, record in records:
        cells = {}
        for name, header in headers.items():
            try:
                cells[name] = to_cell(record.get(name))
            except (ValueError, RecursionError) as error:
                raise KrainoError(f"{path}, row {number}, column {header!r}: {error}.") from None
        if any(cells.values()):
            row_count += 1
            check_size(path, row_count)
            yield number, cells


def to_cell(value: Any) -> Cell:
    """Return a value's text, or raise a ValueError that says why it has none."""
    match value:
        case str():
            return _parse_text(value)
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):
            return ""
        case float():
            # Data frames keep whole numbers as floats.
            return str(int(value)) if value.is_integer() else repr(value)
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
        case bytes():
            return _parse_bytes(value)
        case list() | tuple():
            cells = map(to_cell, value)
            return [text for c in cells for text in (c if isinstance(c, list) else [c])]
        case {"bytes": bytes(data)} if data:
            return EmbeddedImage.store(data, value.get("path"))
        case dict():
            for key in ("answer", "text", "path", "url", "choices"):
                if key in value:
                    return to_cell(value[key])
            raise ValueError(f"it holds an object with the fields {list(value)[:8]}, not text")
        case ValueError():
            raise value
    return str(value)


def parse_list(text: str, numbers: bool) -> list[str] | None:
    """Parse a list as JSON, Python or NumPy writes it. Return None if `text` is not a list.

    Args:
        numbers: Accept a list of bare numbers too. In a single answer, that may be the answer.
    """
    if not text.startswith(("[", "(")):
        return None
    with warnings.catch_warnings(action="ignore"):
        for parse in (_parse_json, _parse_quoted_list, ast.literal_eval):
            try:
                items = parse(text)
                if isinstance(items, list) and (numbers or _has_text(items)):
                    return list(to_cell(items))
            except ValueError, TypeError, SyntaxError, RecursionError, MemoryError:
                continue
    return None


class JsonNumber(str):
    """A JSON number as it was written, so that 1.50 does not become 1.5."""


def _has_text(items: list[object]) -> bool:
    return not items or any(type(item) in (str, dict) for item in items)


def _parse_json(text: str) -> object:
    return json.loads(text, parse_float=JsonNumber)


def _parse_quoted_list(text: str) -> list[str] | None:
    if not _QUOTED_LIST.fullmatch(text):
        return None
    items = [ast.literal_eval(item) for item in re.findall(_QUOTED, text)]
    return items if text.startswith("[") or "," in text else None


def _parse_text(value: str) -> str:
    text = value.strip()
    if len(text) > 64 and (match := _BASE64_IMAGE.match(text)):
        try:
            return EmbeddedImage.store(base64.b64decode(text[match.end() :]))
        except binascii.Error:
            raise ValueError("the image's Base64 text is truncated") from None
    if len(text) > MAX_CELL_CHARACTERS:
        raise ValueError(f"the cell has more than {MAX_CELL_CHARACTERS:,} characters")
    # A table repeats its questions and answers, so each is stored only once.
    return sys.intern(text)


def _parse_bytes(data: bytes) -> str:
    if b"\0" in data or _detect_image_suffix(data):
        return EmbeddedImage.store(data)
    try:
        return _parse_text(data.decode())
    except UnicodeDecodeError:
        raise ValueError("the bytes are neither an image nor UTF-8 text") from None


def _detect_image_suffix(data: bytes) -> str:
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data)) as image:
            return f".{image.format}".lower()
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        # A damaged image is reported with the others, when the images are decoded.
        return ""
