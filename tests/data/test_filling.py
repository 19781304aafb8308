import datetime
import json
import sys
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.chart import BarChart
from openpyxl.styles import Font
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.worksheet.table import Table

import kraino
from kraino import KrainoError
from kraino.data.columns import StoredColumns
from kraino.data.filling import fill_sheet, get_blank_cells
from kraino.data.writing import TABLE_SUFFIXES, write_table


def fill_columns(sheet, values, marked_columns=(), encoding="utf-8", worksheet=None):
    """Fill each column that `values` names with one value."""
    questions = StoredColumns({f"which {column}?": column for column in values})
    data = kraino.load_dataset(
        sheet, questions=questions, keep_blanks=True, encoding=encoding, sheet=worksheet
    )
    cells, out = get_blank_cells(data), sheet.with_stem("filled")
    texts, marks = [values[c.column] for c in cells], [c.column in marked_columns for c in cells]
    return out, fill_sheet(sheet, out, cells, texts, marks, encoding)


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_every_format_is_filled_alike(tmp_path, suffix):
    records = [
        {"image": "a", "Colour": "red", "split": "test"},
        {"image": "b", "Colour": None, "split": "train"},
    ]
    write_table(tmp_path / f"d{suffix}", records)
    out, counts = fill_columns(
        tmp_path / f"d{suffix}", {"colour": "blue", "size": "007"}, ["colour"]
    )
    data = kraino.load_dataset(out, targets=["colour", "size", "needs_review"])
    assert [cell.answer for cell in data["test"]] == ["red", "007"]
    assert [cell.answer for cell in data["train"]] == ["blue", "007", "colour"]
    assert counts == (3, 1)


@pytest.mark.parametrize(
    ("file_encoding", "option_encoding"),
    [("utf-8", "utf-8"), ("utf-8-sig", "utf-8"), ("utf-16", "utf-8"), ("cp1252", "cp1252")],
)
def test_a_csv_file_gains_only_values_and_a_review_column(tmp_path, file_encoding, option_encoding):
    before = 'Stock\r\n"image";price;colour;note\r\n"a"; 1,50;;"x\n""y"";"\r\n\r\nb;=2;rosé;'
    (tmp_path / "d.csv").write_bytes(before.encode(file_encoding))
    out, _ = fill_columns(tmp_path / "d.csv", {"colour": "=é;"}, encoding=option_encoding)
    expected = (
        'Stock\r\n"image";price;colour;note;needs_review\r\n'
        '"a"; 1,50;"\'=é;";"x\n""y"";";\r\n\r\nb;=2;rosé;;'
    )
    assert out.read_bytes() == expected.encode(file_encoding)


def test_marks_of_a_previous_fill_are_kept(tmp_path):
    (tmp_path / "d.csv").write_text("image,size,needs_review\na,,colour\nb,2\n")
    out, _ = fill_columns(tmp_path / "d.csv", {"size": "1"}, ["size"])
    assert out.read_text() == 'image,size,needs_review\na,1,"colour, size"\nb,2\n'


def test_a_workbook_keeps_its_sheets_formats_and_formulas(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["notes"])
    sheet = book.create_sheet("stock")
    for row in (
        ["image", "colour", "year", "total"],
        ["a", "red", 2011, "=C2*2"],
        ["b", None, None, 0.5],
    ):
        sheet.append(row)
    sheet["B3"].font, sheet["D3"].number_format = Font(bold=True), "0%"
    sheet.add_chart(BarChart(), "H2")
    book.save(tmp_path / "d.xlsx")
    out, _ = fill_columns(tmp_path / "d.xlsx", {"colour": "=blue", "year": "2012"}, ["colour"])

    filled = openpyxl.load_workbook(out)["stock"]
    assert list(filled.values) == [
        ("image", "colour", "year", "total", "needs_review"),
        ("a", "red", 2011, "=C2*2", None),
        ("b", "=blue", 2012, 0.5, "colour"),
    ]
    assert (filled["B3"].data_type, filled["B3"].font.b, filled["D3"].number_format) == (
        "s",
        True,
        "0%",
    )
    assert [cell.coordinate for row in filled for cell in row if cell.fill.patternType] == ["B3"]
    with zipfile.ZipFile(tmp_path / "d.xlsx") as old, zipfile.ZipFile(out) as new:
        changed = {name for name in old.namelist() if old.read(name) != new.read(name)}
    assert changed == {"xl/worksheets/sheet2.xml", "xl/styles.xml", "xl/workbook.xml"}


def save_with_empty_result(book, directory):
    """Save d.xlsx with an empty string as the stored value of the formula in B2."""
    book.save(directory / "new.xlsx")
    with (
        zipfile.ZipFile(directory / "new.xlsx") as new,
        zipfile.ZipFile(directory / "d.xlsx", "w") as calculated,
    ):
        for name in new.namelist():
            calculated.writestr(name, new.read(name).replace(b'<c r="B2"', b'<c r="B2" t="str"'))


