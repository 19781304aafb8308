"""Layouts that data sets are published in, and entries that must not be skipped without a note."""

import base64
import io
import json
import zipfile

import openpyxl
import pytest
from PIL import Image

import kraino
from kraino import KrainoError
from kraino.data import summary
from kraino.data.formats import delimited, table
from kraino.data.holdout import split_into_folds
from kraino.data.images import ImageFinder

NUMBERED_COLUMNS = {"image": "1", "question": "2", "answer": "3"}


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        (root / name).write_text(text or name, encoding="utf-8")
    return root / next(iter(files))


def read_rows(path, **options):
    return [(e.image, e.question, e.answers) for e in kraino.load_dataset(path, **options)["all"]]


def read_labels(path, **options):
    return {
        name: [(e.path.relative_to(path).as_posix(), e.answer) for e in split]
        for name, split in kraino.load_dataset(path, **options).items()
    }


def test_class_directories_may_include_a_class_named_train(tmp_path, capsys):
    write_files(tmp_path, {"car/1.png": "", "train/1.png": "", "stray.png": "", "car/x.pdf": ""})
    assert read_labels(tmp_path) == {"all": [("car/1.png", "car"), ("train/1.png", "train")]}
    notes = capsys.readouterr().err
    assert "stray.png" in notes
    assert "x.pdf" in notes


def test_class_directories_inside_split_directories(tmp_path):
    write_files(tmp_path, {"train/a/1.png": "", "train/b/1.png": "", "valid/b/1.png": ""})
    expected = {
        "train": [("train/a/1.png", "a"), ("train/b/1.png", "b")],
        "val": [("valid/b/1.png", "b")],
    }
    assert read_labels(tmp_path) == expected
    stored_options = kraino.load_dataset(tmp_path)["train"].table_options
    assert read_labels(tmp_path, **stored_options) == expected


def test_one_hot_columns_become_a_label(tmp_path):
    text = "filename, red, Dark green\na.jpg, 0, 1\nb.jpg, 1, 1\n"
    path = write_files(tmp_path, {"train/_classes.csv": text, "train/a.jpg": "", "train/b.jpg": ""})
    assert read_labels(tmp_path) == {
        "train": [("train/a.jpg", "Dark green"), ("train/b.jpg", "Dark green, red")]
    }
    assert [answers for *_, answers in read_rows(path, targets=["red"])] == [("0",), ("1",)]
    path.write_text("filename, red\na.jpg, 2\n")
    with pytest.raises(KrainoError, match="row 2, column 'red': expected 0 or 1"):
        read_rows(path)


@pytest.mark.parametrize("pattern", ["data_{}.csv", "{}set.csv", "{}Pairs2019.csv", "{}/q.csv"])
def test_split_names_inside_paths(tmp_path, pattern):
    text = "image,question,answer\na,q,{}\n"
    write_files(tmp_path, {pattern.format(name): text.format(name) for name in ("train", "test")})
    write_files(tmp_path, {"latest.csv": text, "contest.csv": text})
    answers = {name: split[0].answer for name, split in kraino.load_dataset(tmp_path).items()}
    assert answers == {"train": "train", "test": "test"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.txt", "a|what?|w, x, y, z\nb|who?|v\n"),
        ("d.csv", 'a,what?,"w, x, y, z"\nb,who?,v\n'),
        ("d.json", [["a", "what?", "w, x, y, z"], ["b", "who?", "v"]]),
    ],
)
def test_columns_without_a_header_are_numbered(tmp_path, name, content):
    path = write_files(tmp_path, {name: content})
    with pytest.raises(KrainoError, match="--column image=1"):
        read_rows(path)
    expected = [("a", "what?", ("w, x, y, z",)), ("b", "who?", ("v",))]
    assert read_rows(path, columns=NUMBERED_COLUMNS) == expected


def test_json_lines_in_a_json_file(tmp_path):
    path = write_files(tmp_path, {"d.json": '{"image": "a", "question": "q"}\r\n' * 2})
    assert read_rows(path) == [("a", "q", ())] * 2


def test_nested_questions_inherit_fields_and_gain_their_answer_as_a_choice(tmp_path):
    question = {"qa_id": 7, "question": "q", "answer": "red", "multiple_choices": ["tan", "blue"]}
    images = [{"id": 1, "filename": "a", "split": "val", "qa_pairs": [question]}, {"filename": "b"}]
    [e] = kraino.load_dataset(write_files(tmp_path, {"d.json": {"images": images}}))["val"]
    assert (e.image, e.id, e.answer, e.choices) == ("a", "7", "red", ("blue", "red", "tan"))


def test_an_image_cell_may_be_another_rows_index(tmp_path):
    Image.new("RGB", (4, 4)).save(content := io.BytesIO(), "PNG")
    encoded = base64.b64encode(content.getvalue()).decode()
    text = f"index\timage\tquestion\n4\t5\tq\n5\t{encoded}\tq\n"
    split = kraino.load_dataset(write_files(tmp_path, {"d.tsv": text, "5.png": ""}))["all"]
    assert [example.path.read_bytes() for example in split] == [content.getvalue()] * 2


