"""Every encoder, fusion and setting choice trains, saves and reloads with the same outputs."""

import dataclasses

import keras
import numpy as np
import pytest

import kraino
from kraino import KrainoError, Recipe
from kraino.core.settings import get_choices
from kraino.models.neurons.encoders import ENCODERS
from kraino.models.neurons.fusion import FUSIONS


@kraino.register_encoder("squashed")
class Squashed(keras.layers.Layer):
    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.dense = keras.layers.Dense(units, activation="tanh", use_bias=False)

    def build(self, shape):
        self.dense.build(shape)

    def call(self, words, mask=None):
        return keras.ops.sum(self.dense(words), axis=1)

    def compute_mask(self, words, mask=None):
        return None


@kraino.register_fusion("gate")
class Gate(keras.layers.Layer):
    def call(self, pair):
        return pair[0] * keras.ops.sigmoid(pair[1])


# The settings that a setting's non-default values require.
PREREQUISITES = {
    "pooling": {"question_encoder": "cnn"},
    "gru_reset": {"question_encoder": "gru"},
    "precision": {},
    "decoder": {},
}
FAST_SETTINGS = {"question_encoder": "bow"}
CASES = [
    *({"model": "grounded", "mirror": mirror} for mirror in ("on", "auto")),
    *({"question_encoder": name} for name in ENCODERS if name != "lstm"),
    *({"fusion": name, **FAST_SETTINGS} for name in FUSIONS if name != "sum"),
    *(
        {field.name: value, **PREREQUISITES.get(field.name, FAST_SETTINGS)}
        for field in dataclasses.fields(Recipe())
        for value in get_choices(field)
        if value != field.default and value not in ("int8", "float")
    ),
    {
        "encoder_layers": 2,
        "bidirectional": True,
        "mlp_layers": 1,
        "fusion": "gate",
        "image_at": "every",
    },
    {"model": "original", "question_encoder": "gru", "encoder_layers": 2, "image_at": "first"},
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case.values())))
def test_build_fit_save_reload(case, shapes, train_small, tmp_path):
    run = train_small(
        shapes["train"][:60], out=tmp_path / "run", validation_share=0, epochs=8, **case
    )
    assert run.history[-1]["loss"] < run.history[0]["loss"]
    rows = shapes["test"][:6]
    reloaded = kraino.load((tmp_path / "run").rename(tmp_path / "moved"))
    assert reloaded.recipe == run.recipe
    assert reloaded.predict(rows, top=3) == run.predict(rows, top=3)


def test_a_run_never_imports_a_users_layer(shapes, train_small, tmp_path, monkeypatch):
    train_small(shapes, out=tmp_path / "run", question_encoder="squashed", epochs=1)
    monkeypatch.delitem(ENCODERS, "squashed")
    with pytest.raises(KrainoError, match=r"kraino.register_encoder\('squashed'\)"):
        kraino.load(tmp_path / "run")


def test_built_in_parts_cannot_be_replaced():
    with pytest.raises(KrainoError, match="built-in name"):
        kraino.register_encoder("lstm")


@pytest.mark.parametrize(
    ("part", "changed"), [("last_block", [False, True]), ("all", [True, True])]
)
def test_joint_training_changes_only_the_named_part(shapes, train_small, part, changed):
    from kraino.backbones import get_backbone

    run = train_small(
        shapes["train"][:30], train_backbone=part, validation_share=0, **FAST_SETTINGS
    )
    pairs = zip(
        run.model.get_layer("backbone").get_weights(),
        get_backbone("tiny").build().get_weights(),
        strict=True,
    )
    assert [not np.array_equal(after, before) for after, before in pairs] == changed
