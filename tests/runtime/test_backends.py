"""Training and answering under JAX and PyTorch, in a process that cannot import TensorFlow."""

import importlib.util
import json

import numpy as np
import pytest

import kraino
from kraino.models.registry import MODELS
from kraino.runtime.arrays import call_with_padded_rows

# Trains twice, once with an interruption, and print both runs' candidates for the test split.
TRAIN = """
import contextlib, json, sys
sys.modules["tensorflow"] = None
import keras, kraino

def interrupt(epoch, logs):
    if epoch == 1:
        raise KeyboardInterrupt

data, model, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
with contextlib.suppress(KeyboardInterrupt):
    callback = keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)
    kraino.train(data, model, out="run", callbacks=[callback], **settings)
for out in ("run", None) if sys.argv[4] == "twice" else ("run",):
    run = kraino.train(data, model, out=out, **settings)
    print(json.dumps([reply.top[0] for reply in run.predict(data)]))
"""
SLOW_CASES = [
    pytest.param(backend, model, marks=pytest.mark.slow)
    for backend in ("jax", "torch")
    for model in ("refined", "original", "fda", "grounded", "blip", "probe")
    if (backend, model) != ("jax", "refined")
]


@pytest.mark.parametrize(("backend", "model"), [("jax", "refined"), *SLOW_CASES])
def test_a_run_resumes_exactly_and_answers_alike_under_the_default_backend(
    python, shapes_folder, small_settings, tmp_path, backend, model
):
    if not importlib.util.find_spec(backend):
        pytest.skip(f"needs kraino[{backend}]")
    data, repeats = shapes_folder / "shapes.csv", "twice" if model == "refined" else "once"
    settings = small_settings(model) | {"precision": "float32"}
    settings |= {"members": 1} if model == "grounded" else {}
    arguments = data, model, json.dumps(settings, default=str), repeats
    result = python("-c", TRAIN, *arguments, KERAS_BACKEND=backend)
    assert result.returncode == 0, result.stderr
    assert ("Resuming after epoch 1" in result.stderr) == hasattr(MODELS[model].recipe, "epochs")
    resumed, *uninterrupted = map(json.loads, result.stdout.splitlines())
    assert uninterrupted == [resumed] * (repeats == "twice")
    actual = [reply.top[0] for reply in kraino.load(tmp_path / "run").predict(data)]
    assert actual == [(answer, pytest.approx(value, abs=2e-3)) for answer, value in resumed]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"KERAS_BACKEND": "numpy"}, "KERAS_BACKEND must be one of tensorflow, jax, torch"),
        ({"KERAS_BACKEND": "jax", "TF_CONFIG": "{}"}, "TF_CONFIG needs Keras' TensorFlow backend"),
    ],
)
def test_an_unusable_backend_is_rejected(python, shapes_folder, variables, message):
    arguments = "train", shapes_folder / "shapes.csv", "--model", "question-only", "--out", "run"
    result = python("-m", "kraino", *arguments, **variables)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(("image_count", "per_image"), [(1, 1), (3, 1), (4, 3), (5, 6), (0, 1)])
def test_padded_rows_change_no_output(image_count, per_image):
    row_counts = []

    def add_image(inputs):
        row_counts.extend(map(len, inputs.values()))
        repeats = len(inputs["question"]) // max(1, len(inputs["image"]))
        return {"sum": inputs["question"] + inputs["image"].repeat(repeats, axis=0), **inputs}

    rng = np.random.default_rng(0)
    inputs = {"image": rng.random((image_count, 2))}
    inputs["question"] = rng.random((image_count * per_image, 2))
    actual = call_with_padded_rows(add_image, inputs)
    assert all(count.bit_count() <= 1 for count in row_counts)
    np.testing.assert_equal(actual, add_image(inputs))
