import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import STORED

import kraino
from kraino import KrainoError
from kraino.core.paths import get_home_directory
from kraino.export.card import Card
from kraino.models.registry import MODELS
from kraino.text.fixed_questions import FixedQuestion, FixedQuestions

QUESTIONS = ["WHAT colour is the square?!", "Where’s the shape", "größe 大きさ"]

# Only the standard library, the export itself and what its requirements install can be imported.
IMPORT_FILTER = """
import sys

ALLOWED = {"ai_edge_litert", "numpy", "PIL", "regex", "tokenizers", "tqdm", "typing_extensions"}

class FilteringFinder:
    def find_spec(self, name, path=None, target=None):
        top = name.split(".")[0]
        known = top in ALLOWED | sys.stdlib_module_names | {"answer"}
        if known or top.startswith(("kraino_", "_sysconfigdata")):
            return next(filter(None, (f.find_spec(name, path, target) for f in FINDERS)), None)

FINDERS, sys.meta_path = sys.meta_path, [FilteringFinder()]
"""


def run_isolated(code, directory):
    command = [sys.executable, "-B", "-c", IMPORT_FILTER + code]
    return subprocess.run(command, capture_output=True, text=True, cwd=directory, check=False)


def ask_isolated(export, image, questions, regions=None):
    code = f"""
import json, answer
replies = answer.ask(answer.look({str(image)!r}, {regions!r}), {questions!r})
print(json.dumps([reply.to_json() for reply in replies]))
"""
    result = run_isolated(code, export)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def assert_same_replies(exported, replies):
    assert [reply["answer"] for reply in exported] == [reply.answer for reply in replies]
    confidences = [reply.confidence for reply in replies]
    assert [reply["confidence"] for reply in exported] == pytest.approx(confidences, abs=1e-3)


@pytest.fixture(scope="module")
def exported(stored, tmp_path_factory):
    return stored("refined").export(tmp_path_factory.mktemp("litert") / "model", format="litert")


@pytest.mark.parametrize("model", MODELS)
def test_every_model_answers_without_tensorflow(model, stored, train_small, scenes, tmp_path):
    run = stored(model) if (STORED / model).exists() else train_small(scenes["train"][:24], model)
    example = scenes["test"][0]
    export = run.export(tmp_path / "first", format="litert").rename(tmp_path / "moved")
    regions = [(label, tuple(box)) for label, box in example.regions]
    questions = run.questions[:3] or QUESTIONS
    replies = run.ask(run.look(example.path, regions), questions)
    assert_same_replies(ask_isolated(export, example.path, questions, regions), replies)
    assert not list(export.rglob("*.keras"))

    # The card's example runs unmodified.
    shutil.copy(example.path, tmp_path / "photo.jpg")
    (code,) = re.findall("```python\n(.*?)```", (export / "README.md").read_text("utf-8"), re.S)
    result = run_isolated(code.replace("path/to/this/directory", "moved"), tmp_path)
    assert result.returncode == 0, result.stderr


def test_the_entry_module_is_a_command(exported, stored, scenes, python):
    image = scenes["test"][0].path
    result = python("-B", exported / "answer.py", image, *QUESTIONS)
    assert_same_replies(
        [*map(json.loads, result.stdout.splitlines())], stored("refined").ask(image, QUESTIONS)
    )
    missing = python("-B", exported / "answer.py", "absent.jpg", "what is it")
    assert (missing.returncode, missing.stderr) == (2, "absent.jpg does not exist.\n")


def test_it_requires_only_what_it_imports(exported):
    lines = (exported / "requirements.txt").read_text().split()
    expected = ["ai-edge-litert", "numpy", "pillow", "regex", "tqdm"]
    assert [line.split(">=")[0] for line in lines] == expected


def test_it_holds_kraino_unmodified_and_runs_beside_an_installed_one(exported, scenes, python):
    (package,), installed = exported.glob("kraino_*"), Path(kraino.__file__).parent
    modules = [path.relative_to(installed) for path in installed.glob("*/**/*.py")]
    assert all((package / name).read_bytes() == (installed / name).read_bytes() for name in modules)
    code = f"""
import sys, kraino.core.paths
sys.path.insert(0, {str(exported)!r})
import answer, kraino.core.errors
assert answer.ask({str(scenes["test"][0].path)!r}, "what is it").top
assert answer.KrainoError is not kraino.core.errors.KrainoError
assert "kraino.runs" not in sys.modules
print(kraino.core.paths.get_home_directory())
"""
    result = python("-B", "-c", code)
    assert (result.stderr, result.stdout.strip()) == ("", str(get_home_directory()))


