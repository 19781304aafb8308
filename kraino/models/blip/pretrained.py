"""The pretrained BLIP for question answering: its files, its tokenizer and its five networks."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kraino.backbones.backbone import Backbone
from kraino.backbones.downloads import ensure_snapshot
from kraino.core.errors import KrainoError
from kraino.core.files import compute_file_digest, compute_value_digest, read_json
from kraino.models.blip.tokenizer import BlipTokenizer
from kraino.runtime.network import Network

if TYPE_CHECKING:
    import keras

REPOSITORY = "Salesforce/blip-vqa-base"
REVISION = "787b3d35d57e49572baabd22884b3d5a05acf072"
IMAGE_SIZE = 384
# The SHA-256 of the published weights, by which a copy of them is known.
DIGEST = "33786eed34def0c95fa948128cb4386be9b9219aa2c2e25f1c9c744692121bb7"

_FILES = ["config.json", "model.safetensors", "vocab.txt"]
# Part of the compiled networks' keys: increment it whenever network.py's graphs change.
_GRAPHS_VERSION = 3


class PretrainedBlip:
    """Nothing is downloaded, built or compiled until it is first used.

    Args:
        weights: A directory with a copy of the repository. By default it is downloaded.
        precision: The numeric precision of the networks.

    Attributes:
        backbone: The image encoder. The other networks are described in network.py.
    """

    def __init__(self, weights: Path | None = None, precision: str = "auto") -> None:
        self._weights = weights
        size, identity = IMAGE_SIZE, f"{REPOSITORY}@{REVISION}"
        if weights is not None:
            if not (all((weights / file).is_file() for file in _FILES) and self._is_blip()):
                raise KrainoError(
                    f"{weights} is not a copy of {REPOSITORY}: "
                    f"a directory with {', '.join(_FILES)}."
                )
            size = self._config["vision_config"]["image_size"]
            if compute_file_digest(weights / "model.safetensors") != DIGEST:
                identity = compute_value_digest(
                    [compute_file_digest(weights / file) for file in _FILES]
                )
        self.backbone = Backbone(
            "blip",
            size,
            identity,
            build=self._build_pooled,
            build_grid=functools.partial(self._build_model, "image_encoder"),
            xla=True,
            bfloat16=True,
            int8=True,
        )
        self.precision = self.backbone.precision(precision)
        self.image_memory = self._make_network("image_memory")
        self.question_encoder = self._make_network("question_encoder")
        self.decoder = self._make_network("decoder")
        self.output_layer = self._make_network("output_layer")

    @functools.cached_property
    def folder(self) -> Path:
        return self._weights or ensure_snapshot(REPOSITORY, REVISION, _FILES)

    @functools.cached_property
    def tokenizer(self) -> BlipTokenizer:
        positions = self._config["text_config"]["max_position_embeddings"]
        return BlipTokenizer(self.folder / "vocab.txt", positions)

    @functools.cached_property
    def _config(self) -> dict[str, Any]:
        return read_json(self.folder / "config.json")

    def _is_blip(self) -> bool:
        return isinstance(self._config, dict) and self._config.get("model_type") == "blip"

    def _make_network(self, name: str) -> Network:
        return Network(
            functools.partial(self._build_model, name),
            compute_value_digest([self.backbone.weights_id, name, _GRAPHS_VERSION]),
            precision=self.precision,
            name=f"blip's {name.replace('_', ' ')}",
        )

    def _build_model(self, name: str) -> keras.Model:
        from kraino.models.blip import network

        return getattr(network, f"build_{name}")(self.folder)

    def _build_pooled(self) -> keras.Model:
        from kraino.backbones.layers import build_pooled_model

        grid = self._build_model("image_encoder")
        return build_pooled_model(grid.input, grid.output)
