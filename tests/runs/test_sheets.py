"""A sheet of photos from start to finish: train, ask, fill, audit, update and export."""

import csv
import json

import numpy as np
import pytest
import tensorflow as tf

import kraino
from kraino import KrainoError
from kraino.models.probe.regression import compute_principal_axes, fit_regression

TRAIN = ["--target", "baseColour", "--target", "place", "--backbone", "tiny"]


def write_sheet(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("shot", "sku", "baseColour", "place"), *rows])
    return path


def read_sheet(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def make_sheet_rows(split):
    pairs = zip(split[::3], split[2::3], strict=True)
    return [[str(a.path), f"{n:03}", a.answer, b.answer] for n, (a, b) in enumerate(pairs)]


@pytest.fixture(scope="module")
def run(shapes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sheet")
    sheet = write_sheet(directory / "stock.csv", make_sheet_rows(shapes["train"]))
    data = kraino.load_dataset(sheet, columns={"image": "shot"}, targets=["baseColour", "place"])
    kraino.train(data, backbone="tiny", out=directory / "run")
    return kraino.load(directory / "run")


def test_a_sheet_trains_a_probe_and_is_scored_by_column(run, shapes, tmp_path, cli):
    assert (run.name, run.recipe.parts) == ("blend", "probe,ridge")
    scores = run.evaluate(write_sheet(tmp_path / "new.csv", make_sheet_rows(shapes["test"])))[
        "by_question"
    ]
    assert scores["baseColour"]["accuracy"] == 100
    assert scores["place"]["accuracy"] > 80 > 50 > scores["place"]["baseline"]
    assert scores["place"]["baseline_answer"].split()[1] in ("left", "right")
    printed = cli("evaluate", run.folder, run.folder.parent / "stock.csv").stdout
    assert printed.startswith("The run was trained on 120 of these questions")


def test_a_column_gives_only_its_values_and_no_other_question_is_answered(run, shapes):
    colour = shapes["test"][0]
    replies = run.ask(colour.path, ["baseColour", "What color is it?"], top=99)
    assert [reply.answer for reply in replies] == [colour.answer] * 2
    assert {c.answer for c in replies[0].top} == {"red", "green", "blue", "yellow", "purple"}
    with pytest.raises(KrainoError, match="Ask one of 'what is the base colour"):
        run.ask(colour.path, "what season is it for?")
    new = run.ask(colour.path, "colour", choices=["teal", colour.answer]).top
    assert (new[0].answer, 0 < new[1].confidence < 0.5) == (colour.answer, True)
    assert run.heatmap(colour.path, "colour").size == (128, 128)


def test_fill_fills_only_blank_cells_and_marks_by_the_threshold(run, shapes, tmp_path, cli):
    expected_rows = make_sheet_rows(shapes["test"])[:3]
    rows = [[*expected_rows[0][:2], "typed", ""], [*expected_rows[1][:2], "", ""], expected_rows[2]]
    sheet, out = write_sheet(tmp_path / "new.csv", rows), tmp_path / "filled.csv"
    assert "Filled 3 cells" in cli("fill", run.folder, sheet, "--out", out).stdout
    filled = [
        [row[name] for name in ("shot", "sku", "baseColour", "place")] for row in read_sheet(out)
    ]
    assert filled == [
        [*expected_rows[0][:2], "typed", expected_rows[0][3]],
        expected_rows[1],
        expected_rows[2],
    ]
    assert "--overwrite" in cli("fill", run.folder, sheet, "--out", out).stderr
    assert "reads" in cli("fill", run.folder, sheet, "--out", sheet, "--overwrite").stderr
    for threshold, marked in ((0.01, 0), (0.999999999, 3)):
        result = run.with_settings(min_confidence=threshold).fill(sheet, out, overwrite=True)
        assert result["marked"] == marked


def test_audit_puts_swapped_labels_first(shapes, tmp_path, cli):
    rows = make_sheet_rows(shapes["train"])
    for row in (4, 30):
        rows[row][2] = "green" if rows[row][2] != "green" else "red"
    sheet, out = write_sheet(tmp_path / "stock.csv", rows), tmp_path / "check.csv"
    result = cli("audit", sheet, *TRAIN, "--column", "image=shot", "--out", out, "--json")
    assert json.loads(result.stdout)["questions"] == 120
    first = sorted(read_sheet(out)[:2], key=lambda suspect: int(suspect["row"]))
    assert [(s["row"], s["column"], s["given"], s["suggested"]) for s in first] == [
        (str(row + 2), "baseColour", rows[row][2], shapes["train"][3 * row].answer)
        for row in (4, 30)
    ]


def test_an_update_takes_the_old_runs_columns_and_learns_new_values(run, shapes, tmp_path, cli):
    rows = make_sheet_rows(shapes["train"]) + make_sheet_rows(shapes["test"])
    sheet = write_sheet(
        tmp_path / "stock.csv", [[*r[:2], r[2].replace("red", "ruby"), r[3]] for r in rows]
    )
    command = ["train", sheet, "--from", run.folder, "--out", tmp_path / "new"]
    compared = json.loads(cli(*command, "--set", "validation_share=0.4", "--json").stdout)[
        "comparison"
    ]
    assert 0 < compared["questions"] <= 30
    assert compared["new"] >= compared["old"] > 50
    red = next(example for example in shapes["train"] if example.answer == "red")
    assert kraino.load(tmp_path / "new").ask(red.path, "colour").answer == "ruby"
    assert "reads" in cli(*command[:-1], run.folder, "--overwrite").stderr


def test_the_export_of_a_sheets_run_keeps_to_its_columns(run, shapes, tmp_path):
    ask = tf.saved_model.load(str(run.export(tmp_path / "export"))).signatures["serving_default"]
    colour, _, place = shapes["test"][:3]
    questions = tf.constant(["baseColour", "What is the place?", "what season is it for?"])
    outputs = ask(image=tf.constant([colour.path.read_bytes()]), question=questions)
    assert [a.decode() for a in outputs["answer"].numpy()] == [colour.answer, place.answer, ""]
    assert outputs["error"][2].numpy().startswith(b"Ask one of")


def test_the_regression_equals_scikit_learns_where_texts_say_nothing():
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(90, 200)).astype("f4") / 14, np.arange(90) % 3
    axes, targets = compute_principal_axes(features), np.eye(3, dtype="f4")[labels]
    actual = fit_regression(features @ axes, 0 * targets, targets, penalty=0.5)
    expected = LogisticRegression(alpha=0.5, tol=1e-8).fit(features, labels)
    assert axes @ actual.weights == pytest.approx(expected.coef_.T, abs=0.02)


def test_texts_name_an_answer_that_has_a_single_misleading_example():
    cosines = np.eye(3, dtype="f4")[[0] * 10 + [1] * 10 + [2]] / 5
    features = np.random.default_rng(0).normal(size=(22, 30)).astype("f4") / 5
    fitted = fit_regression(features[:21], cosines, 5 * cosines, penalty=0.3)
    assert fitted.logits(-features[20:21], cosines[20:]).argmax() == 2
