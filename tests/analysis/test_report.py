import dataclasses
import json
import re
import shutil
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import kraino
from kraino import Example, KrainoError, Split
from kraino.analysis import findings, thresholds
from kraino.analysis.diagnosis import Diagnosis, diagnose_run, shuffle_images
from kraino.analysis.gallery import build_gallery
from kraino.analysis.intervals import estimate_difference, estimate_mean
from kraino.analysis.subsets import partition_rows
from kraino.selection.thresholds import Validation


def read_visible_text(report):
    """Return the text that is visible without JavaScript."""
    body = report.read_text("utf-8").split("<body>")[1].split('<div id="data"')[0]
    return " ".join(re.sub(r"</?(b|small|span|code)\b[^>]*>", "", body).split())


def test_the_report_distinguishes_an_image_model_from_a_blind_one(
    cli, stored, shapes_folder, tmp_path
):
    runs = [stored(model).folder for model in ("refined", "question-only")]
    cli("report", *runs, "--data", shapes_folder / "shapes.csv", "--out", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.index("It uses the image.") < page.index("It is blind by design.")
    assert all(part in page for part in ("Baseline: lookup", "confusions", "<polyline"))
    assert set(re.findall(r'(?:src|href)="([^"]*)', page)) == {"#answers"}
    assert re.search(
        r"refined is [\d.]+ points better than question-only. That is beyond noise",
        read_visible_text(tmp_path / "r.html"),
    )


def test_two_images_give_no_verdict_on_the_image(stored, shapes, tmp_path):
    out = kraino.report(stored("refined"), tmp_path / "r.html", data=shapes["test"][:6])
    assert "too few images to tell" in read_visible_text(out)


def test_user_text_is_escaped(stored, shapes, tmp_path):
    markup = "<script>alert(1)</script>"
    rows = shapes["test"].with_examples(
        dataclasses.replace(e, image=f'">{markup}', question=markup, answers=(markup,))
        for e in shapes["test"]
    )
    page = kraino.report(stored("refined"), tmp_path / "r.html", data=rows).read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert page.count("<script") == 1
    assert markup not in page


def test_a_report_replaces_only_a_report(cli, stored, tmp_path):
    command = ["report", stored("refined").folder, "--out", tmp_path / "r.html"]
    assert [cli(*command).returncode for _ in range(2)] == [0, 0]
    (tmp_path / "r.html").write_text("my page")
    assert "--overwrite" in cli(*command).stderr


def test_a_report_never_replaces_its_inputs(stored, shapes_folder, tmp_path):
    data = shutil.copytree(shapes_folder, tmp_path / "data") / "shapes.csv"
    run = shutil.copytree(stored("question-only").folder, tmp_path / "run")
    for out in (data, run / "manifest.json", kraino.load_dataset(data)["train"][0].path):
        with pytest.raises(KrainoError, match="which this command reads"):
            kraino.report(run, out, data=data, overwrite=True)


def test_runs_get_distinct_names_and_seeds_share_a_row(stored, shapes, tmp_path):
    runs = []
    for name, seed, model in (("a", 0, "refined"), ("b", 1, "refined"), ("c", 2, "original")):
        runs.append(run_directory := shutil.copytree(stored(model).folder, tmp_path / name / "run"))
        manifest = json.loads((run_directory / "manifest.json").read_text())
        manifest["recipe"]["seed"] = seed
        (run_directory / "manifest.json").write_text(json.dumps(manifest))
    text = read_visible_text(kraino.report(runs, tmp_path / "r.html", data=shapes))
    assert "Mean of a/run, b/run, which score" in text
    assert re.search(r"a/run \(2 seeds\) is [\d.]+ points better than c/run|c/run is", text)
    assert str(tmp_path) not in text


def test_a_difference_within_seed_variance_is_not_significant():
    def make_seed_scores(*scores):
        return np.array([np.arange(10_000) < 100 * score for score in scores], float)

    images = np.arange(10_000)
    low_variance = estimate_difference(
        make_seed_scores(52, 52.1, 51.9), make_seed_scores(50, 50.1, 49.9), images
    )
    # The same means, but a t-test on these seeds gives 2 ± 6.8.
    high_variance = estimate_difference(
        make_seed_scores(52, 55, 49), make_seed_scores(50, 53, 47), images
    )
    assert low_variance.value == pytest.approx(high_variance.value) == 2
    assert low_variance.low > 1.5
    assert (high_variance.low, high_variance.high) == pytest.approx((-4.8, 8.8), abs=0.05)


def test_two_images_give_no_significant_difference():
    assert estimate_difference(np.ones((1, 50)), np.zeros((1, 50)), np.arange(50) % 2).low < 0


def test_a_threshold_is_chosen_on_validation_and_measured_on_the_data(shapes):
    confidences = np.linspace(0.0004, 0.9994, 1000)
    example_scores = 1.0 * (confidences > 0.53)
    run = mock.Mock(
        validation=Validation(confidences, example_scores, np.full(1000, ""), np.arange(1000))
    )
    diagnosis = Diagnosis([], np.array([0.2, 0.52, 0.54, 0.9]), np.array([1.0, 1, 0, 1]), {})
    advice = thresholds.recommend_thresholds(run, shapes["test"][:4], diagnosis, None)
    assert advice.source == "run"
    assert advice.effects[""][99] == (0.53, 2, 50, 50, 470)
    assert advice.effects[""][40] == (0, 4, 100, 75, 1000)


def test_threshold_selection_and_evaluation_rows_are_disjoint(stored, shapes):
    run, (val, test) = stored("refined"), (shapes["test"][:21], shapes["test"][21:])
    diagnosis = diagnose_run(run, test)
    on_val, on_half = (
        thresholds.recommend_thresholds(run, test, diagnosis, rows) for rows in (val, None)
    )
    assert (on_val.source, on_half.source) == ("val", "half")
    assert (on_val.selection_count, on_val.evaluation_count) == (21, len(test))
    assert on_half.selection_count + on_half.evaluation_count == len(test)


def test_a_sheet_without_splits_is_scored_by_column(stored, shapes, tmp_path):
    cells = zip(shapes["test"][:30:3], 7 * ["pink"] + 3 * ["teal"], 5 * ["s", "m"], strict=True)
    lines = "".join(f"{example.path},{colour},{size}\n" for example, colour, size in cells)
    (sheet := tmp_path / "stock.csv").write_text(f"image,colour,size\n{lines}")
    questions = {"what colour is it?": "colour", "what size is it?": "size"}
    out = kraino.report(stored("refined"), tmp_path / "r.html", data=sheet, questions=questions)
    text = read_visible_text(out)
    assert re.search("colour</a> 10 cells.*?70.0 “pink”.*size</a> 10 cells.*?50.0 “s”", text)
    assert re.search("Baseline: commonest.*?60.0", text)
    assert "WUPS" not in text


def test_scores_on_training_rows_come_with_those_held_out(stored, shapes, tmp_path, monkeypatch):
    run, question = stored("refined"), shapes["train"][0].question
    recorded = run.scores["validation"] | {"by_question": {question: {"accuracy": 12.3}}}
    monkeypatch.setitem(run.scores, "validation", recorded)
    text = read_visible_text(kraino.report(run, tmp_path / "r.html", data=shapes, split="train"))
    assert text.index("its scores are inflated") < text.index("12.3 on the rows that training held")


def test_large_data_skips_the_quadratic_baseline(stored, shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(findings, "MAX_QUESTION_PAIRS", 10)
    monkeypatch.setattr("sklearn.neighbors.NearestNeighbors", None)
    text = read_visible_text(
        kraino.report(stored("question-only"), tmp_path / "r.html", data=shapes)
    )
    assert re.findall(r"Baseline: ([\w-]+)", text) == ["constant", "per-type", "lookup"]


def test_the_gallery_stays_small_and_every_view_has_cases(tmp_path):
    rng = np.random.default_rng(0)
    Image.fromarray(rng.integers(0, 256, (240, 240, 3), np.uint8)).save(noise := tmp_path / "n.bmp")
    for row in range(600):
        (tmp_path / f"{row}.bmp").hardlink_to(noise)
    examples = (
        Example("x", "<" * 900, ("a",), tmp_path / f"{row}.bmp", question_type=str(row % 30))
        for row in range(600)
    )
    rows = Split("test", list(examples))
    diagnosis = Diagnosis(["b"] * 600, rng.random(600), 1.0 * (np.arange(600) < 90), {})
    data = build_gallery(rows, [diagnosis], partition_rows(rows))
    assert 6e6 < len(json.dumps(data)) < 8e6
    assert all(view["cases"] for views in data["views"][0] for view in views)


def test_intervals_count_images_not_questions():
    example_scores = np.repeat([0.0, 1.0] * 10, 25)
    by_image, by_question = (
        estimate_mean(example_scores, np.arange(500) // size) for size in (25, 1)
    )
    assert by_image.value == by_question.value == 50
    assert by_image.high - by_image.low > 3 * (by_question.high - by_question.low)


def test_shuffling_gives_every_question_another_image(shapes):
    pairs = zip(shapes["test"], shuffle_images(shapes["test"]), strict=True)
    assert all(a.path != b.path and a.question == b.question for a, b in pairs)


def test_a_model_abstains_below_the_minimum_confidence(cli, stored, shapes, shapes_folder):
    median = np.median([reply.confidence for reply in stored("refined").predict(shapes)])
    command = ["evaluate", stored("refined").folder, shapes_folder / "shapes.csv", "--json"]
    scores = json.loads(cli(*command, "--min-confidence", median).stdout)
    assert scores["coverage"] == pytest.approx(50, abs=3)
    assert scores["accuracy"] <= scores["coverage"] < scores["answered"]["accuracy"]


def test_training_writes_tensorboard_logs(shapes, train_small, tmp_path):
    from tensorflow.compat.v1.train import summary_iterator

    run = train_small(shapes, question_encoder="bow", tensorboard=tmp_path)
    events = (event for file in tmp_path.glob("first/*") for event in summary_iterator(str(file)))
    losses = {e.step: v.simple_value for e in events for v in e.summary.value if v.tag == "loss"}
    assert losses == pytest.approx({entry["epoch"]: entry["loss"] for entry in run.history})
