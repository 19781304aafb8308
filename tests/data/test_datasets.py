import dataclasses

import pytest

import kraino
from kraino import Example, KrainoError, Split
from kraino.data.holdout import hold_out, select_disjoint_rows, split_into_folds
from kraino.data.images import ImageFinder
from kraino.data.loading import questions_about
from kraino.data.summary import get_answer_notes, summarize


def test_daquar_image_phrase_is_removed(tmp_path):
    (tmp_path / "qa.894.raw.train.txt").write_text(
        "what is on the desk in the image3 ?\nbook, tape_dispenser\n"
        "what is on the left side of the image95 behind it in the image95 ?\nbag\n"
    )
    (tmp_path / "image3.png").touch()
    first, second = kraino.load_dataset(tmp_path)["train"]
    assert (first.question, first.path.name) == ("what is on the desk ?", "image3.png")
    assert (second.question, second.image) == ("what is on the left side behind it ?", "image95")
    assert second.path is None


def test_a_daquar_file_with_a_missing_line_is_rejected(tmp_path):
    (tmp_path / "qa.894.raw.test.txt").write_text(
        "what in the image1 ?\nwhat in the image2 ?\nbag\n"
    )
    with pytest.raises(KrainoError, match="line 3"):
        kraino.load_dataset(tmp_path)


def test_the_real_daquar_in_all_its_forms(shared):
    full = kraino.load_dataset(shared / "data/daquar")
    images = shared / "data/daquar"
    triples = kraino.load_dataset(shared / "data/daquar-triples", images=images)
    reduced = kraino.load_dataset(shared / "data/daquar-reduced", images=images)
    assert [len(split) for split in (*full.values(), *reduced.values())] == [6795, 5673, 3876, 297]
    assert dict(triples) == dict(full)
    assert not any("image" + e.image[5:] in e.question for split in full.values() for e in split)
    info = summarize(full)
    assert info["missing_images"] == {"train": [], "test": []}
    assert not info["shared_images"]
    assert next(iter(info["commonest_answers"]["train"])) == "2"


@pytest.fixture
def finder(tmp_path):
    for name in ("pics/Cat.JPG", "pics/COCO_val2014_000000000042.jpg", "a/1.png", "b/1.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return ImageFinder(tmp_path)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pics/Cat.JPG", "pics/Cat.JPG"),
        ("pics\\Cat.JPG", "pics/Cat.JPG"),
        ("cat.jpg", "pics/Cat.JPG"),
        ("Cat", "pics/Cat.JPG"),
        ("42", "pics/COCO_val2014_000000000042.jpg"),
        ("b/1", "b/1.png"),
    ],
)
def test_images_are_found_however_they_are_named(finder, tmp_path, name, expected):
    assert finder.find(name, "train") == tmp_path / expected


@pytest.mark.parametrize(
    "name", ["c/1.png", "cat.png", "dog42", "4", "x" * 5000], ids=lambda n: n[:9]
)
def test_a_name_never_resolves_to_another_image(finder, name):
    assert finder.find(name, "train") is None


def test_an_ambiguous_name_is_refused(finder):
    with pytest.raises(KrainoError, match="could be any of"):
        finder.find("1.png", "train")


def test_validation_is_held_out_by_image_and_group():
    rows = [
        Example(f"i{n // 2}", f"q{n}", ("a",), group=f"g{(n + 1) // 6 if n % 12 < 9 else n}")
        for n in range(600)
    ]
    split = Split("train", rows)
    train_rows, held_out = hold_out(split, 0.2, seed=0)
    assert len(train_rows) + len(held_out) == 600
    assert 100 <= len(held_out) <= 140
    for field in ("image", "group"):
        assert not {getattr(e, field) for e in train_rows} & {getattr(e, field) for e in held_out}
    assert hold_out(split, 0.2, seed=0)[1] == held_out != hold_out(split, 0.2, seed=1)[1]


def test_a_single_image_cannot_be_partitioned():
    with pytest.raises(KrainoError, match="validation_share=0"):
        hold_out(Split("train", [Example("i", "q"), Example("i", "r")]), 0.1, 0)


def test_the_summary_finds_missing_and_shared_images(tmp_path):
    (tmp_path / "a.png").touch()
    table = tmp_path / "d.csv"
    table.write_text("image,question,answer,split\na,q,Red,train\nb,q,red ,train\na.png,q,x,test\n")
    info = summarize(kraino.load_dataset(table))
    assert info["splits"]["train"] == {"questions": 2, "images": 2, "answers": 1}
    assert info["missing_images"] == {"train": ["b"], "test": []}
    assert info["shared_images"] == {"train and test": [str(tmp_path / "a.png")]}


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(name)


def test_an_image_is_never_taken_from_another_split_or_by_a_stray_number(tmp_path):
    coco = "train/COCO_train2014_000000000009.jpg"
    create_files(tmp_path, "train/1.png", "train/2.png", "test/1.png", coco, "IMG_0005.png")
    create_files(tmp_path, "Screenshot 2024-05-03.png", "scan_v4.png")
    finder = ImageFinder(tmp_path)
    assert [finder.find(name, "test") for name in ("2.png", "2", "3", "4")] == [None] * 4
    assert finder.find("1.png", "test") == tmp_path / "test/1.png"
    assert finder.find("5", "test") == tmp_path / "IMG_0005.png"
    assert finder.find("9", "test") == tmp_path / coco
    assert finder.find("2.png", "val") == tmp_path / "train/2.png"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("/data/upload/3/0a1b2c3d-shoe.png", "photos/shoe.png"),
        ("/data/local-files/?d=stock/photos/my%20hat.png", "photos/my hat.png"),
        (r"C:\Users\kim\photos\shoe.png", "photos/shoe.png"),
        ("https://example.com/photos/shoe.png?width=200", "photos/shoe.png"),
        ("/home/kim/cats/1.png", "1.png"),
        ("/home/kim/drawings/shoe.png", None),
    ],
)
def test_paths_from_another_machine(tmp_path, name, expected):
    create_files(tmp_path, "photos/shoe.png", "photos/my hat.png", "1.png")
    assert ImageFinder(tmp_path).find(name, "all") == (expected and tmp_path / expected)