def test_a_formula_that_shows_nothing_is_kept(tmp_path):
    book = openpyxl.Workbook()
    for row in (["image", "colour"], ["a", '=""'], ["b"]):
        book.active.append(row)
    save_with_empty_result(book, tmp_path)
    out, counts = fill_columns(tmp_path / "d.xlsx", {"colour": "red"})
    assert [cell.value for cell in openpyxl.load_workbook(out).active["B"]] == [
        "colour",
        '=""',
        "red",
    ]
    assert counts == (1, 0)


def test_json_keeps_its_keys_and_numbers(tmp_path):
    (tmp_path / "d.json").write_text(
        '{"k": {"image": "a", "price": 1.50, "tags": [1e3, "é"]}}', "utf-8"
    )
    out, _ = fill_columns(tmp_path / "d.json", {"size": "2"})
    expected = '{"k": { "image": "a", "price": 1.50, "tags": [1e3, "é"], "size": "2" } }'
    assert "".join(out.read_text("utf-8").split()) == expected.replace(" ", "")


def make_workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def fill_workbook(book, directory, values, marked_columns=(), **options):
    book.save(directory / "d.xlsx")
    out, _ = fill_columns(directory / "d.xlsx", values, marked_columns, **options)
    return openpyxl.load_workbook(out)


DATE = datetime.datetime(2024, 3, 5)


@pytest.mark.parametrize(
    ("existing", "number_format", "text", "expected"),
    [
        (0.5, "0%", "7%", 0.07),
        (19.9, '"$"#,##0.00', "-$1,250.50", -1250.5),
        (-3, "0_);(0)", "(12)", -12),
        (1, "000", "007", 7),
        (1, "General", "007", "007"),
        (1, "General", "XL", "XL"),
        (10.5, "# ?/?", "10 1/2", 10.5),
        (True, "General", "FALSE", False),
        (DATE, "dd/mm/yy", "02/01/25", datetime.datetime(2025, 1, 2)),
        (DATE, "mm/dd/yyyy", "02/01/2025", datetime.datetime(2025, 2, 1)),
        (DATE, "mmm yyyy", "Feb 2025", datetime.datetime(2025, 2, 1)),
        (DATE, "yyyy-mm-dd hh:mm", "2025-01-02 18:00", datetime.datetime(2025, 1, 2, 18)),
        (datetime.time(6), "h:mm", "6:00", datetime.time(6)),
        ("12", "General", "14", "14"),
    ],
)
def test_a_workbook_cell_gets_its_columns_type(tmp_path, existing, number_format, text, expected):
    book = make_workbook(["image", "x"], ["a", existing], ["b"])
    book.active["B2"].number_format, book.active["B3"].font = number_format, Font(bold=True)
    cell = fill_workbook(book, tmp_path, {"x": text}, ["x"]).active["B3"]
    assert (cell.value, type(cell.value)) == (expected, type(expected))
    assert (cell.number_format, cell.font.b) == (number_format, True)
    assert (
        kraino.load_dataset(tmp_path / "filled.xlsx", targets=["x"], keep_blanks=True)["all"][
            1
        ].answer
        == text
    )


def test_an_empty_column_has_the_type_of_its_number_format(tmp_path):
    book = make_workbook(["image", "x", "y"], ["a"])
    book.active["B2"].number_format, book.active["C2"].number_format = "0%", "@"
    sheet = fill_workbook(book, tmp_path, {"x": "50%", "y": "12"}).active
    assert list(sheet.values)[1] == ("a", 0.5, "12", None)


def test_an_array_formulas_range_is_not_filled(tmp_path):
    book = make_workbook(["image", "x"], ["a", ArrayFormula("B2:B3", '=""')], ["b"], ["c"])
    save_with_empty_result(book, tmp_path)
    out, counts = fill_columns(tmp_path / "d.xlsx", {"x": "red"})
    assert [cell.value for cell in openpyxl.load_workbook(out).active["B"][2:]] == [None, "red"]
    assert counts == (1, 0)


def test_added_columns_extend_a_table(tmp_path):
    book = make_workbook(["image", "x"], ["a"], ["b"])
    book.active.add_table(Table(displayName="Stock", ref="A1:B3"))
    table = fill_workbook(book, tmp_path, {"x": "1", "y": "2"}, ["x"]).active.tables["Stock"]
    assert (table.ref, table.autoFilter.ref) == ("A1:D3", "A1:D3")
    assert [(column.id, column.name) for column in table.tableColumns[2:]] == [
        (3, "y"),
        (4, "needs_review"),
    ]


