"""`kraino.register_model` and `--import`."""

import dataclasses
import json
import runpy
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from fastapi.testclient import TestClient
from keras import layers

import kraino
from kraino import KrainoError
from kraino.app.server.api import create_app
from kraino.core.user_code import compute_code_digest
from kraino.models.custom.builder import BUILDERS
from kraino.models.registry import MODELS, make_recipe

SETTINGS = {"backbone": "tiny", "epochs": 2, "refit": False, "weight_averaging": 0}
QUESTIONS = ["colour", "What shape is it, and where in the picture is it, would you say?"]

# The embedding has no mask, so padding changes this model's output.
STOCK_SOURCE = """
import keras, kraino
from keras import layers

@kraino.register_model("mine", image="grid")
def build(vocabulary_size, answer_count, image_shape, *, width=8, learning_rate=0.03):
    question = keras.Input((None,), dtype="int32", name="question")
    image = keras.Input(image_shape, name="image")
    words = layers.GlobalAveragePooling1D()(layers.Embedding(vocabulary_size, width)(question))
    joint = words * layers.Dense(width, name="projection")(image[:, 0])
    joint = layers.Dropout(0.1)(joint)
    return keras.Model({"question": question, "image": image}, layers.Dense(answer_count)(joint))
"""
USER_LAYER_SOURCE = STOCK_SOURCE.replace(
    "Dropout(0.1)(joint)", "Lambda(lambda x: x + 1)(Scale()(joint))"
) + (
    """
class Scale(layers.Layer):
    def call(self, x):
        return 2 * x
"""
)


def unregister_models():
    while BUILDERS:
        del MODELS[BUILDERS.popitem()[0]]


@pytest.fixture(autouse=True)
def _restore_registry(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    unregister_models()


def import_source(source, directory):
    (path := directory / "mine.py").write_text(source)
    return runpy.run_path(str(path))


def train_source(source, data, directory, **settings):
    import_source(source, directory)
    run = kraino.train(data, "mine", out=directory / "run", **SETTINGS | settings)
    unregister_models()
    return run


@pytest.fixture(scope="module")
def stock_run(shapes, tmp_path_factory):
    return train_source(STOCK_SOURCE, shapes, tmp_path_factory.mktemp("stock"), epochs=8, width=16)


@pytest.fixture(scope="module")
def user_layer_run(shapes, tmp_path_factory):
    return train_source(USER_LAYER_SOURCE, shapes, tmp_path_factory.mktemp("user-layer"))


def test_keyword_arguments_become_typed_settings(cli):
    @kraino.register_model("mine")
    def build(words, answers, shape, size=3, *, scale: float = 1, sizes=(1, 2), cap=None, epochs=4):
        """Mine.

        Details."""

    recipe = make_recipe("mine", size="-1", scale="0.5", sizes="3,4", cap="7")
    assert (recipe.size, recipe.scale, recipe.sizes, recipe.cap) == (-1, 0.5, [3, 4], 7)
    assert recipe.epochs == 4
    assert json.loads(cli("list", "--json").stdout)["models"]["mine"] == "Mine."
    for settings, message in [
        ({"size": 1.5}, "a whole number"),
        ({"sise": 1}, "Did you mean 'size'"),
        ({"cap": print}, "cap must be a number"),
        ({"dropout": 0.1}, "no setting of this model"),
        ({"backbone": "none"}, "needs a backbone"),
    ]:
        with pytest.raises(KrainoError, match=message):
            make_recipe("mine", **settings)


def test_invalid_registrations_are_refused():
    with pytest.raises(KrainoError, match="built-in"):
        kraino.register_model("refined")
    with pytest.raises(KrainoError, match="Unknown image 'grids'"):
        kraino.register_model("mine", image="grids")(lambda *sizes: None)
    with pytest.raises(KrainoError, match="must be a function"):
        kraino.register_model("mine")(Blind)
    with pytest.raises(KrainoError, match="'out' is reserved"):
        kraino.register_model("mine")(lambda words, answers, shape, out=1: None)


def test_a_run_with_stock_layers_opens_without_its_builder(stock_run, shapes, cli, tmp_path):
    run = kraino.load(stock_run.folder)
    assert run.recipe == stock_run.recipe
    assert (run.recipe.learning_rate, run.changed_settings["width"]) == (0.03, 16)
    assert run.model.get_layer("projection").units == 16
    assert run.answerer.calibrated
    assert run.predict(shapes, top=2) == stock_run.predict(shapes, top=2)
    assert run.evaluate(shapes)["accuracy"] > run.scores["baseline"]["accuracy"] + 10
    report = cli("report", run.folder, "--out", tmp_path / "report.html")
    assert report.returncode == 0, report.stderr
    assert "mine" not in MODELS

    example = shapes["test"][0]
    with TestClient(create_app(run), base_url="http://127.0.0.1") as client:
        upload = client.post("/images", files={"image": ("a.png", example.path.read_bytes())})
        url = f"/images/{upload.json()['image_id']}/questions"
        reply = client.post(url, json={"question": example.question}).json()
    assert reply["answer"] == run.ask(example.path, example.question).answer


def test_an_unmasked_models_answer_does_not_depend_on_its_batch(stock_run, shapes):
    path = shapes["test"][0].path
    batched, single = stock_run.ask(path, QUESTIONS)[0], stock_run.ask(path, QUESTIONS[0])
    assert batched.confidence == pytest.approx(single.confidence, abs=1e-5)


def test_user_layers_need_the_import_option(user_layer_run, shapes, cli, tmp_path):
    example, source = shapes["test"][0], user_layer_run.folder.parent / "mine.py"
    command = ("ask", example.path, example.question, "--run", user_layer_run.folder, "--json")
    refused = cli(*command)
    assert refused.returncode == 2
    assert "--import FILE.py" in refused.stderr

    (edited := tmp_path / "edited.py").write_text(USER_LAYER_SOURCE.replace("2 * x", "3 * x"))
    assert "no longer builds" in cli(*command, "--import", edited).stderr

    expected = user_layer_run.ask(example.path, example.question).answer
    assert json.dumps(expected) in cli(*command, "--import", source).stdout


def test_errors_in_an_imported_file_name_the_line(cli, tmp_path):
    (path := tmp_path / "mine.py").write_text("print('noise')\n1 / 0\n")
    result = cli("list", "--import", path)
    assert (result.returncode, result.stdout) == (2, "")
    assert "mine.py, line 2): ZeroDivisionError" in result.stderr


def test_a_finished_run_is_reused_only_while_the_code_is_unchanged(
    user_layer_run, shapes, tmp_path
):
    import_source("# A comment\n" + USER_LAYER_SOURCE + "unrelated = 1", tmp_path)
    run = kraino.train(shapes, "mine", out=user_layer_run.folder, **SETTINGS)
    assert run.history == user_layer_run.history
    import_source(USER_LAYER_SOURCE.replace("2 * x", "3 * x"), tmp_path)
    with pytest.raises(KrainoError, match="finished run that differs"):
        kraino.train(shapes, "mine", out=user_layer_run.folder, **SETTINGS)


def test_the_code_digest_covers_constants_and_sibling_modules(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def compute_digest(widths, factor):
        (tmp_path / "sibling.py").write_text(f"def scale(x): return {factor} * x")
        source = f"import sibling\nWIDTHS, calls = {widths}, []\n"
        source += "def build(): calls.append(sibling.scale(WIDTHS))"
        build = import_source(source, tmp_path)["build"]
        digest = compute_code_digest(build)
        build()
        assert compute_code_digest(build) == digest
        del sys.modules["sibling"]
        return digest

    digests = [compute_digest(*pair) for pair in (([1], 2), ([1], 2), ([3], 2), ([1], 3))]
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3


class Blind(keras.Model):
    def __init__(self, vocabulary_size, answer_count, **kwargs):
        super().__init__(**kwargs)
        self.embed = layers.Embedding(vocabulary_size, 4, mask_zero=True)
        self.pool, self.classify = layers.GlobalAveragePooling1D(), layers.Dense(answer_count)

    def call(self, inputs):
        return self.classify(self.pool(self.embed(inputs["question"])))


def test_a_blind_subclassed_model_needs_no_images_and_no_fixed_length(shapes, tmp_path):
    kraino.register_model("mine", None)(lambda words, answers, shape: Blind(words, answers))
    rows = shapes["train"].with_examples(dataclasses.replace(e, path=None) for e in shapes["train"])
    run = kraino.train(rows, "mine", out=tmp_path / "run", epochs=1, validation_share=0)
    assert (run.uses_image, run.answerer.spec.question_length) == (False, None)
    assert kraino.load(run.folder).predict(rows[:4]) == run.predict(rows[:4])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("return keras", "keras", "must return a keras.Model"),
        ("Dense(answer_count)", "Dense(2)", r"shape \(batch, \d+\)"),
        ("Dense(answer_count)", "Dense(answer_count, 'softmax')", "must be logits"),
        ('"image": image', '"picture": image', "inputs must be"),
        ("Dropout", "Dropoff", r"mine.py, line 11\): AttributeError"),
    ],
)
def test_a_broken_builder_is_refused_before_training(old, new, message, shapes, tmp_path):
    with pytest.raises(KrainoError, match=message):
        train_source(STOCK_SOURCE.replace(old, new), shapes, tmp_path)