def test_two_foreign_paths_never_become_one_image(tmp_path):
    create_files(tmp_path, "1.png")
    finder = ImageFinder(tmp_path)
    finder.find("/old/cats/1.png", "all")
    with pytest.raises(KrainoError, match="could be '/old/cats/1.png' or '/old/dogs/1.png'"):
        finder.find("/old/dogs/1.png", "all")


@pytest.fixture
def copies(tmp_path):
    """Return a split of 20 images, each under three names."""
    for n in range(60):
        (tmp_path / f"{n}.png").write_text(str(n % 20))
    return Split("train", [Example(f"{n}", "q", ("a",), tmp_path / f"{n}.png") for n in range(60)])


def test_copies_stay_on_one_side_of_every_partition(copies):
    parts = split_into_folds(copies, 4, seed=0)
    assert sorted(int(e.image) for _, held_out in parts for e in held_out) == list(range(60))
    for train_rows, held_out in (hold_out(copies, 0.25, 0), *parts):
        assert (len(train_rows), len(held_out)) == (45, 15)
        assert not {int(e.image) % 20 for e in train_rows} & {int(e.image) % 20 for e in held_out}
    with pytest.raises(KrainoError, match="21 folds need"):
        split_into_folds(copies, 21, 0)


def test_shared_content_and_groups_are_found(copies):
    train = copies.with_examples([*copies[:2], dataclasses.replace(copies[2], group="g")])
    test = Split("test", [copies[20], dataclasses.replace(copies[30], group="g"), copies[31]])
    assert list(select_disjoint_rows(test, train)) == [copies[31]]
    info = summarize(kraino.Dataset([train, test]))
    assert info["shared_images"] == {"train and test": [str(copies[20].path)]}
    assert info["shared_groups"] == {"train and test": ["g"]}


def test_distinct_images_keep_their_order():
    rows = Split("all", [Example(name, "q") for name in "babc"])
    assert rows.get_distinct_images() == ([rows[0], rows[1], rows[3]], [0, 1, 0, 2])


def test_notes_report_near_duplicates_and_open_answers():
    def get_notes(*answers):
        return get_answer_notes(Split("all", [Example("i", "q", (answer,)) for answer in answers]))

    [duplicates] = get_notes("2", "two", "2.0", "T-shirt", "t shirt", "cup", "a cup", "yes", "Yes.")
    assert "'2' and 'two' and '2.0'; 'T-shirt' and 't shirt'; 'cup' and 'a cup'. " in duplicates
    assert get_notes("1.5", "15", "-5", "5", "A+", "A-", "A", "C", "C++") == []
    [rare] = get_notes(*(f"a picture of {n} cats" for n in range(20)))
    assert "Hardly any answer occurs twice" in rare
    assert get_notes(*"ababababab") == []


def write_csv(directory, name, *splits):
    rows = "".join(f"{name}-{n},q,a,{split}\n" for n, split in enumerate(splits))
    header = "image,question,answer," + ("split" if any(splits) else "note")
    (directory / name).write_text(f"{header}\n{rows}")


def test_a_directorys_tables_are_read_or_reported(tmp_path, capsys):
    for name in ("train.csv", "validate.csv", "extra.csv", "._train.csv"):
        write_csv(tmp_path, name, "")
    data = kraino.load_dataset(tmp_path)
    assert list(data) == ["train", "val"]
    assert data["val"][:1].files == (tmp_path / "train.csv", tmp_path / "validate.csv")
    assert capsys.readouterr().err.endswith("train, val or test: extra.csv.\n")


def test_hidden_and_lock_files_are_ignored(tmp_path):
    for name in ("q.csv", "._q.csv", "~$q.xlsx"):
        write_csv(tmp_path, name, "")
    assert len(kraino.load_dataset(tmp_path)["all"]) == 1


def test_a_split_column_is_applied_or_its_conflict_is_reported(tmp_path):
    write_csv(tmp_path, "train.csv", "train", "test", "")
    assert {n: len(s) for n, s in kraino.load_dataset(tmp_path).items()} == {"train": 2, "test": 1}
    write_csv(tmp_path, "test.csv", "test", "train")
    with pytest.raises(KrainoError, match="test.csv, row 3: the split column says 'train'"):
        kraino.load_dataset(tmp_path)


def test_each_question_is_paired_with_each_image_of_a_directory(tmp_path):
    create_files(tmp_path, "b.png", "inner/a.JPG", ".hidden.png", "notes.txt")
    rows = questions_about(tmp_path, ["what?", "where?"])
    assert [(e.image, e.question) for e in rows] == [
        (image, question) for image in ("b.png", "inner/a.JPG") for question in ("what?", "where?")
    ]
    assert rows[3].path == tmp_path / "inner/a.JPG"
