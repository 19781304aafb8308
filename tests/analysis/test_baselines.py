import dataclasses

import numpy as np
import pytest

import kraino
from kraino import Dataset, Example, Split
from kraino.analysis import neighbours

METRICS = ("accuracy", "wups_0.9", "wups_0.0")


def make_split(name, *pairs):
    return Split(name, [Example("absent", question, (answer,)) for question, answer in pairs])


def test_each_baseline_answers_by_its_own_rule(capsys):
    train = make_split(
        "train",
        *[("what is on the bed", "pillow")] * 3,
        *[("how many chairs", "2")] * 2,
        ("how many tall lamps", "1"),
    )
    test = make_split(
        "test",
        ("What is on a bed?", "pillow"),
        ("how many doors", "2"),
        ("how many tall lamps", "1"),
        ("how many tall lamps stand here", "1"),
    )
    scores = kraino.baselines(Dataset([train, test]))
    accuracies = {name: result["accuracy"] for name, result in scores.items()}
    assert accuracies == {"constant": 25, "per-type": 50, "lookup": 50, "nearest-question": 100}
    assert "'nearest' is left out" in capsys.readouterr().err


def test_nearest_picks_among_close_questions_by_the_image(shapes):
    rows = [
        dataclasses.replace(e, question="what", answers=(e.image,)) for e in shapes["train"][:12:3]
    ]
    scores = kraino.baselines(Dataset([Split("train", rows), Split("test", rows)]), backbone="tiny")
    assert (scores["nearest-question"]["accuracy"], scores["nearest"]["accuracy"]) == (25, 100)


def test_daquar_baselines_match_table_8(shared):
    scores = kraino.baselines(shared / "data/daquar-triples")
    for name, table_8, tolerance in (
        ("constant", [4.97, 7.13, 26.89], 0.005),
        ("per-type", [11.35, 19.55, 61.66], 0.15),
        ("lookup", [15.44, 18.45, 36.87], 0.15),
    ):
        assert [scores[name][key] for key in METRICS] == pytest.approx(table_8, abs=tolerance), name


def test_a_sheet_without_splits_is_cross_validated_column_by_column(tmp_path):
    rows = "".join(
        f"{n},{'red' if n < 7 else n},{'Casual' if n else 'Formal'}\n" for n in range(10)
    )
    (tmp_path / "d.csv").write_text(f"image,colour,usage\n{rows}")
    for scores in kraino.baselines(tmp_path / "d.csv", targets=["colour", "usage"]).values():
        accuracies = {name: column["accuracy"] for name, column in scores["by_question"].items()}
        assert accuracies == {"colour": 70, "usage": 90}


@pytest.mark.parametrize("with_vectors", [False, True])
def test_large_data_finds_the_same_nearest_question(monkeypatch, tmp_path, with_vectors):
    def make_split(questions):
        return kraino.Split("train", [kraino.Example("image", q, ("yes",)) for q in questions])

    train = make_split(f"what is near the thing{n} in room{n % 7}" for n in range(300))
    test = make_split(["what is near the thing280", "is thing13 in room6", "unheard of"])
    words = ["what", "is", "near", "the", "in", *(f"thing{n}" for n in range(300))]
    rows = np.random.default_rng(0).normal(size=(len(words), 64))
    lines = (f"{word} {' '.join(map(str, row))}\n" for word, row in zip(words, rows, strict=True))
    (tmp_path / "vectors.txt").write_text("".join(lines))
    monkeypatch.setattr(neighbours, "MAX_EXHAUSTIVE", 100)
    monkeypatch.setattr(neighbours, "MAX_CANDIDATES", 20)
    indices = neighbours.find_nearest_questions(
        train, test, tmp_path / "vectors.txt" if with_vectors else None
    )
    assert indices.shape == (3, 4)
    assert indices[:2, 0].tolist() == [280, 13]
