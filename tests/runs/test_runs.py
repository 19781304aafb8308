import dataclasses
import json
import shutil
import zipfile

import numpy as np
import pytest
from conftest import RELEASED_MODELS
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import kraino
from kraino import KrainoError

QUESTION = "What colour is the shape?"


@pytest.fixture
def run_copy(shapes_run, tmp_path):
    return shutil.copytree(shapes_run.folder, tmp_path / "copy")


def test_ask_agrees_with_predict_whatever_the_batch(shapes_run, shapes):
    batched = shapes_run.predict(shapes["test"])
    for example, expected in zip(shapes["test"][:9], batched, strict=False):
        unbatched = shapes_run.ask(example.path, example.question.upper().rstrip("?"))
        assert unbatched.answer == expected.answer
        assert unbatched.confidence == pytest.approx(expected.confidence, abs=1e-4)


def test_an_image_may_be_a_path_bytes_a_pillow_image_or_an_array(shapes_run, shapes):
    path = shapes["test"][0].path
    with Image.open(path) as image:
        forms = [str(path), path.read_bytes(), image, np.asarray(image)]
        assert {shapes_run.ask(form, QUESTION) for form in forms} == {
            shapes_run.ask(path, QUESTION)
        }


def test_the_top_answers_and_unknown_words(shapes_run, shapes):
    reply = shapes_run.ask(shapes["test"][0].path, "what colour is the zebra", top=99)
    confidences = [candidate.confidence for candidate in reply.top]
    assert confidences == sorted(confidences, reverse=True)
    assert sum(confidences) == pytest.approx(1, abs=1e-5)
    assert reply.unknown_words == ("zebra",)


def test_evaluate_warns_when_it_scores_rows_that_the_run_has_seen(shapes_run, shapes, capsys):
    assert shapes_run.evaluate(shapes)["trained_on"] == 0
    assert "optimistic" not in capsys.readouterr().err
    renamed = shapes["train"].with_examples(
        dataclasses.replace(e, image="x") for e in shapes["train"]
    )
    scores = shapes_run.evaluate(renamed)
    assert (scores["trained_on"], scores["validated_on"]) == (162, 18)
    assert "was trained on 162 of these 180" in capsys.readouterr().err


def test_a_table_is_read_as_the_training_table_was(shapes, train_small, tmp_path):
    rows = "".join(f"{e.path};{e.question};{e.answer}+ÜBER\n" for e in shapes["train"])
    (tmp_path / "d.csv").write_text(f"shot;question;answer\n{rows}", encoding="utf-8")
    data = kraino.load_dataset(tmp_path / "d.csv", columns={"image": "shot"}, item_separator="+")
    train_small(data, out=tmp_path / "run", question_encoder="bow")
    run = kraino.load(tmp_path / "run")
    assert "ÜBER" in run.answerer.answers.labels
    assert run.evaluate(tmp_path / "d.csv")["by_answer_words"].keys() == {"2"}


def test_a_run_in_memory_can_be_saved_but_not_over_another(shapes_run, run_copy, shapes, tmp_path):
    run = kraino.load(run_copy)
    with pytest.raises(KrainoError, match="not empty"):
        run.save(run_copy)
    run.save(tmp_path / "new")
    assert kraino.load(tmp_path / "new").predict(shapes) == shapes_run.predict(shapes)


def test_a_run_of_a_newer_format_is_rejected(run_copy):
    manifest = run_copy / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(KrainoError, match="Upgrade kraino"):
        kraino.load(run_copy)


def test_a_run_rejects_other_weights_of_its_backbone(stored, tmp_path):
    manifest = shutil.copytree(stored("refined").folder, tmp_path / "run") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"image_identity": "x"}))
    with pytest.raises(KrainoError, match="other weights"):
        kraino.load(tmp_path / "run")


@pytest.mark.parametrize("released", [False, True])
def test_a_missing_file_or_another_runs_is_named(run_copy, stored, tmp_path, released):
    directory = (
        shutil.copytree(stored("refined").folder, tmp_path / "old") if released else run_copy
    )
    answers = json.loads((directory / "answers.json").read_bytes())
    answers["labels"] = answers["labels"][1:] if released else answers["labels"][::-1]
    (directory / "answers.json").write_text(json.dumps(answers))
    with pytest.raises(KrainoError, match="answers.json is not the file that was saved"):
        kraino.load(directory)
    (directory / "model.keras").unlink()
    with pytest.raises(KrainoError, match="model.keras is missing"):
        kraino.load(directory)


def test_a_run_survives_the_line_endings_of_windows(run_copy, shapes_run, shapes):
    for path in run_copy.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert kraino.load(run_copy).predict(shapes) == shapes_run.predict(shapes)


@pytest.mark.parametrize("released", [False, True])
def test_evaluate_names_shared_images_and_scores_the_rest_alone(
    shapes_run, stored, shapes, tmp_path, capsys, released
):
    run = stored("refined") if released else shapes_run
    known = shapes["train"]
    first = next(e for e, seen in zip(known, run.record.seen.has_image(known), strict=True) if seen)
    renamed = shutil.copy(first.path, tmp_path / "copy.png")
    leak = dataclasses.replace(first, image="copy.png", path=renamed, question="what shape?")
    # The stored run was trained on the images of this train split.
    test = shapes["test"].with_examples([leak, *shapes["test"][:6]])
    scores = run.evaluate(kraino.Dataset([shapes["train"], test]))
    assert (scores["trained_on"], scores["shared_images"]) == (0, ["copy.png"])
    assert (scores["questions"], scores["unseen"]["questions"]) == (7, 6)
    assert "copy.png" in capsys.readouterr().err


