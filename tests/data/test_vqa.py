"""A miniature VQA in the official layout, from reading to the server's results file."""

import json
import shutil
import zipfile

import numpy as np
import pytest

import kraino
from kraino import KrainoError

PARTS = {"train": "train2014", "val": "val2014", "test": "test2015"}


def write_vqa(directory, shapes, prefix="", zipped=False):
    sources = {"train": shapes["train"][:120], "val": shapes["train"][120:], "test": shapes["test"]}
    for split, part in PARTS.items():
        (directory / part).mkdir(parents=True)
        questions, annotations = [], []
        for number, example in enumerate(sources[split]):
            image_id = int(example.path.stem)
            shutil.copy(example.path, directory / part / f"COCO_{part}_{image_id:012}.jpg")
            ids = {"image_id": image_id, "question_id": 1000 * image_id + number}
            questions.append({**ids, "question": example.question})
            references = [(example.answer, "yes")] * 7 + [("blob", "maybe")] * 3
            annotations.append(
                {
                    **ids,
                    "question_type": example.question.split()[0].lower(),
                    "answer_type": "other",
                    "answers": [{"answer": a, "answer_confidence": c} for a, c in references],
                }
            )
        choices = [{**q, "multiple_choices": ["never seen", "red", "square"]} for q in questions]
        documents = {
            "Questions": {f"{prefix}OpenEnded_mscoco_{part}_questions": {"questions": questions}}
        }
        if not prefix:
            documents["Questions"][f"MultipleChoice_mscoco_{part}_questions"] = {
                "questions": choices
            }
        if split != "test":
            documents["Annotations"] = {
                f"{prefix}mscoco_{part}_annotations": {"annotations": annotations}
            }
        for kind, files in documents.items():
            for name, content in files.items():
                if zipped:
                    with zipfile.ZipFile(
                        directory / f"{prefix}{kind}_{split.title()}_mscoco.zip", "a"
                    ) as archive:
                        archive.writestr(f"{name}.json", json.dumps(content))
                else:
                    (directory / f"{name}.json").write_text(json.dumps(content))
    return directory


@pytest.mark.parametrize("prefix", ["", "v2_"])
@pytest.mark.parametrize("zipped", [False, True])
def test_both_versions_zipped_or_not(tmp_path, shapes, prefix, zipped):
    data = kraino.load_dataset(write_vqa(tmp_path, shapes, prefix, zipped))
    assert {name: len(split) for name, split in data.items()} == {
        "train": 120,
        "val": 60,
        "test": 45,
    }
    first = data["train"][0]
    assert first.answer == shapes["train"][0].answer
    assert (len(first.answers), len(first.confident_answers), first.choices) == (10, 7, ())
    assert first.path.name == "COCO_train2014_000000000000.jpg"
    assert data["test"][0].answers == ()


def test_a_question_file_loads_its_annotations(tmp_path, shapes):
    data = kraino.load_dataset(
        write_vqa(tmp_path, shapes) / "OpenEnded_mscoco_val2014_questions.json"
    )
    assert list(data) == ["val"]
    assert len(data["val"][0].answers) == 10


def test_the_error_names_a_malformed_file(tmp_path, shapes):
    (write_vqa(tmp_path, shapes) / "mscoco_val2014_annotations.json").write_text(
        '{"annotations": ['
    )
    with pytest.raises(KrainoError, match="mscoco_val2014_annotations.json is not in VQA's"):
        kraino.load_dataset(tmp_path)


def test_the_papers_main_command(tmp_path, shapes, cli):
    """Table 17's command as docs/results.md gives it, with a small backbone and vectors."""
    data = write_vqa(tmp_path / "vqa", shapes, zipped=True)
    rng = np.random.default_rng(0)
    words = ["what", "colour", "shape", "where", "corner", "which"]
    vectors = tmp_path / "glove.txt"
    vectors.write_text("".join(f"{w} {' '.join(map(str, rng.normal(size=8)))}\n" for w in words))
    run, results = tmp_path / "run", tmp_path / "results.json"
    trained = cli(
        *("train", data, "--model", "refined", "--backbone", "tiny", "--word-vectors", vectors),
        *("--set", "hidden_size=500", "--set", "top_answers=2000", "--set", "train_on_val=true"),
        *("--set", "validation_share=0", "--epochs", 2, "--out", run),
    )
    assert trained.returncode == 0
    assert "Training on 180 questions" in trained.stderr

    assert cli("predict", run, data, "--out", results).returncode == 0
    test = kraino.load_dataset(data)["test"]
    predictions = json.loads(results.read_text())
    assert [row["question_id"] for row in predictions] == [example.id for example in test]
    assert all(row.keys() == {"question_id", "answer"} for row in predictions)

    cli("predict", run, data, "--out", results, "--multiple-choice", "--overwrite")
    assert {row["answer"] for row in json.loads(results.read_text())} <= {"red", "square"}

    scores = json.loads(cli("evaluate", run, data, "--split", "val", "--json").stdout)
    assert scores["trained_on"] == 60
    assert set(scores["by_type"]) == {"what", "which", "where", "in"}
    assert scores["vqa_accuracy"] >= scores["accuracy"] > 0
    assert "Only `predict` works" in cli("evaluate", run, data).stderr


def test_the_fda_papers_command(tmp_path, shapes, cli):
    """Annotated boxes for train and val, and detected ones for test, as in docs/results.md."""
    data, boxes = write_vqa(tmp_path / "vqa", shapes), []
    for part in ("train2014", "val2014"):
        names = sorted(path.name for path in (data / part).iterdir())
        instances = {
            "images": [{"id": name, "file_name": name} for name in names],
            "categories": [{"id": 1, "name": "shape"}],
            "annotations": [
                {"image_id": n, "category_id": 1, "bbox": [9, 9, 99, 99]} for n in names
            ],
        }
        (tmp_path / f"instances_{part}.json").write_text(json.dumps(instances))
        boxes += ["--boxes", tmp_path / f"instances_{part}.json"]
    (tmp_path / "word2vec.txt").write_text("2 2\nshape 1 0\ncolour 0 1\n")
    run, results = tmp_path / "run", tmp_path / "results.json"
    trained = cli(
        *("train", data, "--model", "fda", "--backbone", "tiny", *boxes, "--out", run),
        *("--word-vectors", tmp_path / "word2vec.txt", "--set", "train_on_val=true"),
        *("--set", "validation_share=0", "--epochs", 1),
    )
    assert "Training on 180" in trained.stderr
    assert "Finding regions" not in trained.stderr
    assert cli("predict", run, data, "--out", results, "--multiple-choice").returncode == 0
    answers = [row["answer"] for row in json.loads(results.read_text())]
    assert len(answers) == 45
    assert set(answers) <= {"red", "square"}
