"""Backbones that keras-hub loads: Hugging Face repositories, its own presets, and directories."""

import contextlib
import dataclasses
import functools
import importlib.metadata
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kraino.backbones.backbone import Backbone, Labeller
from kraino.backbones.downloads import (
    KERAS_HUB_FILES,
    ensure_snapshot,
    record_file_use,
    resolve_commit,
)
from kraino.core.errors import KrainoError
from kraino.core.files import compute_file_digest, compute_value_digest, read_json, write_json
from kraino.core.paths import get_home_directory
from kraino.runtime.backend import start_backend

if TYPE_CHECKING:
    import keras

SIZE = 224
_TABLES = Path("compiled", "keras-hub.json")


@dataclasses.dataclass(frozen=True)
class Published:
    """One commit of a repository.

    Attributes:
        digest: The digest of its files, by which a copy in a directory is recognised.
        timm_resnet: Whether it is one of timm's ResNets, which support any size, int8 and labels.
    """

    repository: str
    commit: str
    digest: str
    timm_resnet: bool = False

    def backbone(self, name: str, weights: Path | None) -> Backbone:
        if weights is not None and not weights.is_dir():
            raise KrainoError(
                f"The weights of {name} must be a directory: a copy of {self.repository}."
            )
        digest = _compute_directory_digest(weights) if weights else self.digest
        ids = [f"{self.repository}@{self.commit}", digest] if digest == self.digest else [digest]

        def get_directory() -> str:
            return str(weights or ensure_snapshot(self.repository, self.commit))

        return _make_backbone(name, ids, get_directory, self.timm_resnet)


def load_from_repository(repository: str, revision: str) -> Backbone:
    """Download a repository. The backbone's name contains the commit, never a branch."""
    commit = resolve_commit(repository, revision)
    other_ids = dict.fromkeys(f"{repository}@{ref}" for ref in (commit, revision))
    return load_from_directory(
        f"hf://{repository}@{commit}", ensure_snapshot(repository, commit), *other_ids
    )


def load_from_directory(name: str, directory: Path, *other_ids: str) -> Backbone:
    """Read a preset or a copy of a repository from `directory`."""
    if not (directory / "config.json").is_file():
        raise KrainoError(f"The weights of {name} must be a directory with config.json in it.")
    # Of the timm architectures that keras-hub converts, only ResNets call their classifier so.
    timm = read_json(directory / "config.json").get("pretrained_cfg", {})
    ids = [_compute_directory_digest(directory), *other_ids]
    return _make_backbone(name, ids, lambda: str(directory), timm.get("classifier") == "fc")


def load_from_preset(name: str, preset: str) -> Backbone:
    """Find one of keras-hub's own presets, whose table pins a version of the weights."""
    handles = _load_keras_hub_tables()["presets"]
    if preset not in handles:
        raise KrainoError(f"keras-hub has no preset {preset!r}. See keras.io/keras_hub/presets.")
    return _make_backbone(name, [handles[preset]], lambda: preset)


def _load_keras_hub_tables() -> dict[str, Any]:
    """Return keras-hub's presets and ImageNet's names, cached since importing it takes seconds."""
    path = get_home_directory() / _TABLES
    # An export has the file, and no keras-hub.
    installed = [package.version for package in importlib.metadata.distributions(name="keras-hub")]
    with contextlib.suppress(OSError, KrainoError):
        if installed[:1] in ([], [(tables := read_json(path))["version"]]):
            record_file_use(_TABLES, path)
            return tables
    start_backend()
    import keras_hub

    presets = keras_hub.models.Backbone.presets
    classes = keras_hub.utils.decode_imagenet_predictions(np.eye(1000), top=1)
    tables = {
        "version": installed[0],
        "presets": {preset: metadata.get("kaggle_handle") for preset, metadata in presets.items()},
        "imagenet": [top_class[0][0].replace("_", " ") for top_class in classes],
    }
    # Where the cache cannot be written, the next process imports keras-hub again.
    with contextlib.suppress(OSError, KrainoError):
        write_json(path, tables)
    return tables


def _compute_directory_digest(directory: Path) -> str:
    paths = [directory / file for file in KERAS_HUB_FILES]
    return compute_value_digest([compute_file_digest(path) for path in paths if path.is_file()])


def _make_backbone(
    name: str, ids: list[str], preset: Callable[[], str], timm_resnet: bool = False
) -> Backbone:
    backbone = Backbone(
        name, SIZE, ids[0], lambda: _build_model(preset(), SIZE), other_ids=(*ids[1:],)
    )
    if not timm_resnet:
        return backbone

    # timm's ResNets take images of any size, and their files hold ImageNet's classifier.
    def at_size(size: int) -> Backbone:
        return dataclasses.replace(
            backbone,
            size=size,
            build=lambda: _build_model(preset(), size),
            bfloat16=True,
            int8=True,
            labeller=_ImageNetLabeller(preset),
            at_size=at_size,
        )

    return at_size(SIZE)


class _ImageNetLabeller(Labeller):
    def __init__(self, get_directory: Callable[[], str]) -> None:
        self._get_directory = get_directory

    @functools.cached_property
    def names(self) -> list[str]:
        return _load_keras_hub_tables()["imagenet"]

    def label(self, features: np.ndarray) -> list[str]:
        import safetensors

        with safetensors.safe_open(
            Path(self._get_directory()) / "model.safetensors", "numpy"
        ) as tensors:
            logits = features @ tensors.get_tensor("fc.weight").T + tensors.get_tensor("fc.bias")
        if logits.shape[1] != len(self.names):
            raise KrainoError("Found boxes need a backbone trained on ImageNet's 1,000 classes.")
        return [self.names[top_class] for top_class in logits.argmax(axis=1)]


def _build_model(preset: str, size: int) -> keras.Model:
    start_backend()
    import keras_hub

    from kraino.backbones.layers import build_pooled_model, make_pixel_input

    pixels = make_pixel_input(size)
    try:
        network = keras_hub.models.Backbone.from_preset(preset, image_shape=(size, size, 3))
        images = _preprocess(pixels, preset)
        output = network({"images": images} if isinstance(network.input, dict) else images)
    except Exception as error:
        raise KrainoError(
            f"keras-hub could not load {preset} as an image backbone: {error}"
        ) from None
    return build_pooled_model(pixels, output)


def _preprocess(pixels: keras.KerasTensor, preset: str) -> keras.KerasTensor:
    """Scale pixels as the preset's config specifies, without its centre crop."""
    import keras
    import keras_hub

    from kraino.backbones.layers import standardize

    directory = Path(preset)
    if (directory / "preprocessor_config.json").is_file():
        config = read_json(directory / "preprocessor_config.json")
        return standardize(pixels, config["image_mean"], config["image_std"])
    if (directory / "config.json").is_file():
        config = read_json(directory / "config.json")
        if "pretrained_cfg" in config:
            return standardize(
                pixels, config["pretrained_cfg"]["mean"], config["pretrained_cfg"]["std"]
            )
    converter = keras_hub.layers.ImageConverter.from_preset(preset)
    scale = 1.0 if converter.scale is None else converter.scale
    return keras.layers.Rescaling(scale, converter.offset or 0.0, name="standardize")(pixels)
