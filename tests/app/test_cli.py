import json
import shutil
from pathlib import Path

import pytest

from kraino.models.registry import MODELS


def test_the_demo_outperforms_a_blind_model_and_suppresses_tensorflow_logs(python, tmp_path):
    result = python(
        "-m", "kraino", "demo", "--json", "--out", "run", KRAINO_HOME=str(tmp_path / "home")
    )
    assert result.returncode == 0, result.stderr
    scores = json.loads(result.stdout)
    assert scores["accuracy"] >= 90
    assert scores["blind"]["accuracy"] < 60
    assert (scores["trained_on"], len(scores["answers"])) == (0, 3)
    assert (tmp_path / "run" / "manifest.json").exists()
    assert all(
        line.startswith(("Drawing", "Encoding", "Training", "Epoch"))
        for line in result.stderr.splitlines()
    )


def test_set_overrides_flags_which_override_the_config(cli, shapes_folder, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text('model = "question-only"\nepochs = 9\nseed = 9\nquestion_encoder = "bow"\n')
    result = cli(
        *("train", shapes_folder / "shapes.csv", "--out", tmp_path / "run", "--config", config),
        *("--epochs", 2, "--seed", 1, "--set", "seed=2"),
    )
    assert "model, on validation: new images" in result.stdout
    assert "each question's commonest" in result.stdout
    assert "Epoch 2/2" in result.stderr
    recipe = json.loads((tmp_path / "run/manifest.json").read_text())["recipe"]
    assert [recipe[key] for key in ("epochs", "seed", "backbone")] == [2, 2, None]


@pytest.mark.parametrize("suffix", [".txt", ".json", ".csv"])
def test_predict_then_score_equals_evaluate(cli, shapes_run, shapes_folder, tmp_path, suffix):
    data, out = shapes_folder / "shapes.csv", tmp_path / f"answers{suffix}"
    assert cli("predict", shapes_run.folder, data, "--out", out).returncode == 0
    scored = json.loads(cli("score", data, out, "--json").stdout)
    evaluated = json.loads(cli("evaluate", shapes_run.folder, data, "--json").stdout)
    assert scored.items() <= evaluated.items()
    assert scored["questions"] == 45
    assert scored["accuracy"] > 60


def test_predict_needs_no_answers_and_overwrites_nothing(cli, shapes_run, shapes, tmp_path):
    table = tmp_path / "new.csv"
    table.write_text(f"image,question\n{shapes['test'][0].path},which colour is it\n")
    cli("predict", shapes_run.folder, table, "--out", tmp_path / "a.txt")
    assert (tmp_path / "a.txt").read_text() == f"{shapes['test'][0].answer}\n"
    assert (
        "--overwrite"
        in cli("predict", shapes_run.folder, table, "--out", tmp_path / "a.txt").stderr
    )


def test_no_command_overwrites_its_input(cli, shapes_run, shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run, photo = (
        shutil.copytree(shapes_run.folder, "run"),
        shutil.copy(shapes["test"][0].path, "a.png"),
    )
    rows = [{"image": "a.png", "question": "what colour?", "answer": "red"}]
    for name in ("q.json", "answers.json"):
        Path(name).write_text(json.dumps(rows))
    Path("scores.json").write_text('{"epochs": 1}')
    Path("link.json").symlink_to("q.json")
    Path("twin.json").hardlink_to("q.json")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    spellings = ("q.json", "run/../q.json", "link.json", "twin.json", "run/answers.json")
    for command in [
        *(["predict", run, "q.json", "--out", out] for out in spellings),
        *(["report", run, "--data", "q.json", "--out", out] for out in (*spellings, photo)),
        ["train", "answers.json", "--model", "question-only", "--out", "."],
        ["train", "q.json", "--model", "question-only", "--config", "scores.json", "--out", "."],
        ["ask", photo, "what colour?", "--run", run, "--heatmap", "./a.png"],
    ]:
        result = cli(*command, "--overwrite")
        assert "which this command reads" in result.stderr, command
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_heat_maps_replace_files_only_with_overwrite(cli, stored, shapes, tmp_path):
    (existing_file := tmp_path / "look-2.png").write_text("mine")
    command = ["ask", shapes["test"][0].path, "where", "what", "--run", stored("grounded").folder]
    command += ["--heatmap", tmp_path / "look.png"]
    assert "--overwrite" in cli(*command).stderr
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(existing_file, "mine")]
    assert [cli(*command, "--overwrite").returncode, cli(*command).returncode] == [0, 0]


@pytest.mark.parametrize(
    ("suffix", "expected"), [(".json", "[0, 2]"), (".txt", "[True, False, True]")]
)
def test_a_skipped_row_shifts_no_other(cli, shapes_run, shapes, tmp_path, suffix, expected):
    names = (shapes["test"][0].path, "absent.png", shapes["test"][3].path)
    (table := tmp_path / "q.csv").write_text(
        "image,question\n" + "".join(f"{n},what\n" for n in names)
    )
    cli(
        "predict",
        shapes_run.folder,
        table,
        "--out",
        out := tmp_path / f"a{suffix}",
        "--skip-bad-images",
    )
    if suffix == ".json":
        assert str([row["question_id"] for row in json.loads(out.read_text())]) == expected
    else:
        assert str([bool(line) for line in out.read_text().splitlines()]) == expected
    assert [reply.row for reply in shapes_run.predict(table, skip_bad_images=True)] == [0, 2]


def test_predict_asks_each_question_about_each_image_in_a_directory(
    cli, shapes_run, shapes, tmp_path
):
    examples = shapes["test"][:6:3]
    for example in examples:
        shutil.copy(example.path, tmp_path)
    questions = [examples[0].question, "Where is the shape?"]
    flags = [part for question in questions for part in ("--question", question)]
    cli("predict", shapes_run.folder, tmp_path, *flags, "--out", tmp_path / "answers.jsonl")
    rows = map(json.loads, (tmp_path / "answers.jsonl").read_text().splitlines())
    assert [(row["image"], row["question"], row["answer"]) for row in rows] == [
        (e.path.name, q, shapes_run.ask(e.path, q).answer) for e in examples for q in questions
    ]


def test_ask_prints_one_entry_per_question(cli, shapes_run, shapes):
    colour, shape = shapes["test"][:2]
    command = ["ask", colour.path, colour.question, shape.question, "--run", shapes_run.folder]
    first, second = json.loads(cli(*command, "--top", 2, "--json").stdout)
    assert (first["question"], first["answer"]) == (colour.question, colour.answer)
    assert second["top"][0] == {"answer": second["answer"], "confidence": second["confidence"]}
    assert len(second["top"]) == 2
    assert (
        json.loads(cli(*command, "--choices", "Top Left, zebra", "--json").stdout)[0]["answer"]
        == "Top Left"
    )


def test_info_and_features(cli, shapes_folder, empty_home):
    info = json.loads(cli("info", shapes_folder / "shapes.csv", "--json").stdout)
    assert info["splits"]["train"] == {"questions": 180, "images": 60, "answers": 12}
    assert "Encoding 75 images" in cli("features", shapes_folder, "--backbone", "tiny").stderr
    notes = cli("features", shapes_folder, "--backbone", "tiny").stderr
    assert "Encoding" not in notes
    assert notes.endswith(": shapes.csv.\n")


def test_list_shows_models_backbones_and_settings(cli):
    text = cli("list").stdout
    assert all(name in text for name in (*MODELS, "resnet50", "vgg19", "question_encoder"))


def test_list_shows_each_models_own_settings_and_defaults(cli):
    settings = json.loads(cli("list", "fda", "--json").stdout)["settings"]
    assert (settings["hidden_size"]["default"], "question_encoder" in settings) == (512, False)
    assert "max_regions" in cli("list", "fda").stdout
    sizes = json.loads(cli("list", "--json").stdout)["settings"]["hidden_size"]
    assert (sizes["default"], sizes["defaults"]["refined"]) == ("by model", 256)


def test_terminal_control_characters_in_user_text_are_escaped(cli, tmp_path):
    (tmp_path / "d.csv").write_text("image,question,answer\na,q,\x1b[2J[bold]x\n")
    text = cli("info", tmp_path / "d.csv").stdout
    assert "\\x1b[2J[bold]x" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "nowhere.csv"], "nowhere.csv does not exist"),
        (["train", "nowhere.csv", "--out", "run", "--set", "epoch=3"], "Did you mean 'epochs'"),
        (["train", "nowhere.csv", "--out", "run", "--set", "epochs"], "KEY=VALUE"),
        (["evaluate", "nowhere", "data.csv"], "neither a run directory nor a shipped model"),
        (["score", "truth.txt", "answers.txt"], "truth.txt: No such file"),
        (["ask", "a.jpg", "b.jpg", "what is it?"], "b.jpg is an image's name, not a question"),
        (["fetch", "daqar"], "Did you mean 'daquar'"),
        (["features", "nowhere"], "no images in nowhere"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = cli(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