def test_the_review_column_is_visible_and_inside_the_filter(tmp_path):
    book = make_workbook(["image", "x", "note"], ["a"])
    book.active["XFD1"], book.active.auto_filter.ref = "end", "A1:C2"
    book.active.column_dimensions.group("C", "XFD", hidden=True)
    sheet = fill_workbook(book, tmp_path, {"x": "1"}, ["x"]).active
    assert (sheet["D1"].value, sheet["D2"].value) == ("needs_review", "x")
    assert sheet.auto_filter.ref == "A1:D2"
    spans = [(span.min, span.max, span.hidden) for span in sheet.column_dimensions.values()]
    assert spans == [(3, 3, True), (4, 4, False), (5, 16384, True)]
    with zipfile.ZipFile(tmp_path / "filled.xlsx") as archive:
        assert b"!$A$1:$D$2<" in archive.read("xl/workbook.xml")


def test_only_the_selected_worksheet_is_filled(tmp_path):
    book = make_workbook(["image", "x"], ["a"])
    book.copy_worksheet(book.active).title = "New"
    filled = fill_workbook(book, tmp_path, {"x": "red"}, worksheet="New")
    assert [sheet["B2"].value for sheet in filled] == [None, "red"]


def test_a_json_value_gets_its_columns_type(tmp_path):
    existing = {"image": "a", "n": 1.5, "b": True, "tags": ["x"], "sizes": [1], "code": "1"}
    (tmp_path / "d.json").write_text(json.dumps([existing, {"image": "b", "N": None}]))
    out, _ = fill_columns(
        tmp_path / "d.json", {"n": "2", "b": "false", "tags": "y", "sizes": "2", "code": "2"}
    )
    assert json.loads(out.read_text()) == [
        existing,
        {"image": "b", "N": 2, "b": False, "tags": ["y"], "sizes": [2], "code": "2"},
    ]


@pytest.mark.parametrize(
    ("data_type", "existing", "text", "expected"),
    [
        (pa.int16(), 2011, "2012", 2012),
        (pa.float32(), 0.5, "19.50", 19.5),
        (pa.bool_(), True, "FALSE", False),
        (pa.timestamp("ms"), DATE, "2025-01-02", datetime.datetime(2025, 1, 2)),
        (pa.time32("ms"), datetime.time(6), "06:00:00", datetime.time(6)),
        (pa.list_(pa.string()), ["a", "b"], "c", ["c"]),
        (pa.large_list(pa.int64()), [1, 2], "3", [3]),
        (pa.dictionary(pa.int32(), pa.string()), "a", "b", "b"),
    ],
)
def test_a_parquet_column_keeps_its_type(tmp_path, data_type, existing, text, expected):
    table = pa.table({"image": ["a", "b"], "x": pa.array([existing, None], data_type)})
    pq.write_table(table, tmp_path / "d.parquet")
    column = pq.read_table(fill_columns(tmp_path / "d.parquet", {"x": text})[0])["x"]
    assert (column.type, column.to_pylist()) == (data_type, [existing, expected])


def test_only_an_empty_parquet_column_is_retyped(tmp_path):
    table = pa.table({"image": ["a", "b"], "year": [2011, None], "x": [float("nan")] * 2})
    pq.write_table(table, tmp_path / "d.parquet")
    assert (
        pq.read_table(fill_columns(tmp_path / "d.parquet", {"x": "y"})[0])["x"].to_pylist()
        == ["y"] * 2
    )
    with pytest.raises(KrainoError, match="'year' has the type int64, which cannot hold 'old'"):
        fill_columns(tmp_path / "d.parquet", {"year": "old"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [("-", "-"), ("-$12.50", "-$12.50"), ("-5%", "-5%"), ("-1+A1", "'-1+A1"), ("'-", "''-")],
)
def test_only_a_possible_formula_gets_an_apostrophe(tmp_path, text, expected):
    (tmp_path / "d.csv").write_text("image,x\na,\n")
    assert (
        fill_columns(tmp_path / "d.csv", {"x": text})[0].read_text()
        == f"image,x,needs_review\na,{expected},\n"
    )


def test_a_tsv_file_with_bare_quotes_gets_no_quoting(tmp_path):
    (tmp_path / "d.tsv").write_text('image\tx\na\t"big" box\nb\t\n')
    out, _ = fill_columns(tmp_path / "d.tsv", {"x": '15"'})
    assert kraino.load_dataset(out, targets=["x"])["all"][1].answer == '15"'


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_a_latin_1_file_name_is_written_escaped(tmp_path, suffix):
    path = tmp_path / "caf\udce9" / f"d{suffix}"
    write_table(path, [{"image": "caf\udce9.jpg", "x": None}])
    out, _ = fill_columns(path, {"x": "red"})
    (cell,) = kraino.load_dataset(out, targets=["x"], keep_blanks=True)["all"]
    assert (cell.image, cell.answer) == ("caf\\udce9.jpg", "red")


def test_a_table_of_questions_is_not_filled(tmp_path):
    (tmp_path / "d.csv").write_text("image,question\na,what?\n")
    with pytest.raises(KrainoError, match="use `predict`"):
        fill_columns(tmp_path / "d.csv", {"colour": "red"})
