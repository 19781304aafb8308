import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from tiny_blip import write_tiny_blip

import kraino
from kraino.models.recipe import get_setting_fields
from kraino.models.registry import MODELS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SHARED = Path(os.environ.get("KRAINO_TEST_DATA", Path(__file__).parents[2] / "shared"))

STORED = Path(__file__).parent / "stored" / "format-1"
RELEASED_MODELS = ("refined", "original", "question-only", "fda", "grounded")

# The tests run in two processes, and small models gain nothing from more threads.
os.environ.update(TF_NUM_INTRAOP_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

# Small enough that tracing, not arithmetic, is most of a training's time.
SMALL = {
    "embedding_size": 8,
    "hidden_size": 12,
    "epochs": 2,
    "refit": False,
    "weight_averaging": 0.5,
}


@pytest.fixture(scope="session", autouse=True)
def _private_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KRAINO_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("KRAINO_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip(f"real data is not in {SHARED}; set KRAINO_TEST_DATA")
    return SHARED


@pytest.fixture(scope="session")
def shapes_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    kraino.draw_shapes(folder, train=60, test=15)
    return folder


@pytest.fixture(scope="session")
def shapes(shapes_folder):
    return kraino.load_dataset(shapes_folder / "shapes.csv")


@pytest.fixture(scope="session")
def tiny_blip(tmp_path_factory):
    """The settings that put a small random BLIP in the real one's place."""
    folder = write_tiny_blip(tmp_path_factory.mktemp("blip"))
    return {"backbone_weights": folder, "precision": "float32"}


@pytest.fixture(scope="session")
def small_settings(tiny_blip):
    """Returns the settings under which a model trains quickly, and with no download."""

    def get_settings(model, **changes):
        settings = SMALL | {"backbone": "tiny", "mirror": "off"}
        if model == "question-only" or "image_features" in changes:
            del settings["backbone"]
        if model == "blip":
            settings |= tiny_blip
        if model == "blend":
            settings |= {"blip_weights": tiny_blip["backbone_weights"], "precision": "float32"}
        own = get_setting_fields(MODELS[model].recipe)
        small = {name: value for name, value in settings.items() if name in own}
        return small | changes

    return get_settings


@pytest.fixture(scope="session")
def train_small(small_settings):
    def train(data, model="refined", **changes):
        return kraino.train(data, model, **small_settings(model, **changes))

    return train


@pytest.fixture(scope="session")
def shapes_run(shapes, train_small, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "shapes"
    return train_small(shapes, out=out, epochs=12, hidden_size=32, learning_rate=0.02, dropout=0.1)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    return kraino.draw_scenes(tmp_path_factory.mktemp("scenes"), train=80, test=30)


@pytest.fixture(scope="session")
def stored():
    """Opens the small stored run of a model."""
    return functools.cache(lambda model: kraino.load(STORED / model))


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command line in this process, and gives what a real process would."""
    from kraino.app.cli import main

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["kraino", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(arguments, stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def python(tmp_path):
    """Runs a fresh interpreter, outside the checkout."""

    def run(*arguments, **environment):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=os.environ | environment,
            check=False,
            timeout=1800,
        )

    return run
