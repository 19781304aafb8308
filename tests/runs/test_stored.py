"""What an earlier version stored must open in this one, and answer as it did."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import kraino
from kraino.backbones import get_backbone
from kraino.core.paths import find_shipped_runs
from kraino.features.decoding import load_pixels
from kraino.features.extraction import Extractor
from kraino.models.registry import MODELS
from kraino.runs.storage import FORMAT_VERSION, read

FORMATS = sorted((Path(__file__).parents[1] / "stored").iterdir())
RUNS = [path.parent for folder in FORMATS for path in sorted(folder.glob("*/manifest.json"))]
CACHES = [folder for folder in FORMATS if (folder / "features").is_dir()]
SHIPPED = {
    "daquar": (["whole", "mirrored"], (1, 197, 768), [("3", 0.27163), ("garbage_bin", 0.08034)]),
    "daquar-refined": (["whole"], (1, 2048), [("2", 0.47441), ("table", 0.28948)]),
}


def test_each_model_is_stored_in_the_current_format():
    names = {run.name for run in RUNS if run.parent.name == f"format-{FORMAT_VERSION}"}
    assert names == set(MODELS)


@pytest.mark.parametrize("folder", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_a_stored_run_answers_as_it_did(folder, tiny_blip):
    expected = json.loads((folder.parent / "answers.json").read_bytes())[folder.name]
    run = kraino.load(folder, **tiny_blip if folder.name == "blip" else {})
    for reply in run.ask(folder.parent / "picture.png", list(expected)):
        answer, confidence = expected[reply.question]
        assert reply.top[0] == (answer, pytest.approx(confidence, abs=5e-3))


@pytest.mark.parametrize("folder", CACHES, ids=lambda folder: folder.name)
def test_a_stored_cache_is_read(folder, empty_home, capsys):
    shutil.copytree(folder / "features", empty_home / "features")
    extractor, picture = Extractor(get_backbone("tiny")), folder / "picture.png"
    cached = extractor.features([picture])
    assert "Encoding" not in capsys.readouterr().err
    assert cached == pytest.approx(extractor.encode(load_pixels(picture, 64)[None]), abs=1e-3)


@pytest.mark.parametrize("model", ["grounded", "fda"])
def test_a_released_run_is_saved_whole_in_the_current_format(model, tmp_path):
    folder, picture = FORMATS[0] / model, FORMATS[0] / "picture.png"
    before = {path: path.read_bytes() for path in folder.iterdir()}
    (old := kraino.load(folder)).save(tmp_path)
    new = kraino.load(tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_bytes())["format_version"] == FORMAT_VERSION
    assert (new.recipe, new.history, new.scores) == (old.recipe, old.history, old.scores)
    assert new.ask(picture, "where is it") == old.ask(picture, "where is it")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_stored_blip_head_reads_punctuation_as_it_was_trained(tiny_blip):
    run = kraino.load(FORMATS[1] / "blip", **tiny_blip)
    image = kraino.EncodedImage({"blip_tokens": np.zeros(1)})
    (tokens,) = run.answerer.encode_questions(image, ["Name it."]).tokens
    assert tokens.tolist() == run.answerer.blip.tokenizer.encode_question("Name it.").tolist()


def test_a_stored_run_keeps_the_unscaled_efficientnet_of_its_training(tmp_path):
    manifest_path = shutil.copytree(FORMATS[1] / "refined", tmp_path / "run") / "manifest.json"
    manifest = json.loads(manifest_path.read_bytes())
    for weights, expected in ((None, "efficientnetb0"), ("b0.h5", "efficientnetb0-unscaled")):
        manifest["recipe"] |= {"backbone": "efficientnetb0", "backbone_weights": weights}
        manifest_path.write_text(json.dumps(manifest))
        assert read(manifest_path.parent).recipe.backbone == expected


def test_only_the_shipped_runs_leave_their_float_features(tmp_path):
    shutil.copytree(find_shipped_runs()["daquar-refined"], tmp_path / "mine")
    assert kraino.load(tmp_path / "mine").recipe.precision == "float"
    assert kraino.load("daquar-refined").recipe.precision == "auto"
    assert kraino.load("daquar-refined", precision="float").recipe.precision == "float"


@pytest.mark.parametrize("name", SHIPPED)
def test_the_shipped_weights_answer_as_when_they_were_released(name):
    """The features are made up, so that no backbone is needed."""
    parts, shape, expected = SHIPPED[name]
    rng = np.random.RandomState(0)
    dtype = np.float16 if len(shape) > 2 else np.float32
    image = kraino.EncodedImage({part: rng.rand(*shape).astype(dtype) for part in parts})
    replies = kraino.load(name).ask(image, ["how many chairs are there", "what is left of the bed"])
    assert [reply.top[0] for reply in replies] == [
        (answer, pytest.approx(confidence, abs=1e-4)) for answer, confidence in expected
    ]
