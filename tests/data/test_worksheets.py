import openpyxl
import pytest

import kraino
from kraino import KrainoError
from kraino.data.formats.workbook import Worksheet


def test_sheet_selects_a_worksheet_and_is_not_stored_with_a_run(tmp_path, cli):
    book, path = openpyxl.Workbook(), tmp_path / "stock.xlsx"
    for title, colour in (("Summer", "red"), ("Winter", "blue")):
        worksheet = book.create_sheet(title)
        worksheet.append(["photo", "colour"])
        worksheet.append(["a.jpg", colour])
    book.save(path)
    with pytest.raises(KrainoError, match="Summer, Winter. Select one with --sheet"):
        kraino.load_dataset(path, targets=["colour"])
    with pytest.raises(KrainoError, match="no worksheet 'Spring', only .*'Winter'"):
        kraino.load_dataset(path, targets=["colour"], sheet="Spring")
    cells = kraino.load_dataset(path, targets=["colour"], sheet="winter")["all"]
    assert cells[0].answer == "blue"
    assert "sheet" not in cells.table_options
    assert Worksheet.open(path, cells[:1].table_format).cells.title == "Winter"
    assert "red (1)" in cli("info", path, "--target", "colour", "--sheet", "Summer").stdout
