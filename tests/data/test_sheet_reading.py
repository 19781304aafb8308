"""Which cells of a sheet count as labels, and which as blank."""

import openpyxl
import pytest

import kraino
from kraino import KrainoError
from kraino.data.columns import StoredColumns
from kraino.data.filling import get_blank_cells
from kraino.data.summary import check_training_columns
from kraino.data.writing import write_table


@pytest.fixture
def load_sheet(tmp_path):
    def load(text, **options):
        (tmp_path / "d.csv").write_text(text)
        return kraino.load_dataset(tmp_path / "d.csv", **options)

    return load


def list_blank_cells(data):
    return [(cell.image, cell.column) for cell in get_blank_cells(data)]


def test_marked_cells_are_neither_labels_nor_blank(load_sheet, tmp_path, capsys):
    text = 'image,type,Base Colour,needs_review\na,cap,red,\nb,hat,tan,"base_colour"\nc,,red,type\n'
    targets = ["type", "base colour"]
    labels = load_sheet(text, targets=targets)["all"]
    assert [cell.answer for cell in labels] == ["cap", "red", "hat", "red"]
    assert "unmarked cells may be a model's guesses" in capsys.readouterr().err
    assert list_blank_cells(load_sheet(text, targets=targets, keep_blanks=True)) == [("c", "type")]
    predictions = ["cap", "red", "hat", "wrong", "wrong", "red"]
    scores = kraino.score(tmp_path / "d.csv", predictions, targets=targets)
    assert (scores["questions"], scores["accuracy"]) == (4, 100)


@pytest.mark.parametrize(
    ("values", "message"), [("yes,,Yes", "only 'Yes' and blank cells"), (",,", "has no values")]
)
def test_a_column_without_two_values_cannot_be_trained_on(load_sheet, values, message):
    rows = "".join(f"{n},{n},{value}\n" for n, value in enumerate(values.split(",")))
    data = load_sheet(f"image,size,footwear\n{rows}", targets=["size", "footwear"])
    with pytest.raises(KrainoError, match=f"Column 'footwear' .*{message}"):
        check_training_columns(data)


def test_a_renamed_column_is_refused_and_an_absent_one_is_noted(load_sheet, capsys):
    questions = StoredColumns({"which colour?": "colour", "which type?": "type"})
    with pytest.raises(KrainoError, match="no column 'colour', .* but has 'Color'"):
        load_sheet("image,Type,Color\na,cap,red\n", questions=questions)
    load_sheet("image,Type,Shade\na,cap,red\n", questions=questions)
    assert "lacks the run's columns 'colour'" in capsys.readouterr().err


def test_formula_escapes_are_removed_on_reading(tmp_path):
    values = ["-", "+2 cm", "=1+1", "'=x", "'tis", "-5"]
    write_table(tmp_path / "d.csv", [{"image": "@a", "=size": value} for value in values])
    cells = kraino.load_dataset(tmp_path / "d.csv", targets=["=size"])["all"]
    assert [(cell.image, cell.answer) for cell in cells] == [("@a", value) for value in values]


@pytest.mark.parametrize("columns", [{}, {"image": "Image Src"}])
def test_a_products_later_rows_are_not_filled(load_sheet, columns):
    text = "Handle,Type,Image Src\np,cap,a\np,,b\nq,,c\nq,,\n"
    data = load_sheet(text, targets=["Type"], columns=columns, keep_blanks=True)
    assert list_blank_cells(data) == [("c", "Type")]
    assert [cell.group for cell in data["all"]] == ["p", "q"]
    mugs = load_sheet("handle,type,image\nyes,,a\nyes,,b\n", targets=["type"], keep_blanks=True)
    assert len(list_blank_cells(mugs)) == 2


def test_a_sheet_without_a_header_is_read_but_not_filled(load_sheet):
    options = {"columns": {"image": "1"}, "questions": {"which type?": "2"}}
    assert load_sheet("a,cap\nb,\n", **options)["all"][0].answer == "cap"
    with pytest.raises(KrainoError, match="needs a header row"):
        load_sheet("a,cap\nb,\n", keep_blanks=True, **options)


def test_a_row_without_a_split_is_read(load_sheet):
    data = load_sheet("image,type,split\na,cap,test\nb,,\n", targets=["type"], keep_blanks=True)
    assert list_blank_cells(data) == [("b", "type")]


def test_a_total_row_and_an_unrelated_worksheet_are_left_out_with_notes(tmp_path, capsys):
    book = openpyxl.Workbook()
    for row in (["photo", "type"], ["a", "Total"], ["Total", "=COUNTA(B2:B2)"], ["Sum:", 1]):
        book.active.append(row)
    book.create_sheet("Suppliers").append(["name", "file"])
    book.save(tmp_path / "d.xlsx")
    cells = kraino.load_dataset(tmp_path / "d.xlsx", questions=StoredColumns({"which?": "type"}))
    assert [(cell.image, cell.answer) for cell in cells["all"]] == [("a", "Total")]
    notes = capsys.readouterr().err
    assert "row 3 is a total" in notes
    assert "reading worksheet 'Sheet'" in notes
