"""What a report says about its own ordering and data, and what it leaves out."""

import base64
import dataclasses
import io
import re

import numpy as np
import openpyxl
import pytest
from PIL import Image

import kraino
from kraino import Dataset, Example, KrainoError, Split
from kraino.analysis.diagnosis import Diagnosis
from kraino.analysis.gallery import build_gallery, strip_directories
from kraino.analysis.subsets import partition_rows


@pytest.fixture
def render_report(stored, tmp_path):
    def render(data, models=("question-only",), **options):
        runs = [stored(model) for model in models]
        return kraino.report(runs, tmp_path / "r.html", data=data, **options).read_text("utf-8")

    return render


def test_the_order_of_the_runs_does_not_change_the_worst_subsets(render_report, shapes):
    models = ["question-only", "refined"]
    pages = [render_report(shapes, order) for order in (models, models[::-1])]
    first, second = (re.findall(r'data-subset="\d+">([^<]*)', page) for page in pages)
    assert first == second != []
    for page in pages:
        assert "worst first for the best run, <b>refined</b>" in page
        assert "<option selected>refined</option>" in page


def test_a_baseline_fitted_on_the_scored_rows_is_labelled(render_report, shapes):
    assert "fitted on" not in render_report(shapes)
    for page in (render_report(shapes["test"]), render_report(shapes, split="train")):
        assert "“commonest”, which was fitted on the scored rows" in page
        assert page.count("fitted on these rows") == page.count("data-subset=") > 0


def test_an_unlabelled_training_row_does_not_discard_the_train_split(render_report, shapes):
    unlabelled = dataclasses.replace(shapes["train"][0], answers=())
    train = shapes["train"].with_examples([unlabelled, *shapes["train"]])
    assert "Baseline: lookup" in render_report(Dataset([train, shapes["test"]]))


@pytest.mark.parametrize("value", [50, 1, -0.1, float("nan")])
def test_min_confidence_outside_its_range_is_refused(cli, stored, shapes, tmp_path, value):
    run, out, message = stored("refined"), tmp_path / "r.html", "at least 0 and below 1"
    with pytest.raises(KrainoError, match=message):
        kraino.report(run, out, data=shapes, min_confidence=value)
    for command, *options in (("report", "--out", out), ("serve", "--port", 0)):
        result = cli(command, run.folder, *options, "--min-confidence", value)
        assert result.returncode == 2
        assert message in result.stderr
    assert not out.exists()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("/home/ann/a.jpg", "a.jpg"),
        (r"C:\Users\ann\a.jpg", "a.jpg"),
        (r"\\server\ann\photos\a.jpg", "a.jpg"),
        ("~/private/a.jpg", "a.jpg"),
        ("../../ann/a.jpg", "a.jpg"),
        ("file:///home/ann/a.jpg", "a.jpg"),
        ("https://ann:secret@example.test/a.jpg?token=x/y", "a.jpg"),
        ("cats/a #1.jpg", "cats/a #1.jpg"),
        ("hf://owner/model", "hf://owner/model"),
    ],
)
def test_private_directories_are_stripped(name, expected):
    assert strip_directories(name) == expected


def test_missing_images_are_named_without_their_directories(render_report, shapes, shapes_folder):
    examples = [dataclasses.replace(e, image=str(e.path)) for e in shapes["test"]]
    examples[0] = dataclasses.replace(examples[0], image=f"{shapes_folder}/gone.png", path=None)
    rows = shapes["test"].with_examples(examples)
    complete, filtered = render_report(rows), render_report(rows, skip_bad_images=True)
    assert re.search("1 of the images were not found.*: gone.png", complete)
    assert re.search(f"exclude 1 of the {len(rows)} questions.*: gone.png", filtered)
    assert shapes_folder.name not in complete + filtered


def test_skip_bad_images_applies_to_the_val_split(render_report, shapes):
    val = Split("val", [Example("gone.png", "what is it", ("red",)), *shapes["test"][:21]])
    data = Dataset([val, shapes["test"][21:]])
    with pytest.raises(KrainoError, match="gone.png"):
        render_report(data, ["refined"])
    assert "kraino report" in render_report(data, ["refined"], skip_bad_images=True)


def test_a_small_gallery_has_large_images(tmp_path):
    Image.new("RGB", (1600, 1200)).save(path := tmp_path / "a.jpg")
    rows = Split("test", [Example("a.jpg", "what is it", ("cup",), path)])
    diagnosis = Diagnosis(["pen"], np.ones(1), np.zeros(1), {})
    [data_url] = build_gallery(rows, [diagnosis], partition_rows(rows))["images"]
    assert Image.open(io.BytesIO(base64.b64decode(data_url.split(",")[1]))).size == (800, 600)


def test_sheet_selects_the_worksheet(cli, stored, shapes, tmp_path):
    workbook = openpyxl.Workbook()
    for name, row_count in (("old", 3), ("new", 5)):
        worksheet = workbook.create_sheet(name)
        worksheet.append(["image", "question", "answer"])
        for example in shapes["test"][:row_count]:
            worksheet.append([str(example.path), example.question, example.answer])
    workbook.save(data := tmp_path / "d.xlsx")
    run, out = stored("question-only").folder, tmp_path / "r.html"
    cli("report", run, "--data", data, "--sheet", "new", "--out", out)
    assert "These are the 5 questions" in out.read_text("utf-8")
