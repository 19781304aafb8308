"""Changes cells of one worksheet, and leaves every other part of the workbook byte for byte.

Loading and saving with openpyxl would drop charts, shapes and the stored values of formulas.
"""

import copy
import functools
import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator

from lxml import etree
from lxml.etree import _Element as Element
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter, range_boundaries
from openpyxl.utils.datetime import to_excel

from kraino.core.errors import KrainoError
from kraino.data.formats.number_formats import format_cell, parse_cell
from kraino.data.formats.workbook import Worksheet
from kraino.data.writing import to_xml_text

HIGHLIGHT_COLOUR = "FFFFEB9C"
MAX_COLUMNS = 16_384

# The column letters of a range's last cell, as in A1:E13 or Stock!$A$1:$E$13.
_LAST_COLUMN = re.compile(r"[A-Z]+(?=\$?\d*$)")


class WorksheetEditor:
    """Edits a sheet's XML. Rows count from 1, as on screen, and columns from 0."""

    def __init__(self, sheet: Worksheet) -> None:
        self._sheet, self._parts = sheet, sheet.find_parts()
        self._trees = {kind: sheet.parse_part(part) for kind, part in self._parts.items() if part}
        for link in self._trees["sheet"].iterfind("{*}tableParts/{*}tablePart"):
            part = sheet.find_related_parts(self._parts["sheet"])[link.values()[0]]
            self._parts[f"table {part}"], self._trees[f"table {part}"] = (
                part,
                sheet.parse_part(part),
            )
        self._derived_styles: dict[tuple[int, int, bool], int] = {}
        self._rows: dict[int, Element] = {}
        self._cells: dict[int, dict[int, Element]] = defaultdict(dict)
        self._used_columns: set[int] = set()
        self._convert = functools.cache(self._convert_text)
        row_number = 0
        for row in self._trees["sheet"].iterfind("{*}sheetData/{*}row"):
            row_number, column = int(row.get("r", row_number + 1)), -1
            self._rows[row_number] = row
            for cell in row.iterfind("{*}c"):
                column = coordinate_to_tuple(cell.get("r"))[1] - 1 if cell.get("r") else column + 1
                cell.set("r", f"{get_column_letter(column + 1)}{row_number}")
                self._cells[row_number][column] = cell
                if len(cell) and row_number >= sheet.header.number:
                    self._used_columns.add(column)
        # Only the first cell of a merged range or an array formula holds its content.
        self._ranges_by_row: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        for element in self._trees["sheet"].iter("{*}mergeCell", "{*}f"):
            if element.get("ref") and element.get("t") != "shared":
                left, top, right, bottom = range_boundaries(element.get("ref"))
                for covered in range(max(top, sheet.header.number), min(bottom, row_number) + 1):
                    self._ranges_by_row[covered].append((left - 1, right, top))
                if bottom >= sheet.header.number:
                    self._used_columns.update(range(left - 1, right))
        self._texts: dict[int, dict[int, str]] = defaultdict(dict)
        # By column and style, the values that are not strings, by their text.
        self._typed_values: dict[int, dict[int, dict[str, object]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        for row in sheet.cells.iter_rows(sheet.header.number + 1, max_col=len(sheet.header.cells)):
            for cell in row:
                if text := format_cell(cell.value, cell.number_format).strip():
                    self._texts[column := cell.column - 1][cell.row] = text
                    if not isinstance(cell.value, str):
                        style = int(self._cells[cell.row][column].get("s", 0))
                        self._typed_values[column][style][text] = cell.value

    def is_writable(self, row_number: int, column: int) -> bool:
        """Return whether a cell is outside every formula, and not hidden in a merged range."""
        cell = self._cells[row_number].get(column)
        if row_number not in self._rows or (cell is not None and cell.find("{*}f") is not None):
            return False
        return not any(
            left <= column < right and (left, top) != (column, row_number)
            for left, right, top in self._ranges_by_row[row_number]
        )

    def get_text(self, row_number: int, column: int) -> str:
        """Return the text that a cell showed before any edit."""
        return self._texts[column].get(row_number, "")

    def find_free_columns(self, start: int) -> Iterator[int]:
        """Yield the columns from `start` on that are empty from the header row down."""
        yield from (index for index in range(start, MAX_COLUMNS) if index not in self._used_columns)
        raise KrainoError(f"The worksheet {self._sheet.cells.title!r} needs an empty column.")

    def add_column(self, column: int, name: str) -> None:
        """Write a header, and extend the filter or table so that sorting keeps rows intact."""
        if self._sheet.header.number:
            self.write(self._sheet.header.number, column, name)
        self.unhide_column(column)
        extend = functools.partial(_LAST_COLUMN.sub, get_column_letter(column + 1))
        for kind, tree in self._trees.items():
            is_table = kind.startswith("table ")
            extent = tree if is_table else tree.find("{*}autoFilter[@ref]")
            if extent is None or tree.get("tableType", "worksheet") != "worksheet":
                continue
            _, top, right, _ = range_boundaries(extent.get("ref"))
            is_adjacent = right == column if is_table else (right or MAX_COLUMNS) <= column
            if not is_adjacent or (top or 1) != self._sheet.header.number:
                continue
            for element in tree.iter("{*}table", "{*}autoFilter", "{*}sortState"):
                if reference := element.get("ref"):
                    element.set("ref", extend(reference))
            for columns in tree.iterfind("{*}tableColumns"):
                new_id = 1 + max(int(existing.get("id")) for existing in columns)
                _append_child(columns, "tableColumn", id=str(new_id), name=name)
                columns.set("count", str(len(columns)))
            if not is_table:
                index = self._sheet.cells.parent.sheetnames.index(self._sheet.cells.title)
                path = f"*/*[@name='_xlnm._FilterDatabase'][@localSheetId='{index}']"
                for defined_name in self._trees["workbook"].iterfind(path):
                    if ":" in defined_name.text:
                        defined_name.text = extend(defined_name.text)

    def unhide_column(self, column: int) -> None:
        span = self._find_span(column)
        if span is None or (span.get("hidden") not in ("1", "true") and span.get("width") != "0"):
            return
        if int(span.get("min")) <= column:
            span.addprevious(before := copy.copy(span))
            before.set("max", str(column))
        if int(span.get("max")) > column + 1:
            span.addnext(after := copy.copy(span))
            after.set("min", str(column + 2))
        span.attrib.update({"min": str(column + 1), "max": str(column + 1), "width": "16"})
        span.attrib.pop("hidden", None)

    def write(self, row_number: int, column: int, text: str, highlight: bool = False) -> None:
        """Store `text` with the type and the number format of the column's other cells."""
        cell = self._ensure_cell(row_number, column)
        del cell[:]
        style = int(cell.get("s", 0))
        is_header = row_number == self._sheet.header.number
        value, format_style = (text, style) if is_header else self._convert(text, column, style)
        if isinstance(value, str):
            cell.set("t", "inlineStr")
            _append_child(_append_child(cell, "is"), "t").text = to_xml_text(text)
        else:
            cell.set("t", "b" if isinstance(value, bool) else "n")
            if not isinstance(value, int | float):
                value = to_excel(value, self._sheet.cells.parent.epoch)
            _append_child(cell, "v").text = f"{value:.15g}"
        if (highlight or format_style != style) and "styles" in self._trees:
            cell.set("s", str(self._derive_style(style, format_style, highlight)))

    def _convert_text(self, text: str, column: int, style: int) -> tuple[object, int]:
        """Return a value that shows as `text`, and a style with the number format for it."""
        # An empty column's type is that of its cells' number format.
        typed = self._typed_values[column] if self._texts[column] else {style: {}}
        # A format that already shows `text` is tried first, and then the cell's own.
        for index in sorted(typed, key=lambda index: (text not in typed[index], index != style)):
            code = ReadOnlyCell(self._sheet.cells, 1, 1, None, style_id=index).number_format
            parsed = None if code == "@" else parse_cell(text, code)
            if (value := typed[index].get(text) if parsed is None else parsed) is not None:
                return value, index
        return text, style

    def to_bytes(self) -> bytes:
        """Return the edited workbook's bytes."""
        for extent in self._trees["sheet"].iterfind("{*}dimension"):
            last = max(max(cells, default=0) for cells in self._cells.values())
            extent.set("ref", f"A1:{get_column_letter(last + 1)}{max(self._rows)}")
        # Formulas may depend on the new values.
        for calculation in self._trees["workbook"].iterfind("{*}calcPr"):
            calculation.set("fullCalcOnLoad", "true")
        changed = {
            self._parts[kind]: etree.tostring(tree, xml_declaration=True, encoding="UTF-8")
            for kind, tree in self._trees.items()
        }
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in self._sheet.archive.namelist():
                archive.writestr(name, changed.get(name) or self._sheet.archive.read(name))
        return content.getvalue()

    def _ensure_cell(self, row_number: int, column: int) -> Element:
        cells, row = self._cells[row_number], self._rows[row_number]
        if column not in cells:
            cell = _append_child(row, "c", r=f"{get_column_letter(column + 1)}{row_number}")
            row.insert(sum(index < column for index in cells), cell)
            row.attrib.pop("spans", None)
            if style := self._get_inherited_style(row_number, column):
                cell.set("s", style)
            cells[column] = cell
        return cells[column]

    def _get_inherited_style(self, row_number: int, column: int) -> str | None:
        """Return the style of an empty cell: its row's or column's, or the previous header's."""
        cells, row = self._cells[row_number], self._rows[row_number]
        if row_number == self._sheet.header.number and column - 1 in cells:
            return cells[column - 1].get("s")
        if row.get("customFormat") in ("1", "true"):
            return row.get("s")
        return None if (span := self._find_span(column)) is None else span.get("style")

    def _find_span(self, column: int) -> Element | None:
        spans = self._trees["sheet"].iterfind("{*}cols/{*}col")
        return next(
            (s for s in spans if int(s.get("min")) <= column + 1 <= int(s.get("max"))), None
        )

    def _derive_style(self, style: int, format_style: int, highlight: bool) -> int:
        """Return the index of a copy of `style` with the number format of `format_style`."""
        if (key := (style, format_style, highlight)) not in self._derived_styles:
            fills, styles = (self._trees["styles"].find(tag) for tag in ("{*}fills", "{*}cellXfs"))
            styles.append(derived := copy.deepcopy(styles[style]))
            derived.set("numFmtId", styles[format_style].get("numFmtId", "0"))
            derived.set("applyNumberFormat", "1")
            if highlight:
                pattern = _append_child(
                    _append_child(fills, "fill"), "patternFill", patternType="solid"
                )
                _append_child(pattern, "fgColor", rgb=HIGHLIGHT_COLOUR)
                derived.attrib.update({"fillId": str(len(fills) - 1), "applyFill": "1"})
            for collection in (fills, styles):
                collection.set("count", str(len(collection)))
            self._derived_styles[key] = len(styles) - 1
        return self._derived_styles[key]


def _append_child(parent: Element, name: str, /, **attributes: str) -> Element:
    return etree.SubElement(parent, etree.QName(etree.QName(parent).namespace, name), attributes)
