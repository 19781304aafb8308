import csv
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kraino
from kraino import KrainoError
from kraino.data.summary import get_answer_notes
from kraino.selection.plan import make_plan

HEADER = ("image", "question", "answer")
ROWS = [
    ("a.jpg", "What is it, really?", "None"),
    ("a.jpg", 'Is it "big"?', "007"),
    ("b.jpg", "¿Qué es?", "red, white"),
    ("b.jpg", "これは何?", "1.50"),
]


def write_table_file(path, rows=ROWS, header=HEADER, encoding="utf-8", delimiter=None):
    records = [dict(zip(header, row, strict=True)) for row in rows]
    if path.suffix in (".csv", ".tsv"):
        with path.open("w", encoding=encoding, newline="") as file:
            delimiter = delimiter or {".csv": ",", ".tsv": "\t"}[path.suffix]
            csv.writer(file, delimiter=delimiter).writerows([header, *rows])
    elif path.suffix == ".json":
        path.write_text(json.dumps(records))
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    else:
        book = openpyxl.Workbook()
        for row in (header, *rows):
            book.active.append(row)
        book.save(path)
    return path


def read_rows(path, **options):
    return [(e.image, e.question, e.answer) for e in kraino.load_dataset(path, **options)["all"]]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet"])
def test_every_format_keeps_what_was_typed(tmp_path, suffix):
    assert read_rows(write_table_file(tmp_path / f"data{suffix}")) == ROWS


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": ";"},
        {"delimiter": "\t", "encoding": "utf-16"},
        {"encoding": "utf-8-sig"},
        {"header": (" Image Name", "QUESTION ", "Answer")},
    ],
)
def test_delimiters_encodings_and_header_variants_are_read(tmp_path, options):
    assert read_rows(write_table_file(tmp_path / "data.csv", **options)) == ROWS


