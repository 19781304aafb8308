import base64
import datetime
import io
import json
import random
import tracemalloc
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import kraino
from kraino import KrainoError
from kraino.data.formats.number_formats import format_cell

HEADER = ["image", "question", "answer"]
TIMESTAMP = datetime.datetime(2024, 3, 5, 14, 7, 9)


def read_rows(path, **options):
    return [(e.image, e.question, e.answer) for e in kraino.load_dataset(path, **options)["all"]]


def make_png(colour):
    content = io.BytesIO()
    Image.new("RGB", (4, 4), colour).save(content, "PNG")
    return content.getvalue()


def make_workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (12345678901234.0, "General", "12345678901234"),
        (-7, "@", "-7"),
        (0.125, "0%", "13%"),
        (7, "000", "007"),
        (2.675, "0.00", "2.68"),
        (-0.001, "0.00", "0.00"),
        (0.5, "#.0#", ".5"),
        (1234567.891, "#,##0.00", "1,234,567.89"),
        (1500000, '0.0,,"M"', "1500000"),
        (-12.5, '"$"0.00', "-$12.50"),
        (-1200, "#,##0_);[Red](#,##0)", "(1,200)"),
        (0, '_(* #,##0.00_);_(* \\(#,##0.00\\);_(* "-"??_);_(@_)', "-"),
        (9.9, "#,##0.00\\ [$€-407]", "9.90 €"),
        (38, 'General" cm"', "38 cm"),
        (5551234, "[<=9999999]###-####;(###) ###-####", "5551234"),
        (1, '"yes";;"no"', "yes"),
        (12345, "0.00E+00", "12345"),
        (0.75, "# ?/?", "3/4"),
        (10.5, "# ?/8", "10.5"),
        (TIMESTAMP, "dd/mm/yyyy", "05/03/2024"),
        (TIMESTAMP, "mm-dd-yy", "2024-03-05"),
        (TIMESTAMP, "[$-409]ddd, mmm d, yy;@", "Tue, Mar 5, 24"),
        (TIMESTAMP, "h:mm:ss AM/PM", "2:07:09 PM"),
        (datetime.time(0, 3, 20, 500000), "mm:ss.0", "00:03:20.500000"),
        (datetime.timedelta(hours=30, minutes=5), "[h]:mm", "1 day, 6:05:00"),
    ],
)
def test_number_formats(value, code, text):
    assert format_cell(value, code) == text


def test_workbook_cells_are_read_as_displayed(tmp_path):
    book = make_workbook(HEADER, [7, "q", 0.5], ["b", "q", "#N/A"])
    book.active["A2"].number_format, book.active["C2"].number_format = "000", "0%"
    book.save(tmp_path / "d.xlsx")
    (tmp_path / "d.csv").write_text("image,question,answer\n007,q,50%\nb,q,#N/A\n")
    assert (
        read_rows(tmp_path / "d.xlsx")
        == read_rows(tmp_path / "d.csv")
        == [("007", "q", "50%"), ("b", "q", "")]
    )


def test_a_formula_without_a_stored_value_is_named_where_it_is_read(tmp_path):
    make_workbook([*HEADER, "total"], ["a", "q", "x", "=1+1"]).save(tmp_path / "d.xlsx")
    assert read_rows(tmp_path / "d.xlsx") == [("a", "q", "x")]
    with pytest.raises(KrainoError, match="row 2, column 'total': the formula has no stored"):
        read_rows(tmp_path / "d.xlsx", columns={"answer": "total"})


def test_a_merged_cell_applies_to_each_of_its_rows(tmp_path):
    book = make_workbook(
        ["Stock"], [*HEADER, "group"], ["Shoes"], ["a", "q", "x", "g"], [None, "r", "y"], ["b", "q"]
    )
    for cells in ("A1:D1", "A3:D3", "A4:A5", "D4:D6", "C5:C6"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "d.xlsx")
    rows = kraino.load_dataset(tmp_path / "d.xlsx")["all"]
    assert [(e.image, e.answer, e.group) for e in rows] == [
        ("a", "x", "g"),
        ("a", "y", "g"),
        ("b", "y", "g"),
    ]


