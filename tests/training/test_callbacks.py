"""Users' Keras callbacks in `kraino.train`, and the optimizer."""

import csv

import keras
import numpy as np
import pytest

import kraino
from kraino.training.fused_adam import FusedAdam


def test_stock_callbacks_log_save_and_stop(shapes, train_small, tmp_path):
    callbacks = [
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras"),
        keras.callbacks.EarlyStopping("val_accuracy", min_delta=101, patience=2, mode="max"),
    ]
    run = train_small(shapes, epochs=9, weight_averaging=0, callbacks=callbacks)
    with (tmp_path / "log.csv").open(newline="") as file:
        logged = [(float(row["loss"]), float(row["val_accuracy"])) for row in csv.DictReader(file)]
    assert logged == [(entry["loss"], entry["validation"]) for entry in run.history]
    assert len(logged) == 3
    saved = keras.saving.load_model(tmp_path / f"{run.scores['epochs']}.keras")
    np.testing.assert_equal(saved.get_weights(), run.model.get_weights())


def test_anything_but_callbacks_is_rejected(shapes, train_small, tmp_path):
    with pytest.raises(kraino.KrainoError, match="keras.callbacks.Callback"):
        train_small(shapes, out=tmp_path / "run", callbacks=[print])
    assert not (tmp_path / "run").exists()


def test_the_fused_optimizer_equals_the_stock_one():
    results = []
    for optimizer_class in (keras.optimizers.Adam, FusedAdam):
        rng, weight = np.random.default_rng(0), keras.Variable(np.ones((3, 2), np.float32))
        optimizer = optimizer_class(0.1, weight_decay=0.1, use_ema=True, ema_momentum=0.7)
        for gradient in rng.normal(size=(5, 3, 2)).astype(np.float32):
            optimizer.apply([keras.ops.convert_to_tensor(gradient)], [weight])
        results.append([variable.numpy() for variable in (weight, *optimizer.variables)])
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4)
