"""Reads CSV and TSV files."""

import contextlib
import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from kraino.core.errors import KrainoError
from kraino.core.files import read_text
from kraino.data.formats.grids import MAX_HEADER_ROW, Header
from kraino.data.formats.table import MAX_ROWS, Columns, Table, check_size
from kraino.data.writing import unescape_formula

_BARE_QUOTE = re.compile(r'(?:^|\t)"(?!(?:[^"]|"")*+"(?:[\t\r\n]|$))', re.M)

# By default the csv module refuses a cell over 128 kB, even in a column that nobody reads.
csv.field_size_limit(2**31 - 1)


@dataclasses.dataclass(frozen=True)
class Delimited:
    """A file's text, and how it divides into cells."""

    text: str
    delimiter: str
    quoted: bool

    @classmethod
    def open(cls, path: Path, columns: Columns, encoding: str) -> tuple[Delimited, Header]:
        """Read a file with the delimiter that yields the best header."""
        text = read_text(path, encoding)
        # A tab-separated file may hold bare quotes; in CSV, an open quote would consume later rows.
        files = [
            cls(
                text,
                delimiter,
                delimiter != "\t" or "\t" not in text or not _BARE_QUOTE.search(text),
            )
            for delimiter in ("\t|;," if path.suffix.lower() != ".csv" else ",;\t|")
        ]
        candidates = [(file, Header.find(file._iter_first_rows(), columns)) for file in files]
        return max(candidates, key=lambda pair: pair[1].get_rank())

    def iter_lines(self) -> Iterator[str]:
        return (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", self.text))

    def parse_rows(self, lines: Iterator[str]) -> Iterator[list[str]]:
        rows = csv.reader(
            lines,
            delimiter=self.delimiter,
            skipinitialspace=True,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            strict=True,
        )
        return ([unescape_formula(c) if c[:1] == "'" else c for c in row] for row in rows)

    def iter_raw_rows(self) -> Iterator[tuple[list[str], list[str], str]]:
        """Yield each row's parsed cells, its raw cells and its line ending."""
        quoted = r' *"(?:[^"]|"")*+"|' if self.quoted else ""
        cell = re.compile(f"{quoted}[^{self.delimiter}]*")
        consumed: list[str] = []

        def record_lines() -> Iterator[str]:
            for line in self.iter_lines():
                consumed.append(line)
                yield line

        for cells in self.parse_rows(record_lines()):
            source, raw_cells, start = "".join(consumed), [], 0
            consumed.clear()
            text = source.rstrip("\r\n")
            while start <= len(text) and (match := cell.match(text, start)):
                raw_cells.append(match[0])
                start = match.end() + 1
            yield cells, raw_cells, source[len(text) :]

    def _iter_first_rows(self) -> Iterator[list[str]]:
        # Quotes may fail to parse with the wrong delimiter.
        with contextlib.suppress(csv.Error):
            yield from itertools.islice(self.parse_rows(self.iter_lines()), MAX_HEADER_ROW)


def read(path: Path, columns: Columns, encoding: str) -> Table:
    file, header = Delimited.open(path, columns, encoding)
    # A cell may span lines, so the line count only shows whether the rows need counting.
    if max(map(file.text.count, "\r\n")) > MAX_ROWS:
        with contextlib.suppress(csv.Error):
            non_empty_rows = filter(any, file.parse_rows(file.iter_lines()))
            limit = header.number + MAX_ROWS + 1
            check_size(
                path, sum(1 for _ in itertools.islice(non_empty_rows, limit)) - header.number
            )

    def iter_numbered_rows() -> Iterator[tuple[int, list[str]]]:
        number = 0
        try:
            for number, cells in enumerate(file.parse_rows(file.iter_lines()), 1):
                if number > header.number and "".join(cells[len(header.cells) :]).strip():
                    raise KrainoError(
                        f"{path}, row {number} has more cells than the header. "
                        "Put quotes around text that holds the delimiter."
                    )
                yield number, cells
        except csv.Error as error:
            raise KrainoError(
                f"{path}, row {number + 1} is not valid CSV ({error}). Check its quotes."
            ) from None

    return header.read_table(path, iter_numbered_rows(), columns)
