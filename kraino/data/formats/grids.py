"""Finds the header in a grid of cells, as CSV files and workbooks hold them."""

import dataclasses
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kraino.core.console import log
from kraino.data.formats.cells import to_rows
from kraino.data.formats.table import Columns, Table, select_headers, to_column_name

# The number of rows that are searched for a header, which may follow titles and notes.
MAX_HEADER_ROW = 20

# A spreadsheet shows these where a formula fails, and writes them to CSV too.
_FORMULA_ERRORS = frozenset(
    {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
)
_TOTAL_LABEL = re.compile(
    r"((grand |sub-?)?total[es]?|sum|count|average|summe|gesamt|ergebnis|合计|合計)[: ]*",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class Header:
    """The likeliest header among a grid's first rows.

    Attributes:
        number: Its row number, from 1. A grid without a header has 0, and numbered columns.
        selected_count: The number of needed columns that it has; 0 if a required one is missing.
    """

    number: int
    cells: list[str]
    selected_count: int

    @classmethod
    def find(cls, first_rows: Iterable[Sequence[object]], columns: Columns) -> Header:
        headers = [cls(0, [], 0)]
        for number, values in enumerate(first_rows, 1):
            cells = [value if isinstance(value, str) else "" for value in values]
            selected = columns.select_columns([to_column_name(cell[:1000]) for cell in cells])
            headers.append(cls(number, cells, len(selected)))
        best = max(headers, key=cls.get_rank)
        if best.selected_count:
            return best
        widths = [len(header.cells) for header in headers if any(header.cells)]
        width = min(statistics.multimode(widths), default=0)
        numbers = [str(number) for number in range(1, width + 1)]
        return cls(0, numbers, count) if (count := len(columns.select_columns(numbers))) else best

    def get_rank(self) -> tuple[int, int]:
        # A title that is merged across the table repeats one text.
        return self.selected_count, len(set(self.cells) - {""}) if self.number else 0

    def get_column_indices(self) -> dict[str, int]:
        """Map each column's name to its index, from 0."""
        return {to_column_name(cell): index for index, cell in enumerate(self.cells)}

    def read_table(
        self, path: Path, rows: Iterable[tuple[int, Sequence[object]]], columns: Columns
    ) -> Table:
        """Read the grid's numbered rows below this header."""
        headers = select_headers(path, self.cells, columns)
        indices = {
            name: index for name, index in self.get_column_indices().items() if name in headers
        }

        def iter_records() -> Iterator[tuple[int, dict[str, object]]]:
            for number, values in rows:
                # Tables that were joined end to end repeat their header.
                if number <= self.number or (len(values) > 1 and values == self.cells):
                    continue
                cells = {
                    name: values[index] for name, index in indices.items() if index < len(values)
                }
                if len(headers) > 1 and _is_total_row(values, cells.get(next(iter(headers)))):
                    log.warning("Note: %s, row %s is a total, and is left out.", path, number)
                else:
                    yield (
                        number,
                        {n: cell for n, cell in cells.items() if cell not in _FORMULA_ERRORS},
                    )

        return Table(headers, to_rows(path, headers, iter_records()))


def _is_total_row(values: Sequence[object], key: object) -> bool:
    """Return whether a row is a label such as "Total", and besides it only numbers and formulas.

    Args:
        key: The row's cell in the first selected column, which identifies a row of data.
    """
    label = key or next(filter(None, values), "")
    if not isinstance(label, str) or not _TOTAL_LABEL.fullmatch(label.strip()):
        return False
    others = [value for value in values if value and value != label]
    return bool(others) and all(
        isinstance(v, ValueError) or re.search(r"\d", str(v)) for v in others
    )
