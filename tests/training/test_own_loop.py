"""The public calls for people who train with a loop of their own."""

import dataclasses

import keras
import numpy as np
import pytest

import kraino
from kraino import KrainoError
from kraino.backbones import BACKBONES, Backbone
from kraino.backbones.catalog import Entry
from kraino.backbones.layers import build_pooled_model, make_pixel_input
from kraino.features.decoding import load_pixels


def test_features_are_those_of_training_and_are_cached(shapes, shapes_run, empty_home, capsys):
    rows = shapes["test"][:6]
    features = kraino.image_features(rows, "tiny")
    assert "Encoding 2 images" in capsys.readouterr().err
    assert features[4] == pytest.approx(shapes_run.look(rows[4].path).features[0], abs=1e-5)
    assert np.array_equal(kraino.image_features((str(e.path) for e in rows), "tiny"), features)
    assert np.array_equal(kraino.image_features(rows[4].path, "tiny"), features[4:5])
    assert capsys.readouterr().err == ""
    assert kraino.image_features(rows, "tiny", grid=True).shape == (6, 17, 18)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([], {}, "no images"),
        (["absent.png"], {}, "absent.png"),
        (".", {}, "directories"),
        (["a.png"], {"backbone": "vgg19", "grid": True}, "no grid"),
    ],
)
def test_bad_requests_for_features_are_rejected(images, options, message):
    with pytest.raises(KrainoError, match=message):
        kraino.image_features(images, **{"backbone": "tiny"} | options)


def test_a_plain_model_learns_from_the_dataset_and_no_row_is_lost(shapes):
    preprocessor = kraino.Preprocessor(shapes["train"], "tiny")
    model = kraino.models.build_refined(
        *preprocessor.sizes, question_encoder="bow", dropout=0.1, seed=0
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.02), loss, metrics=["accuracy"])
    model.fit(preprocessor.dataset(shapes["train"], 16, shuffle=True), epochs=12, verbose=0)

    new = [dataclasses.replace(e, answers=("teal",)) for e in shapes["test"][:9]]
    test = shapes["test"].with_examples([*new, *shapes["test"][9:]])
    batches = preprocessor.dataset(test, 7)
    answers = [
        preprocessor.answers[index] for index in model.predict(batches, verbose=0).argmax(axis=1)
    ]
    accuracy = kraino.score(test, answers)["accuracy"]
    assert 50 < accuracy <= 80
    assert 100 * model.evaluate(batches, verbose=0)[1] == pytest.approx(accuracy, abs=1e-3)


def test_a_dataset_of_grids_gives_each_question_its_images_grid(shapes):
    preprocessor, rows = kraino.Preprocessor(shapes["train"], "tiny", grid=True), shapes["test"][:7]
    assert preprocessor.sizes[2] == (17, 18)
    inputs, _, _ = next(iter(preprocessor.dataset(rows)))
    assert np.array_equal(inputs["image"], kraino.image_features(rows, "tiny", grid=True))


def test_a_pooled_networks_grid_is_its_vector_then_its_feature_map(shapes, monkeypatch):
    def build():
        pixels = make_pixel_input(8)
        return build_pooled_model(pixels, keras.layers.AveragePooling2D(4)(pixels))

    backbone = Backbone("pooled", 8, "none", build)
    monkeypatch.setitem(BACKBONES, "pooled", Entry("", lambda name, weights: backbone))
    path = shapes["test"][0].path
    (vector,), (grid,) = (kraino.image_features(path, "pooled", grid=g) for g in (False, True))
    quadrants = load_pixels(path, 8).reshape(2, 4, 2, 4, 3).mean(axis=(1, 3)).reshape(4, 3)
    assert grid == pytest.approx(np.vstack([vector, quadrants]), rel=1e-3)


def test_each_epoch_has_a_new_order_and_a_blind_model_needs_no_images(shapes):
    rows = shapes["train"].with_examples(dataclasses.replace(e, path=None) for e in shapes["train"])
    batches = kraino.Preprocessor(rows, None).dataset(rows, 1000, shuffle=True)
    (inputs, first, _), (_, second, _) = (next(iter(batches)) for _ in range(2))
    assert list(inputs) == ["question"]
    assert sorted(first.numpy()) == sorted(second.numpy())
    assert list(first.numpy()) != list(second.numpy())
