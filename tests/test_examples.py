import ast
import re
import runpy
import shlex
import sys
from pathlib import Path

import jupytext
import pytest

import kraino

EXAMPLES = Path(__file__).parents[1] / "examples"
CHAPTERS = sorted(EXAMPLES.glob("[01]*.py"))


@pytest.mark.parametrize("chapter", CHAPTERS, ids=lambda path: path.stem)
def test_a_chapter_is_a_notebook_with_exercises_and_only_public_names(chapter):
    cells = jupytext.read(chapter).cells
    assert re.search(r"(Section|Table)s? \d", cells[0].source)
    assert "*Hint:" in cells[-1].source
    for node in ast.walk(ast.parse(chapter.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("kraino"):
            public = getattr(kraino, node.module.removeprefix("kraino.")).__all__
            assert {alias.name for alias in node.names} <= set(public)


@pytest.mark.slow
@pytest.mark.parametrize("chapter", CHAPTERS, ids=lambda path: path.stem)
def test_a_chapter_runs_offline_and_bears_out_its_claims(python, chapter):
    result = python(chapter, KRAINO_QUICK="1", MPLBACKEND="agg", HF_HUB_OFFLINE="1")
    assert result.returncode == 0, result.stderr
    assert "Confirmed: " in result.stdout
    assert "NOT confirmed" not in result.stdout, result.stdout


@pytest.fixture
def solver(shapes, tmp_path, monkeypatch, capsys):
    """Runs neural_solver.py on shapes laid out as DAQUAR, and gives what it prints."""
    (folder := tmp_path / "daquar").mkdir()
    for name, split in shapes.items():
        records = [f"{e.question}\n{e.answer}\nimage{int(e.path.stem)}\n" for e in split]
        (folder / f"qa.894.raw.{name}.format_triple").write_text("".join(records))
        for path in {example.path for example in split}:
            (folder / f"image{int(path.stem)}.png").symlink_to(path)
    (tmp_path / "glove.txt").write_text("colour 1 0\nshape 0 1\n")
    monkeypatch.setenv("KRAINO_DATA", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(flags):
        monkeypatch.setattr(sys, "argv", ["neural_solver.py", *flags.split()])
        runpy.run_path(str(EXAMPLES / "neural_solver.py"), run_name="__main__")
        return capsys.readouterr()

    return run


SMALL = "--textual_embedding_size=8 --hidden_state_size=8 --max_epoch=1"


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("blind-temporal_fusion-single_answer", "question_encoder=bow pooling=mean batch_size=755"),
        ("blind-recurrent_fusion-single_answer --text_encoder=gru", "question_encoder=gru"),
        (
            "multimodal-temporal_fusion-single_answer --perception=tiny "
            "--word_representation=dense",
            "fusion=concat backbone=tiny",
        ),
        (
            "multimodal-recurrent_fusion-at_last_timestep_multimodal_fusion-single_answer "
            "--perception=tiny --multimodal_fusion=mul --use_whole_answer_as_answer_word",
            "question_encoder=lstm fusion=product answer_unit=whole",
        ),
    ],
)
def test_the_originals_models(solver, flags, settings):
    printed = solver(f"--model=sequential-{flags} {SMALL} --verbosity=monitor_test_metric").out
    command, *_, scores = printed.splitlines()
    assert set(settings.split()) <= set(shlex.split(command))
    assert scores.startswith("test: accuracy")


def test_the_printed_command_trains_the_same_model(solver, cli):
    model = "sequential-blind-cnn_fusion-single_answer_with_temporal_fusion"
    printed, notes = solver(f"--model={model} {SMALL} --max_era=2 --text_encoder=lstm")
    assert "does not use --text_encoder" in notes
    command, _, last_era, scores = printed.splitlines()
    assert last_era.startswith("Era 2")
    assert cli(*shlex.split(command)[1:]).returncode == 0
    assert f"accuracy {kraino.load('run').scores['validation']['accuracy']:.2f}" in scores


def test_an_unsupported_flag_is_refused_by_name(solver, capsys):
    with pytest.raises(SystemExit, match="2"):
        solver("--model=sequential-blind-temporal_fusion-single_answer --gpu_core=1")
    assert "--gpu_core" in capsys.readouterr().err
