"""Reads Excel workbooks. Each cell is read as its displayed text."""

import contextlib
import dataclasses
import io
import itertools
import posixpath
import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from kraino.core.console import log
from kraino.core.errors import KrainoError, format_list
from kraino.core.files import check_unpacked_size
from kraino.data.formats.grids import MAX_HEADER_ROW, Header
from kraino.data.formats.number_formats import format_cell
from kraino.data.formats.table import Columns, Table, check_size

if TYPE_CHECKING:
    from lxml.etree import _Element as Element
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

MAX_UNPACKED_BYTES = 2**30

_STRICT_NAMESPACE = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/(main|relationships)")
_NOT_CALCULATED = (
    "the formula has no stored value. Open the workbook in a spreadsheet program and save it"
)


@dataclasses.dataclass
class Worksheet:
    """The sheet that holds a workbook's table.

    Attributes:
        archive: The workbook's zip file.
        cells: openpyxl's reader of the sheet.
    """

    archive: zipfile.ZipFile
    cells: ReadOnlyWorksheet
    header: Header
    is_only_candidate: bool = True

    @classmethod
    def open(cls, path: Path, columns: Columns) -> Worksheet:
        import openpyxl

        with translate_errors(path):
            check_unpacked_size(path, MAX_UNPACKED_BYTES)
            content = path.read_bytes()
            archive, sheets = zipfile.ZipFile(io.BytesIO(content)), []
            is_strict = _STRICT_NAMESPACE.search(archive.read("_rels/.rels"))
            source = _convert_strict_workbook(archive) if is_strict else io.BytesIO(content)
            book = openpyxl.load_workbook(source, read_only=True, data_only=True)
            for cells in book.worksheets:
                # Some programs declare a wrong extent, which would truncate the rows.
                cells.reset_dimensions()
                first_rows = map(_format_row, itertools.islice(cells.iter_rows(), MAX_HEADER_ROW))
                sheets.append(cls(archive, cells, Header.find(first_rows, columns)))
        if columns.sheet is not None:
            # Excel compares worksheet names without case.
            by_name = {sheet.cells.title.casefold(): sheet for sheet in sheets}
            if columns.sheet.casefold() not in by_name:
                titles = format_list((repr(sheet.cells.title) for sheet in sheets), 30)
                raise KrainoError(f"{path} has no worksheet {columns.sheet!r}, only {titles}.")
            return by_name[columns.sheet.casefold()]
        if not sheets:
            raise KrainoError(f"{path} has no worksheet.")
        best = max(sheets, key=cls._get_rank)
        tied_titles = [
            sheet.cells.title for sheet in sheets if sheet._get_rank()[:3] == best._get_rank()[:3]
        ]
        if best.header.selected_count and len(tied_titles) > 1:
            raise KrainoError(
                f"{path} has several sheets of data: {format_list(tied_titles)}. "
                "Select one with --sheet NAME."
            )
        best.is_only_candidate = sum(sheet.header.selected_count > 0 for sheet in sheets) < 2
        return best

    def _get_rank(self) -> tuple[bool, bool, bool, tuple[int, int]]:
        # A worksheet with a single needed column, such as "file", ranks below one with more.
        selected_count, is_visible = self.header.selected_count, self.cells.sheet_state == "visible"
        return selected_count > 0, is_visible, selected_count > 1, self.header.get_rank()

    def find_parts(self) -> dict[str, str]:
        """Return the names in the archive of the "workbook", its "styles" and this "sheet"."""
        book = self.find_related_parts("")["officeDocument"]
        related = self.find_related_parts(book)
        sheets = self.parse_part(book).iterfind("{*}sheets/{*}sheet")
        sheet = next(sheet for sheet in sheets if sheet.get("name") == self.cells.title)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        return {"workbook": book, "styles": related.get("styles", ""), "sheet": related[link]}

    def parse_part(self, part: str) -> Element:
        from lxml import etree

        return etree.fromstring(self.archive.read(part), etree.XMLParser(resolve_entities=False))

    def find_related_parts(self, part: str) -> dict[str, str]:
        """Return the parts that a part links to, by each link's id and by its type."""
        directory, name = posixpath.split(part)
        related = {}
        for link in self.parse_part(posixpath.join(directory, "_rels", f"{name}.rels")):
            target = posixpath.normpath(posixpath.join(directory, link.get("Target"))).lstrip("/")
            related[link.get("Id")] = related[posixpath.basename(link.get("Type"))] = target
        return related