@pytest.mark.parametrize("part", ["xl/worksheets/sheet1.xml", "xl/workbook.xml", "xl/styles.xml"])
def test_damaged_xml_is_refused(tmp_path, part):
    make_workbook(HEADER, *[["a", "q", "x"]] * 400).save(tmp_path / "valid.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "valid.xlsx") as valid,
        zipfile.ZipFile(tmp_path / "d.xlsx", "w") as truncated,
    ):
        for name in valid.namelist():
            truncated.writestr(name, valid.read(name)[: -40 if name == part else None])
    with pytest.raises(KrainoError, match="d.xlsx .* is damaged"):
        read_rows(tmp_path / "d.xlsx")


def test_hugging_face_shards_with_images_inside(tmp_path, empty_home):
    features = {"label": {"names": ["red", "blue"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    shards = {
        "train-00000-of-00002": ("red", 0),
        "train-00001-of-00002": ("blue", 1),
        "validation-00000-of-00001-0a1b2c": ("green", -1),
    }
    (tmp_path / "set/data").mkdir(parents=True)
    for name, (colour, label) in shards.items():
        image = {"bytes": make_png(colour), "path": "image.png"}
        row = {"image": image, "mask": make_png("black"), "question": "q", "label": label}
        table = pa.Table.from_pylist([row], metadata=metadata)
        pq.write_table(table, tmp_path / f"set/data/{name}.parquet")
    data = kraino.load_dataset(tmp_path / "set")
    assert {name: [(e.path.read_bytes(), e.answer) for e in s] for name, s in data.items()} == {
        "train": [(make_png("red"), "red"), (make_png("blue"), "blue")],
        "val": [(make_png("green"), "")],
    }
    assert len(list(empty_home.rglob("*.png"))) == 3


def test_binary_and_float32_columns(tmp_path):
    columns = [
        [make_png("red"), b"b.png"],
        ["qué".encode()] * 2,
        pa.array([0.1, None], pa.float32()),
    ]
    pq.write_table(pa.table(columns, HEADER), tmp_path / "d.parquet")
    first, second = kraino.load_dataset(tmp_path / "d.parquet")["all"]
    assert (first.path.read_bytes(), first.question, first.answer) == (
        make_png("red"),
        "qué",
        "0.1",
    )
    assert (second.image, second.answers) == ("b.png", ())


def test_embedded_images_are_streamed(tmp_path, empty_home):
    count, size = 400, 100_000
    images = [make_png("red") + random.Random(n).randbytes(size) for n in range(count)]
    table = pa.table([images, ["q"] * count], HEADER[:2])
    pq.write_table(table, tmp_path / "d.parquet", write_batch_size=16)
    tracemalloc.start()
    try:
        assert len(kraino.load_dataset(tmp_path / "d.parquet")["all"]) == count
        assert tracemalloc.get_traced_memory()[1] < count * size / 2
    finally:
        tracemalloc.stop()


def test_a_parquet_file_of_too_many_rows_is_refused(tmp_path):
    pq.write_table(pa.table([pa.repeat("a", 2_000_001)] * 2, HEADER[:2]), tmp_path / "d.parquet")
    with pytest.raises(KrainoError, match="more than 2,000,000 rows"):
        read_rows(tmp_path / "d.parquet")


def test_an_image_in_base64(tmp_path):
    text = base64.b64encode(make_png("red")).decode()
    (tmp_path / "d.tsv").write_text(
        f"image\tquestion\n{text}\tq\ndata:image/png;base64,{text}\tq\n"
    )
    assert [e.path.read_bytes() for e in kraino.load_dataset(tmp_path / "d.tsv")["all"]] == [
        make_png("red")
    ] * 2


@pytest.mark.parametrize("one_table", [False, True])
def test_hugging_face_imagefolder_layout(tmp_path, one_table):
    for name in ("train", "test"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.png").touch()
        record = {"file_name": f"{name}/1.png" if one_table else "1.png", "question": "q"}
        with (tmp_path / ("" if one_table else name) / "metadata.jsonl").open("a") as file:
            print(json.dumps(record), file=file)
    paths = {name: split[0].path for name, split in kraino.load_dataset(tmp_path).items()}
    assert paths == {name: tmp_path / name / "1.png" for name in ("train", "test")}


def make_turns(role, text, user, assistant):
    texts = ["<image>\nWhat colour?", "red", "Is it round?", "no"]
    return [{role: (user, assistant)[n % 2], text: content} for n, content in enumerate(texts)]


def to_content_parts(messages):
    converted = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
    converted[0]["content"].append({"type": "image_url", "image_url": {"url": "a.png"}})
    return converted


CHAT = make_turns("role", "content", "user", "assistant")
PAIRS = [("What colour?", "red"), ("Is it round?", "no")]
RECORDS = [{"imageId": "a.png", "question": q, "answer": a} for q, a in PAIRS]
CONVERSATIONS = {
    "llava": [
        {"id": 0, "image": "a.png", "conversations": make_turns("from", "value", "human", "gpt")}
    ],
    "messages": [{"images": ["a.png"], "messages": [{"role": "system", "content": "Hi"}, *CHAT]}],
    "parts": [{"messages": to_content_parts(CHAT)}],
    "pairs": [{"images": ["a.png"], "texts": [{"user": q, "assistant": a} for q, a in PAIRS]}],
}
DOCUMENTS = CONVERSATIONS | {
    "by id": {"07": RECORDS[0], "08": RECORDS[1]},
    "by image": {"a.png": [{"question": q, "answer": a} for q, a in PAIRS]},
    "wrapped": {"tags": ["x"], "data": RECORDS},
    "pandas": {key: {"0": RECORDS[0][key], "1": RECORDS[1][key]} for key in RECORDS[0]},
    "label studio": [
        {
            "data": {"image": "a.png", "question": question},
            "annotations": [
                {"was_cancelled": True, "result": [{"value": {"text": ["skipped"]}}]},
                {"result": [{"from_name": "reply", "value": {kind: [answer]}}]},
            ],
        }
        for (question, answer), kind in zip(PAIRS, ("text", "choices"), strict=True)
    ],
}


@pytest.mark.parametrize("layout", DOCUMENTS)
def test_every_json_layout_gives_the_same_rows(tmp_path, layout):
    (tmp_path / "d.json").write_text(json.dumps(DOCUMENTS[layout]))
    assert read_rows(tmp_path / "d.json") == [("a.png", *pair) for pair in PAIRS]


@pytest.mark.parametrize("layout", ["llava", "messages", "pairs"])
def test_conversations_in_parquet(tmp_path, layout):
    pq.write_table(pa.Table.from_pylist(CONVERSATIONS[layout]), tmp_path / "d.parquet")
    assert read_rows(tmp_path / "d.parquet") == [("a.png", *pair) for pair in PAIRS]


@pytest.mark.parametrize(("layout", "ids"), [("by id", ["07", "08"]), ("llava", ["0-1", "0-2"])])
def test_keys_and_turns_give_ids(tmp_path, layout, ids):
    (tmp_path / "d.json").write_text(json.dumps(DOCUMENTS[layout]))
    assert [example.id for example in kraino.load_dataset(tmp_path / "d.json")["all"]] == ids


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps([{"images": ["a", "b"], "messages": CHAT}]), "row 1: the image is a list of 2"),
        (json.dumps([{"image": "a", "messages": CHAT[1:]}]), "row 1: a conversation must"),
        ('[{"image": "a", "question": "q", "answer": {"x": 1}}]', "row 1, column 'answer'"),
        ('{"1": {"image": "a"}, "1": {"image": "b"}}', "the key '1' twice"),
    ],
    ids=["two images", "no question", "object", "repeated key"],
)
def test_ambiguous_json_is_rejected(tmp_path, text, message):
    (tmp_path / "d.json").write_text(text)
    with pytest.raises(KrainoError, match=message):
        read_rows(tmp_path / "d.json")