@pytest.mark.slow
def test_an_interrupted_training_resumes_exactly(shapes, tmp_path, monkeypatch, capsys):
    from kraino.models.words.family import WordTask

    validate, calls = WordTask.validate, []

    def interrupt_second_epoch(task, model):
        calls.append(model)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return validate(task, model)

    monkeypatch.setattr(WordTask, "validate", interrupt_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        train_source(STOCK_SOURCE, shapes, tmp_path)
    resumed = train_source(STOCK_SOURCE, shapes, tmp_path)
    assert "Resuming after epoch 1" in capsys.readouterr().err
    uninterrupted = train_source(STOCK_SOURCE, shapes, tmp_path, overwrite=True)
    assert resumed.predict(shapes) == uninterrupted.predict(shapes)


@pytest.mark.slow
def test_both_exports_answer_without_the_users_code(user_layer_run, shapes, tmp_path, python):
    import_source(USER_LAYER_SOURCE, tmp_path)
    run, path = kraino.load(user_layer_run.folder), shapes["test"][0].path
    expected = pytest.approx([reply.confidence for reply in run.ask(path, QUESTIONS)], abs=0.01)

    ask = tf.saved_model.load(str(run.export(tmp_path / "tf"))).signatures["serving_default"]
    outputs = ask(image=tf.constant([path.read_bytes()]), question=tf.constant(QUESTIONS))
    assert outputs["confidence"].numpy() == expected

    result = python(
        run.export(tmp_path / "litert", format="litert") / "answer.py", path, *QUESTIONS
    )
    assert [json.loads(line)["confidence"] for line in result.stdout.splitlines()] == expected


def test_grids_stay_in_the_cache_with_one_row_per_image(stock_run, shapes):
    table = stock_run.answerer.encode_split(shapes["test"]).tables["image"]
    assert not isinstance(table, np.ndarray)
    assert table.shape == (len(shapes["test"]) // 3, 17, 18)