def read(path: Path, columns: Columns, encoding: str) -> Table:
    sheet = Worksheet.open(path, columns)
    if not sheet.is_only_candidate:
        log.warning(
            "Note: %s: reading worksheet %r. --sheet selects another.", path, sheet.cells.title
        )
    return sheet.header.read_table(path, _iter_rows(path, sheet), columns)


def _convert_strict_workbook(archive: zipfile.ZipFile) -> io.BytesIO:
    """Copy a Strict OOXML workbook into the Transitional namespaces, which openpyxl reads."""
    converted = io.BytesIO()
    with zipfile.ZipFile(converted, "w") as copy:
        for name in archive.namelist():
            if name.endswith((".xml", ".rels")):
                transitional = rb"http://schemas.openxmlformats.org/\1/2006/\2"
                copy.writestr(name, _STRICT_NAMESPACE.sub(transitional, archive.read(name)))
    return converted


@contextlib.contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Convert any exception that a corrupt workbook causes into a KrainoError."""
    parse_errors = (zipfile.BadZipFile, zlib.error, EOFError, SyntaxError, NotImplementedError)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")
            yield
    except (*parse_errors, LookupError, ValueError, TypeError, AttributeError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise KrainoError(
            f"{path} is not an Excel workbook, or is damaged ({str(error)[:100]}). "
            "Save it again as .xlsx, without a password."
        ) from None


def _format_row(row: Iterable[ReadOnlyCell]) -> list[str | ValueError]:
    return [format_cell(cell.value, cell.number_format) for cell in row]


def _iter_rows(path: Path, sheet: Worksheet) -> Iterator[tuple[int, list[str | ValueError]]]:
    with translate_errors(path):
        merged, uncalculated = _scan_sheet_xml(path, sheet)
    width = len(sheet.header.cells)
    source = sheet.cells.iter_rows(max_col=width)
    # Maps a column to the last row and the text of the merged cell that covers it.
    covering: dict[int, tuple[int, str | ValueError]] = {}
    for number in itertools.count(1):
        with translate_errors(path):
            row = next(source, None)
            if row is None:
                return
            check_size(path, number)
            texts = _format_row(row)
        for column in uncalculated.get(number, ()):
            if column < width:
                texts[column] = ValueError(_NOT_CALCULATED)
        for left, right, bottom in merged.get(number, ()):
            # A banner across the table, such as a section's title, is not a data row.
            if left == 0 and right >= width > 1:
                texts[0] = ""
            for column in range(left, min(right, width)):
                covering[column] = bottom, texts[left]
        for column, (bottom, text) in covering.items():
            if number <= bottom and bottom > sheet.header.number:
                texts[column] = text
        yield number, texts


def _scan_sheet_xml(
    path: Path, sheet: Worksheet
) -> tuple[dict[int, list[tuple[int, int, int]]], dict[int, list[int]]]:
    """Find what openpyxl's streaming reader leaves out.

    Returns:
        The merged ranges by their top row, as (first column, column after the last, last row),
        and by row the columns whose formula was never calculated. Columns count from 0.
    """
    from lxml import etree
    from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

    parts = sheet.find_parts()
    merged, uncalculated, zeros = defaultdict(list), defaultdict(list), []
    formula_count = cell_count = 0
    with sheet.archive.open(parts["sheet"]) as file:
        tags = ("{*}row", "{*}mergeCell")
        for _, element in etree.iterparse(file, tag=tags, resolve_entities=False):
            if element.tag.endswith("mergeCell"):
                left, top, right, bottom = range_boundaries(element.get("ref"))
                merged[top].append((left - 1, right, bottom))
            elif element.tag.endswith("row"):
                cell_count += len(element)
                check_size(path, int(element.get("r", 0)), cell_count)
                for cell in element.iterfind("{*}c[@r]/{*}f/.."):
                    formula_count += 1
                    row, column = coordinate_to_tuple(cell.get("r"))
                    value = cell.findtext("{*}v")
                    if value == "0":
                        zeros.append((row, column))
                    elif not value and cell.get("t") not in ("str", "inlineStr"):
                        uncalculated[row].append(column - 1)
                element.clear()
    # XlsxWriter, which pandas uses, stores 0 for every formula, and asks for a recalculation.
    calculation = sheet.parse_part(parts["workbook"]).find("{*}calcPr[@fullCalcOnLoad='1']")
    if len(zeros) == formula_count and calculation is not None:
        for row, column in zeros:
            uncalculated[row].append(column - 1)
    return merged, uncalculated