def test_the_same_export_is_kept_and_another_format_is_rejected(exported, stored, cli):
    before = (exported / "answer.py").stat().st_mtime_ns
    result = cli("export", stored("refined").folder, "--out", exported, "--format", "litert")
    assert (result.returncode, (exported / "answer.py").stat().st_mtime_ns) == (0, before)
    with pytest.raises(KrainoError, match="holds another export"):
        stored("refined").export(exported)
    with pytest.raises(KrainoError, match="Did you mean 'litert'"):
        stored("refined").export(exported, format="lite-rt")


def test_an_export_that_needs_regions_reports_it(stored, scenes, tmp_path, python):
    export = stored("fda").export(tmp_path / "model", format="litert")
    result = python(export / "answer.py", scenes["test"][0].path, "what is it")
    assert result.returncode == 2
    assert "finds no objects itself" in result.stderr


def test_a_sheets_export_accepts_only_its_questions_and_needs_no_weights(
    shapes, tiny_blip, tmp_path
):
    weights = shutil.copytree(tiny_blip["backbone_weights"], tmp_path / "private weights")
    images = list(dict.fromkeys(example.path for example in shapes["train"]))[:12]
    rows = "".join(f"{path},{['red', 'blue'][n % 2]}\n" for n, path in enumerate(images))
    (tmp_path / "sheet.csv").write_text(f"photo,colour\n{rows}")
    settings = {"backbone_weights": weights, "precision": "float32", "validation_share": 0}
    sheet = kraino.load_dataset(tmp_path / "sheet.csv", targets=["colour"])
    run = kraino.train(sheet, "blip", epochs=1, **settings)
    export, replies = (
        run.export(tmp_path / "model", format="litert"),
        run.ask(images[0], ["colour"]),
    )
    shutil.rmtree(weights)

    assert_same_replies(ask_isolated(export, images[0], ["colour"]), replies)
    result = run_isolated(f"import answer; answer.ask({str(images[0])!r}, 'how many?')", export)
    assert "is not a question that this run knows" in result.stderr
    files = [path for path in export.rglob("*") if path.is_file()]
    assert not [path for path in files if str(tmp_path).encode() in path.read_bytes()]
    assert "tokenizers" in (export / "requirements.txt").read_text()
    assert "red, blue" in (export / "README.md").read_text()


def test_a_run_on_imported_features_is_rejected(train_small, tmp_path):
    np.savez(tmp_path / "f.npz", names=list("abcd"), features=np.eye(4))
    rows = "".join(f"{name},what is it,{name}\n" for name in "abcd")
    (tmp_path / "d.csv").write_text(f"image,question,answer\n{rows}")
    settings = {"question_encoder": "bow", "epochs": 1, "validation_share": 0}
    run = train_small(tmp_path / "d.csv", image_features=tmp_path / "f.npz", **settings)
    with pytest.raises(KrainoError, match="takes imported features"):
        run.export(tmp_path / "model", format="litert")
    assert not (tmp_path / "model").exists()


def test_a_card_lists_scores_and_escapes_text_from_the_data():
    question = "x\n```\n<script>'\x1b"
    fixed = FixedQuestions([FixedQuestion(question, "x", ["````", "b"])])
    scores = {"validation": {"questions": 1200, "accuracy": 61.25}, "baseline": {"accuracy": 40}}
    card = Card("refined", "A model", [], fixed, scores, ["It is small."], 0.5)
    for text in (card.render_litert_readme(False), card.render_saved_model_readme(True, False)):
        assert "| Accuracy | 61.2% | 40.0% |" in text
        assert "1,200 validation questions" in text
        assert "Below a confidence of 0.5" in text
        assert repr(question) in text
        assert "\x1b" not in text
        outside = re.sub(r"^(`{3,})\w*\n.*?^\1$", "", text, flags=re.S | re.M)
        assert "<script>" not in outside


def test_a_saved_models_card_runs_unmodified(stored, scenes, tmp_path, monkeypatch, capsys):
    run = stored("fda")
    card = (run.export(tmp_path / "model") / "README.md").read_text("utf-8")
    (code,) = re.findall("```python\n(.*?)```", card, re.S)
    shutil.copy(scenes["test"][0].path, tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    exec(code.replace("path/to/this/directory", "model"), {})
    reply = run.ask(run.look("photo.jpg", [("dog", (10, 20, 200, 180))]), "What is it?")
    assert capsys.readouterr().out.rsplit(maxsplit=1)[0] == reply.answer
