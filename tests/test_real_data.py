"""Slow checks with pretrained weights and the real DAQUAR."""

import numpy as np
import pytest

import kraino
from kraino.backbones import get_backbone
from kraino.core.paths import find_shipped_runs
from kraino.features.extraction import Extractor

pytestmark = pytest.mark.slow

# The last features of some pixels in timm and transformers: see benchmarks/check_backbones.py.
VECTORS = {"resnet50": [0, 0.0381, 0], "siglip": [-0.0935, 0.4494, -0.2097]}
PATCHES = {
    "siglip": [-0.2113, 0.0762, 0.2517],
    "siglip-384": [-0.1673, -0.8523, -0.8043],
    "siglip2": [0.126, 0.5946, 0.8512],
}
TEXTS = {
    "siglip": [1.0464, 0.5683, -0.6275],
    "siglip-384": [0.9916, 0.583, -0.5821],
    "siglip2": [0.1534, -0.3163, -0.0983],
}


@pytest.fixture(scope="module")
def daquar(shared):
    return kraino.load_dataset(shared / "data/daquar")


def features(name, **options):
    backbone, rng = get_backbone(name), np.random.RandomState(0)
    cells = backbone.size // 32
    blocks = rng.randint(0, 200, (2, cells, cells, 3)).repeat(32, axis=1).repeat(32, axis=2)
    pixels = (blocks + rng.randint(0, 56, blocks.shape)).astype(np.uint8)
    return Extractor(backbone, **options).encode(pixels).astype(np.float32)


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


@pytest.mark.parametrize("name", VECTORS)
def test_backbones_give_pytorchs_features(name):
    assert features(name, precision="float32")[-1, -3:] == pytest.approx(VECTORS[name], abs=3e-4)


@pytest.mark.parametrize("name", PATCHES)
def test_siglips_patches_and_texts_are_pytorchs(name):
    patch = features(name, grid=True, precision="float32")[-1, -1]
    assert patch[-3:] == pytest.approx(PATCHES[name], abs=1e-3)
    text = get_backbone(name).text("float32").embed(["Man's night-stand"])
    assert text[0, -3:] == pytest.approx(TEXTS[name], abs=1e-3)


@pytest.mark.parametrize("name", VECTORS)
@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_fewer_bits_keep_a_photos_features(daquar, name, precision):
    photos = [daquar["train"][row].path for row in (0, 3000)]
    exact, ours = (
        Extractor(get_backbone(name), grid=True, precision=p).features(photos).astype(np.float32)
        for p in ("float32", precision)
    )
    assert cosines(ours, exact).mean() > 0.994
    assert cosines(ours, exact[::-1]).mean() < 0.9


def test_refined_learns_daquar(daquar, shared):
    vectors = shared / "data/glove/glove.6B.50d.subset.txt"
    run = kraino.train(daquar, "refined", word_vectors=vectors, epochs=12, refit=False)
    assert run.scores["validation"]["accuracy"] > 20
    assert run.ask(daquar["test"][0].path, "what is behind the giraffe").unknown_words == ()


def test_the_shipped_refined_model_answers(daquar):
    assert (
        sum(path.stat().st_size for path in find_shipped_runs()["daquar-refined"].iterdir()) < 15e6
    )
    scores = kraino.load("daquar-refined").evaluate(daquar["test"][:600])
    assert scores["accuracy"] > 19
    assert scores["trained_on"] == 0


def test_the_shipped_model_answers(daquar):
    assert sum(path.stat().st_size for path in find_shipped_runs()["daquar"].iterdir()) < 20e6
    scores = kraino.load("daquar").evaluate(daquar["test"][::28][:200])
    assert (scores["questions"], scores["trained_on"]) == (200, 0)
    assert scores["accuracy"] > 31