def test_titles_blank_rows_and_extra_columns_are_skipped(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("My photos\n\nnote,img,question,answer\n,,,\nx,a.jpg,what?,cat\n\n")
    assert read_rows(path) == [("a.jpg", "what?", "cat")]


def test_a_tab_separated_file_may_hold_bare_quotes(tmp_path):
    path = tmp_path / "data.tsv"
    path.write_text('image\tquestion\tanswer\na\t"Stop" is on what?\tsign\nb\twhat?\t5"\n')
    assert read_rows(path) == [("a", '"Stop" is on what?', "sign"), ("b", "what?", '5"')]


def test_a_legacy_encoding_must_be_specified(tmp_path):
    path = write_table_file(tmp_path / "data.csv", [("a", "what?", "café")], encoding="cp1252")
    with pytest.raises(KrainoError, match="--encoding windows-1252"):
        read_rows(path)
    assert read_rows(path, encoding="windows-1252") == [("a", "what?", "café")]


def test_numbers_and_booleans_become_their_text(tmp_path):
    path = tmp_path / "data.json"
    cells = ("1.50", "true", "0")
    path.write_text(
        f"""[{",".join(f'{{"image":7,"question":"q","answer":{c}}}' for c in cells)}]"""
    )
    assert read_rows(path) == [("7", "q", cell) for cell in cells]
    assert read_rows(write_table_file(tmp_path / "data.xlsx", [(7.0, "q", 2.0)])) == [
        ("7", "q", "2")
    ]


def test_columns_can_be_named(tmp_path):
    path = write_table_file(tmp_path / "data.csv", header=("Shot", "Asked", "Said"))
    with pytest.raises(KrainoError, match="Shot, Asked, Said.*--column"):
        read_rows(path)
    assert read_rows(path, columns={"image": "Shot", "question": "Asked", "answer": "Said"}) == ROWS


@pytest.mark.parametrize("role", ["group", "split", "id"])
def test_a_misspelt_column_is_refused(tmp_path, role):
    with pytest.raises(KrainoError, match="no column 'prodcut'"):
        read_rows(write_table_file(tmp_path / "data.csv"), columns={role: "prodcut"})


def test_split_id_and_group_columns(tmp_path):
    rows = [("a", "q", "x", "Train", "1", "g"), ("b", "q", "y", "validation", "02", "")]
    data = kraino.load_dataset(
        write_table_file(tmp_path / "d.csv", rows, (*HEADER, "split", "id", "group"))
    )
    assert list(data) == ["train", "val"]
    assert [(s[0].id, s[0].group) for s in data.values()] == [("1", "g"), ("02", None)]
    assert data.get_scoring_split().name == "val"


def test_a_directory_of_tables_resolves_images_per_split(tmp_path):
    for name, suffix in (("train", ".csv"), ("test", ".jsonl")):
        write_table_file(tmp_path / f"{name}{suffix}", [("1.jpg", "q", name)])
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.jpg").touch()
    data = kraino.load_dataset(tmp_path)
    assert {name: split[0].path.parent.name for name, split in data.items()} == {
        "train": "train",
        "test": "test",
    }


@pytest.mark.parametrize(
    ("name", "header", "cells"),
    [
        ("d.json", ("answers", "choices"), (["a", "b"], ["a", "c"])),
        ("d.csv", ("answers", "choices"), ('["a", "b"]', "a|c")),
        (
            "d.csv",
            ("answer1", "answer2", "answer3", "choice_1", "choice_2"),
            ("a", "b", "", "a", "c"),
        ),
    ],
)
def test_several_references_and_choices(tmp_path, name, header, cells):
    path = write_table_file(tmp_path / name, [("i", "q", *cells)], ("image", "question", *header))
    example = kraino.load_dataset(path)["all"][0]
    assert (example.answers, example.choices) == (("a", "b"), ("a", "c"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.csv", "image,question,answer\na,q,x\nb,,y\n", "row 3: the question is empty"),
        ("d.csv", "image,question,answer\na,q,red, white\n", "row 2 has more cells"),
        ("d.csv", 'image,question,answer\na,"q,x\nb,q,y\n', "Check its quotes"),
        ("d.csv", "image,question,answer\n", "no questions"),
        ("d.csv", "image,question,answer,answer\na,q,x,y\n", "two columns named answer"),
        ("d.jsonl", '{"image": "a", "question": "q"}\n{oops\n', "line 2 is not valid JSON"),
        ("d.json", "[" * 100_000, "not valid JSON"),
        ("d.xlsx", "text", "not an Excel workbook"),
        ("d.parquet", "text", "not a Parquet file"),
        ("d.docx", "text", "not a table"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_tables_are_rejected_with_the_location(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(KrainoError, match=message):
        kraino.load_dataset(tmp_path / name)


cell_texts = st.text(st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from('",;\n\t'))
non_empty_texts = cell_texts.map(lambda text: f"x{text}".strip())


@given(
    st.lists(st.tuples(non_empty_texts, non_empty_texts), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
)
def test_delimited_text_round_trips(tmp_path_factory, pairs, delimiter):
    rows = [("a.jpg", *pair) for pair in pairs]
    assert (
        read_rows(
            write_table_file(tmp_path_factory.mktemp("t") / "d.csv", rows, delimiter=delimiter)
        )
        == rows
    )


@given(st.binary(max_size=60), st.sampled_from([".csv", ".json", ".jsonl", ".xlsx", ".parquet"]))
def test_readers_fail_only_with_krainos_error(tmp_path_factory, noise, suffix):
    path = tmp_path_factory.mktemp("t") / f"d{suffix}"
    path.write_bytes(b"image,question,answer\n" * (suffix == ".csv") + noise)
    try:
        data = kraino.load_dataset(path)
    except KrainoError as error:
        message = str(error)
    else:
        message = str(path) if len(data["all"]) else ""
    assert str(path) in message


def test_a_wide_sheet_gives_a_question_per_filled_cell(tmp_path):
    (tmp_path / "d.csv").write_text("photo,Colour,Size\na.jpg,red,007\nb.jpg,,2\n")
    questions = {"what colour is it?": "colour", "which size?": "Size"}
    rows = kraino.load_dataset(tmp_path / "d.csv", questions=questions)["all"]
    assert [(e.image, e.question, e.answer) for e in rows] == [
        ("a.jpg", "what colour is it?", "red"),
        ("a.jpg", "which size?", "007"),
        ("b.jpg", "which size?", "2"),
    ]
    with pytest.raises(KrainoError, match="no column 'weight'"):
        kraino.load_dataset(tmp_path / "d.csv", questions={"how heavy?": "weight"})


def test_a_run_fills_in_a_wide_sheet(cli, shapes, tmp_path):
    filled = "".join(f"{example.path},{example.answer}\n" for example in shapes["train"][::3])
    (tmp_path / "known.csv").write_text(f"photo,colour\n{filled}")
    (tmp_path / "new.csv").write_text(f"photo\n{shapes['test'][0].path}\n")
    cli(
        *("train", tmp_path / "known.csv", "--question", "what colour is it?=colour"),
        *("--model", "refined", "--backbone", "tiny", "--set", "question_encoder=bow"),
        *("--set", "validation_share=0", "--set", "learning_rate=0.03", "--out", tmp_path / "run"),
    )
    cli("predict", tmp_path / "run", tmp_path / "new.csv", "--out", tmp_path / "a.txt")
    assert (tmp_path / "a.txt").read_text() == f"{shapes['test'][0].answer}\n"


def test_split_names_are_normalized_and_unknown_ones_are_reported(tmp_path, capsys):
    rows = "a,q,x,Train.\nb,q,x,ｔｒａｉｎ\nc,q,x,trian\n"
    (tmp_path / "d.csv").write_text(f"image,question,answer,split\n{rows}", encoding="utf-8")
    assert len(make_plan(kraino.load_dataset(tmp_path / "d.csv"), kraino.Recipe()).final) == 2
    assert "split 'trian' are not used" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("encoding", "answer"), [("latin-1", "café"), ("utf-8-sig", "猫"), ("cp932", "猫①")]
)
def test_pythons_names_of_encodings(tmp_path, encoding, answer):
    path = write_table_file(tmp_path / "d.csv", [("a", "q", answer)], encoding=encoding)
    assert read_rows(path, encoding=encoding) == [("a", "q", answer)]
    with pytest.raises(KrainoError, match="Unknown encoding 'hex'"):
        read_rows(path, encoding="hex")


def test_a_long_cell_matters_only_where_it_is_read(tmp_path):
    path = write_table_file(
        tmp_path / "d.csv", [("a", "q", "x", "y" * 200_000)], (*HEADER, "notes")
    )
    assert read_rows(path) == [("a", "q", "x")]
    with pytest.raises(KrainoError, match="row 2, column 'notes': the cell has more than"):
        read_rows(path, columns={"answer": "notes"})


@pytest.mark.parametrize(
    ("question", "problem"), [("???", "holds no words"), ("why " * 201, "has 201 words")]
)
def test_an_invalid_question_is_reported_with_its_row(tmp_path, question, problem):
    with pytest.raises(KrainoError, match=f"row 3: .* {problem}"):
        read_rows(write_table_file(tmp_path / "d.csv", [("a", "q", "x"), ("a", question, "x")]))


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        ("['red', 'crimson']", ("red", "crimson")),
        ("['red' 'crimson'\n \"it's\"]", ("red", "crimson", "it's")),
        ("[np.str_('red'), np.str_('pink')]", ("red", "pink")),
        ("('red', 'pink')", ("red", "pink")),
        ("[{'answer': 'red', 'answer_id': 1}]", ("red",)),
        ('["1.50", 1.50]', ("1.50", "1.50")),
        ("[]", ()),
        ("[10, 20, 30, 40]", ("[10, 20, 30, 40]",)),
        ("[unclear]", ("[unclear]",)),
        ("a|b", ("a|b",)),
    ],
)
def test_a_list_that_pandas_wrote_is_several_references(tmp_path, cell, answers):
    path = write_table_file(tmp_path / "d.csv", [("a", "q", cell)])
    assert kraino.load_dataset(path)["all"][0].answers == answers


def test_a_letter_resolves_to_its_choice(tmp_path):
    rows = [("B", "red|blue"), ("(a)", "cat|dog"), ("b.", "1|2"), ("A", "B|A"), ("E", "x|y")]
    path = write_table_file(
        tmp_path / "d.csv", [("i", "q", *row) for row in rows], (*HEADER, "choices")
    )
    split = kraino.load_dataset(path)["all"]
    assert [example.answer for example in split] == ["blue", "cat", "2", "B", "E"]
    assert "'E' (row 6)" in get_answer_notes(split)[0]
    assert kraino.score(split[:3], ["B", "cat", "A"])["accuracy"] == pytest.approx(200 / 3)


def test_letters_that_are_the_choices_stay(tmp_path):
    rows = [("i", "which blood group?", answer, "O|B|A") for answer in "ABO"]
    path = write_table_file(tmp_path / "d.csv", rows, (*HEADER, "choices"))
    assert [answer for *_, answer in read_rows(path)] == ["A", "B", "O"]


def test_lettered_choices_keep_their_indices(tmp_path):
    path = write_table_file(
        tmp_path / "d.tsv", [("i", "q", "C", "z", "x", "")], (*HEADER, "C", "A", "B")
    )
    [example] = kraino.load_dataset(path)["all"]
    assert (example.answer, example.choices) == ("z", ("x", "z"))


def test_a_target_column_becomes_a_question(tmp_path):
    path = tmp_path / "d.csv"
    path.write_text("Stock\nphoto,baseColour,has_laces,group\na,red,,x\nb,,no,y\n")
    rows = kraino.load_dataset(path, targets=["basecolour", "has laces", "group"])["all"]
    assert [(e.row, e.column, e.question, e.answer, e.group) for e in rows] == [
        (3, "baseColour", "what is the base colour?", "red", None),
        (3, "group", "what is the group?", "x", None),
        (4, "has_laces", "does it have laces?", "no", None),
        (4, "group", "what is the group?", "y", None),
    ]
    assert kraino.load_dataset(path, **rows.table_options)["all"] == rows


def test_the_error_lists_all_columns_and_only_the_missing_roles(tmp_path):
    others = [f"c{n}" for n in range(12)]
    path = write_table_file(tmp_path / "d.csv", [["x"] * 13], ["Shot", *others])
    with pytest.raises(KrainoError, match="no column for the question. .*c10, c11. ") as error:
        kraino.load_dataset(path, columns={"image": "shot"})
    assert "image=" not in str(error.value)
    with pytest.raises(KrainoError, match="no column 'colour' or for the image") as error:
        kraino.load_dataset(path, targets=["c1", "colour"])
    assert "--target" not in str(error.value)


def test_group_names_are_normalized(tmp_path):
    rows = [("a", "q", "x", "Shoe 17"), ("b", "q", "x", "shoe  17")]
    split = kraino.load_dataset(write_table_file(tmp_path / "d.csv", rows, (*HEADER, "group")))[
        "all"
    ]
    assert [example.group for example in split] == ["Shoe 17", "Shoe 17"]


def test_a_sheet_row_without_an_image_is_a_missing_image(tmp_path):
    path = write_table_file(tmp_path / "d.csv", [("", "red")], ("image", "colour"))
    split = kraino.load_dataset(path, targets=["colour"])["all"]
    assert split.find_missing_images() == ["(none in row 2)"]