def test_each_turn_keeps_its_own_reply(tmp_path, capsys):
    turns = [{"from": "human", "value": "q"}, {"from": "gpt", "value": False}]
    records = [
        {"image": "a", "answers": ["old"], "answer_1": "old", "conversations": turns},
        {"topic": "text only", "conversations": turns},
    ]
    assert read_rows(write_files(tmp_path, {"d.json": records})) == [("a", "q", ("false",))]
    assert "1 row (number 2): the image is empty" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fields", "tags"), [("q1 q2", "q1 q2"), ("question1 question2", "q1 q2"), ("x y", "x y")]
)
def test_label_studio_pairs_answers_with_questions_by_to_name(tmp_path, fields, tags):
    results = [
        {"from_name": f"answer{number}", "to_name": tag, "value": {"text": [answer]}}
        for number, (tag, answer) in enumerate(zip(tags.split(), ("red", "2"), strict=True), 1)
    ]
    data = {"image": "a.png"} | dict(zip(fields.split(), ("colour?", "count?"), strict=True))
    tasks = [
        {"id": 1, "data": data, "annotations": [{"result": results}, {"result": results[:1]}]},
        {"id": 2, "data": data, "annotations": []},
    ]
    assert [row[1:] for row in read_rows(write_files(tmp_path, {"d.json": tasks}))] == [
        ("colour?", ("red", "red")),
        ("count?", ("2",)),
        ("colour?", ()),
        ("count?", ()),
    ]


@pytest.mark.parametrize(
    "cell",
    [
        "https://shop.example/w_1,h_2/a.jpg?v=1, https://shop.example/b.jpg",
        "https://shop.example/a.jpg https://shop.example/b.jpg",
        "a.jpg|b.jpg",
        "['a.jpg', 'b.jpg']",
    ],
)
def test_the_first_of_several_images_is_read(tmp_path, cell, capsys):
    write_files(tmp_path, {"d.csv": f'images,size\n"{cell}",2\n', "i/a.jpg": "", "i/b.jpg": ""})
    assert read_labels(tmp_path, targets=["size"]) == {"all": [("i/a.jpg", "2")]}
    assert "only the first is read" in capsys.readouterr().err


def test_a_url_never_resolves_to_another_mirrored_directory(tmp_path):
    write_files(tmp_path, {"cats/1.png": "", "dogs/2.png": ""})
    assert ImageFinder(tmp_path).find("https://example.com/dogs/1.png", "all") is None


def test_augmented_copies_stay_in_one_fold(tmp_path):
    rows = "".join(f"part{n % 4}_jpg.rf.{n:032x}.jpg,ok\n" for n in range(12))
    path = write_files(tmp_path, {"d.csv": f"filename,grade\n{rows}"})
    parts = split_into_folds(kraino.load_dataset(path, targets=["grade"])["all"], 4, seed=0)
    assert [len({example.image[:5] for example in held_out}) for _, held_out in parts] == [1] * 4


def test_a_listing_follows_links_once_and_finds_dicom_by_content(tmp_path, capsys):
    files = {"in/a.dcm": "", "in/IM01": " " * 128 + "DICM", "in/x.pdf": "", "other/b.png": ""}
    write_files(tmp_path, files)
    (tmp_path / "in/link").symlink_to(tmp_path / "other")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    images = [example.image for example in kraino.questions_about(tmp_path / "in", ["what?"])]
    assert images == ["IM01", "a.dcm", "link/b.png"]
    assert capsys.readouterr().err.endswith(": x.pdf, loop.\n")


def test_info_names_a_missing_extra(tmp_path, monkeypatch):
    path = write_files(tmp_path, {"d.csv": "image,question\na.dcm,q\n", "a.dcm": ""})
    data = kraino.load_dataset(path)
    monkeypatch.setattr(summary.importlib.util, "find_spec", lambda name: None)
    assert 'pip install ".[dicom]"' in summary.summarize(data)["notes"][0]


def test_a_strict_workbook_is_read(tmp_path):
    book = openpyxl.Workbook()
    for row in (["image", "question", "answer"], ["a", "q", 2]):
        book.active.append(row)
    book.save(content := io.BytesIO())
    with zipfile.ZipFile(content) as source, zipfile.ZipFile(tmp_path / "d.xlsx", "w") as strict:
        for name in source.namelist():
            text = source.read(name).decode()
            for area, kind in (("spreadsheetml", "main"), ("officeDocument", "relationships")):
                transitional = f"schemas.openxmlformats.org/{area}/2006/{kind}"
                text = text.replace(transitional, f"purl.oclc.org/ooxml/{area}/{kind}")
            strict.writestr(name, text.replace("<workbook ", '<workbook conformance="strict" '))
    assert read_rows(tmp_path / "d.xlsx") == [("a", "q", ("2",))]


def test_an_oversized_csv_is_refused_before_its_rows_are_converted(tmp_path, monkeypatch):
    for module in (delimited, table):
        monkeypatch.setattr(module, "MAX_ROWS", 3)
    path = write_files(tmp_path, {"d.csv": "image,question\n" + 'a,"two\nlines"\n' * 3})
    assert len(read_rows(path)) == 3
    path.write_text("image,question\n" + "a,???\n" * 4)
    with pytest.raises(KrainoError, match="more than 3 rows"):
        read_rows(path)
