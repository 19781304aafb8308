import json

import openpyxl
import pytest

import kraino
from kraino import Example, KrainoError, Split
from kraino.data.predictions import SUFFIXES, read_predictions, write_predictions

ROWS = Split("test", [Example(f"{n}.png", "what?", (a,)) for n, a in enumerate("wxyz")])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_predictions_round_trip(tmp_path, suffix):
    answers = ["=1+1", "", "猫", "-5", "'=x", "007"]
    split = Split("test", [Example("i", "q", id=str(9 - n)) for n in range(len(answers))])
    write_predictions(tmp_path / f"p{suffix}", split, answers, [0.5] * len(answers))
    assert read_predictions(tmp_path / f"p{suffix}", split) == answers
    if suffix != ".txt":
        assert read_predictions(tmp_path / f"p{suffix}", split[::-1]) == answers[::-1]


def test_predictions_contain_no_executable_formulas(tmp_path):
    split = Split("test", [Example("@i", "=cmd()")])
    for name in ("p.csv", "p.xlsx"):
        write_predictions(tmp_path / name, split, ["+A1"], [1.0])
    assert (tmp_path / "p.csv").read_text().splitlines()[1] == "0,'@i,'=cmd(),'+A1,1.0"
    cells = openpyxl.load_workbook(tmp_path / "p.xlsx").active[2][1:4]
    assert [(c.value, c.data_type) for c in cells] == [("@i", "s"), ("=cmd()", "s"), ("+A1", "s")]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_skipped_row_keeps_its_index_and_counts_as_wrong(tmp_path, suffix, capsys):
    path = tmp_path / f"p{suffix}"
    write_predictions(path, ROWS, ["w", None, "y", "z"], [1.0, None, 1.0, 1.0])
    assert read_predictions(path, ROWS) == ["w", "", "y", "z"]
    assert ("(ids 1). They count as wrong" in capsys.readouterr().err) == (suffix != ".txt")
    if suffix == ".json":
        assert [row["question_id"] for row in json.loads(path.read_text())] == [0, 2, 3]


@pytest.mark.parametrize(
    "text",
    [
        "question_id,answer\n3,z\n1,x\n0,w\n2,y\n",
        "image,answer\n3.png,z\n1.png,x\n0.png,w\n2.png,y\n",
        "id,image,question,answer\n0,3.png,what?,z\n1,1.png,what?,x\n2,0.png,what?,w\n3,2.png,what?,y",
        "answer\nw\nx\ny\nz\n",
    ],
)
def test_rows_are_paired_by_what_identifies_them(tmp_path, text):
    (tmp_path / "p.csv").write_text(text)
    assert kraino.score(ROWS, tmp_path / "p.csv")["accuracy"] == 100


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question_id,answer\n1,w\n2,x\n3,y\n4,z\n", "that the data lacks: 4"),
        ("question_id,answer\n0,w\n0,x\n", "repeated"),
        ("image,answer\n0.png,w\n9.png,x\n", "row 3 .* matches no row"),
        ("question,answer\nwhat?,w\nwhat?,x\nwhat?,y\nwhat?,z\n", "cannot be paired"),
    ],
)
def test_ambiguous_pairings_are_rejected(tmp_path, text, message):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(KrainoError, match=message):
        kraino.score(ROWS, tmp_path / "p.csv")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("keep_blanks", [True, False])
def test_a_sheet_with_blank_cells_is_scored(tmp_path, suffix, keep_blanks):
    sheet, targets = tmp_path / "d.csv", ["colour", "size"]
    sheet.write_text("image,colour,size\na,,1\nb,,\nc,red,2\nd,blue,\n")
    cells = kraino.load_dataset(sheet, targets=targets, keep_blanks=keep_blanks)["all"]
    answers = [cell.answer or "guess" for cell in cells]
    write_predictions(tmp_path / f"p{suffix}", cells, answers, [1.0] * len(cells))
    scores = kraino.score(sheet, tmp_path / f"p{suffix}", targets=targets)
    assert (scores["questions"], scores["accuracy"]) == (4, 100)