def test_evaluate_names_shared_groups(shapes, train_small):
    def grouped(split, prefix):
        rows = (dataclasses.replace(e, group=f"{prefix}{n // 3}") for n, e in enumerate(split))
        return split.with_examples(rows)

    run = train_small(grouped(shapes["train"], "g"), "question-only", validation_share=0)
    rows = [*grouped(shapes["test"][:3], "g"), *grouped(shapes["test"][3:9], "new")]
    scores = run.evaluate(shapes["test"].with_examples(rows))
    assert (scores["shared_groups"], scores["unseen"]["questions"]) == (["g0"], 6)


def test_a_question_without_a_known_word_gets_no_answer(shapes_run, shapes, capsys):
    example = shapes["test"][0]
    rows = [example, dataclasses.replace(example, question="桌子上有什么")]
    known, foreign = shapes_run.predict(shapes["test"].with_examples(rows))
    assert (known.answer, foreign.answer, foreign.abstained) == (example.answer, "", True)
    assert "knows no word of 1 of the 2 questions" in capsys.readouterr().err


def test_choices_that_exclude_the_models_own_answer_are_flagged(shapes_run, shapes, cli):
    example = next(e for e in shapes["test"] if e.answer == "red")
    run, arguments = shapes_run.with_settings(min_confidence=0.5), (example.path, example.question)
    included, excluded = (run.ask(*arguments, choices=[c, "square"]) for c in ("Red", "blue"))
    assert (included.answer, included.own_answer) == ("Red", None)
    assert (excluded.answer, excluded.own_answer, excluded.abstained) == ("", "red", True)
    printed = cli("ask", *arguments, "--run", shapes_run.folder, "--choices", "blue,square").stdout
    assert "own answer, red, is none of the choices" in printed


def test_a_row_with_only_unknown_choices_gets_no_answer(shapes_run, shapes, capsys):
    rows = shapes["test"].with_examples(
        [dataclasses.replace(shapes["test"][0], choices=("红", "绿"))]
    )
    assert shapes_run.predict(rows)[0].abstained
    assert "knows none of the choices of 1 of the 1 questions" in capsys.readouterr().err


def test_a_probe_of_a_table_names_its_questions(shapes):
    run, example = kraino.train(shapes, "probe", backbone="tiny"), shapes["test"][0]
    assert "which colour is it" in run.questions
    with pytest.raises(KrainoError, match="Ask one of .*'which colour is it'"):
        run.ask(example.path, "is there a person?")


@pytest.mark.parametrize("name", ["model.keras", "words.json", "seen.npz"])
def test_a_corrupt_run_is_rejected(run_copy, name):
    (run_copy / name).write_bytes((run_copy / name).read_bytes()[:40])
    with pytest.raises(KrainoError, match=str(run_copy)):
        kraino.load(run_copy)


def test_loading_imports_no_module_that_a_run_names(stored, shapes, tmp_path, monkeypatch):
    run_copy = shutil.copytree(stored("refined").folder, tmp_path / "copy")
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    with zipfile.ZipFile(run_copy / "model.keras") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(members["config.json"])
    config["config"]["layers"][-2] |= {
        "module": "planted",
        "class_name": "X",
        "registered_name": "X",
    }
    with zipfile.ZipFile(run_copy / "model.keras", "w") as archive:
        for name, content in (members | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)
    with pytest.raises(KrainoError, match="cannot load the run's model.keras"):
        kraino.load(run_copy).ask(shapes["test"][0].path, QUESTION)
    assert not (tmp_path / "ran").exists()


def test_only_answering_settings_can_change_after_training(run_copy):
    with pytest.raises(KrainoError, match="hidden_size cannot change"):
        kraino.load(run_copy, hidden_size=3)


WORDS = st.sampled_from(["what", "colour", "is", "the", "square", "left", "describe", "zebra"])


@pytest.mark.parametrize("model", RELEASED_MODELS)
@settings(max_examples=15)
@given(st.lists(st.lists(WORDS, min_size=1, max_size=12).map(" ".join), min_size=2, max_size=5))
def test_batch_size_and_padding_never_change_an_answer(stored, scenes, model, questions):
    run, scene = stored(model), scenes["test"][0]
    encoded = run.look(scene.path, scene.regions)
    unbatched = [run.ask(encoded, question).confidence for question in questions]
    assert [r.confidence for r in run.ask(encoded, questions)] == pytest.approx(unbatched, abs=1e-4)


def test_any_script_survives_training_under_an_ascii_locale(python, tmp_path):
    rows = "a,Какой цвет?,красный\nb,何色ですか,赤\n" * 20
    (tmp_path / "d.csv").write_text(f"image,question,answer\n{rows}", encoding="utf-8")
    script = """
import kraino
kraino.train("d.csv", "question-only", out="run", question_encoder="bow", validation_share=0)
kraino.load("run").predict("d.csv", out="answers.txt")
"""
    python("-c", script, LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert (tmp_path / "answers.txt").read_text(encoding="utf-8") == "красный\n赤\n" * 20
