"""Scoring other tools' result files, against truths in published layouts."""

import json

import pytest

import kraino
from kraino import KrainoError
from kraino.app.commands.answering import _is_image_source
from kraino.data.choices import resolve_choice_labels
from kraino.data.predictions import write_predictions


def write_json(path, records):
    path.write_text(json.dumps(records))
    return path


def write_truth(tmp_path, answers, **columns):
    records = [
        {"id": f"q{n}", "image": f"{n}.png", "question": f"what is {n}?", "answer": answer}
        | {name: values[n] for name, values in columns.items()}
        for n, answer in enumerate(answers)
    ]
    return write_json(tmp_path / "truth.json", records)


@pytest.mark.parametrize("column", ["response", "model_output", "llava_13b"])
def test_a_copy_of_the_truth_is_never_scored(tmp_path, column):
    truth = write_truth(tmp_path, ["red", "blue"])
    rows = f"id,answer,{column}\nq0,red,red\nq1,blue,red\n"
    (results := tmp_path / "results.csv").write_text(rows)
    with pytest.raises(KrainoError, match=f"{column}.* --prediction-column"):
        kraino.score(truth, results)
    assert kraino.score(truth, results, prediction_column=column)["accuracy"] == 50


@pytest.mark.parametrize("header", ["answer,prediction", "prediction_time,pred", "model,answer"])
def test_the_only_plausible_column_is_scored(tmp_path, header):
    (results := tmp_path / "results.csv").write_text(f"id,{header}\nq0,red,red\nq1,blue,red\n")
    assert kraino.score(write_truth(tmp_path, ["red", "blue"]), results)["accuracy"] == 50


@pytest.mark.parametrize("row", ["a|what?|red", "a\twhat\tred", "a.jpg,what is it?,red"])
def test_table_rows_in_a_text_file_are_not_answers(tmp_path, row):
    (rows := tmp_path / "rows.txt").write_text(f"{row}\n")
    with pytest.raises(KrainoError, match="--column image=1"):
        kraino.score(rows, ["red"])
    columns = {"image": "1", "question": "2", "answer": "3"}
    assert kraino.score(rows, ["red"], columns=columns)["accuracy"] == 100
    with pytest.raises(KrainoError, match="--prediction-column"):
        kraino.score(write_truth(tmp_path, ["red"]), rows)


@pytest.mark.parametrize(
    ("answers", "choices", "expected"),
    [
        ("0 2 1", "x y z", "x z y"),
        ("1 3 2", "x y z", "x z y"),
        ("0 1 2", "1 2 3", "1 2 3"),
        ("1 2 2", "2 1 0", "1 2 2"),
        ("two 2 one", "one two three", "two 2 one"),
    ],
)
def test_numbers_are_indices_where_that_fits_best(answers, choices, expected):
    assert resolve_choice_labels(answers.split(), [choices.split()] * 3) == expected.split()


def test_the_index_base_is_shared_by_all_splits(tmp_path):
    truth = write_truth(tmp_path, [2, 1], choices=[["x", "y"]] * 2, split=["train", "test"])
    assert kraino.score(truth, ["x"])["accuracy"] == 100


def test_any_alternative_is_correct(tmp_path, capsys):
    truth = write_truth(tmp_path, ["red#crimson", "C#"])
    assert kraino.score(truth, ["crimson", "c#"])["accuracy"] == 50
    assert "1 of the answers contain '#'" in capsys.readouterr().err
    assert kraino.score(truth, ["crimson", "C"], alternative_separator="#")["accuracy"] == 100


def test_comma_lists_log_a_message_and_count_as_several_words(tmp_path, capsys):
    truth = write_truth(tmp_path, ["ball, cup", "1,500", "pen"])
    assert kraino.score(truth, ["", "", ""])["single_word"]["questions"] == 2
    assert capsys.readouterr().err.endswith("add --item-separator ,\n")


def test_scores_by_a_tables_answer_type(tmp_path):
    truth = write_truth(tmp_path, "abc", answer_type=["CLOSED", "OPEN", "open "])
    subsets = kraino.score(truth, ["a", "b", "x"])["by_answer_type"]
    assert {name: s["accuracy"] for name, s in subsets.items()} == {"CLOSED": 100, "OPEN": 50}


def test_predictions_may_cover_questions_without_an_image(tmp_path):
    truth = write_truth(tmp_path, "abc", image=["0.png", None, "2.png"])
    by_id = write_json(tmp_path / "p.json", {"q2": "c", "q1": "x", "q0": "a"})
    for predictions in (by_id, ["a", "x", "c"], ["a", "c"]):
        scores = kraino.score(truth, predictions)
        assert (scores["questions"], scores["accuracy"]) == (2, 100)


def test_json_predictions_for_a_directory_name_their_images(tmp_path):
    (tmp_path / "a.png").touch()
    assert _is_image_source(tmp_path, ["is 2+2=4?"])
    write_predictions(tmp_path / "p.json", kraino.questions_about(tmp_path, ["q"]), ["x"], [1.0])
    assert json.loads((tmp_path / "p.json").read_text())[0]["image"] == "a.png"
    assert _is_image_source(tmp_path, ["is 2+2=4?"])
    assert not _is_image_source(tmp_path, ["which size=size"])
