"""The interface of a backbone, of its text tower and of its classifier."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from kraino.core.files import compute_value_digest
from kraino.runtime.backend import start_backend
from kraino.runtime.network import Network
from kraino.runtime.precision import resolve_precision

if TYPE_CHECKING:
    import keras
    import numpy as np


class TextTower(abc.ABC):
    """Embeds words in the space of a backbone's grid.

    Attributes:
        key: Differs whenever the embeddings would, for the same weights.
        network: The network that computes the embeddings, if any.
    """

    key: str
    network: Network | None = None

    @abc.abstractmethod
    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return one vector per text."""

    @abc.abstractmethod
    def list_common_words(self) -> list[str]:
        """Return English words, most frequent first."""


class Labeller(abc.ABC):
    """A backbone's pretrained classifier."""

    @property
    @abc.abstractmethod
    def names(self) -> Sequence[str]: ...

    @abc.abstractmethod
    def label(self, features: np.ndarray) -> list[str]:
        """Return the most probable class name for each row of the backbone's features."""


@dataclasses.dataclass(frozen=True)
class Backbone:
    """A pretrained network that maps an image to one vector, and its optional capabilities.

    Attributes:
        name: The name that `get_backbone` resolves to this backbone and these weights.
        size: The side of the square that the whole image is resized to.
        weights_id: Differs whenever the weights do. Runs store it, and caches are keyed by it.
        build: Builds a new model from RGB values in [0, 255], of shape (batch, size, size, 3),
            to features. The backbone's own preprocessing is inside.
        build_grid: Likewise, to (batch, 1 + patches, width): the whole image, then its patches.
        text: Returns the text tower for a precision setting. It embeds words in the grid's space.
        xla: Whether XLA speeds the network up.
        bfloat16: Whether the network can be built under that Keras policy.
        int8: Whether the network keeps its accuracy with int8 weights.
        labeller: Maps features to class names.
        at_size: Returns the same backbone for images of another size, if it takes any.
        last_block_follows: The name of the layer that the last block reads. Without it, as for a
            repository of any architecture, the block is found from the model's structure.
        other_ids: Aliases of `weights_id`, which runs and caches may hold.
    """

    name: str
    size: int
    weights_id: str
    build: Callable[[], keras.Model]
    build_grid: Callable[[], keras.Model] | None = None
    text: Callable[[str], TextTower] | None = None
    xla: bool = False
    bfloat16: bool = False
    int8: bool = False
    labeller: Labeller | None = None
    at_size: Callable[[int], Backbone] | None = None
    last_block_follows: str | None = None
    other_ids: tuple[str, ...] = ()

    def has_weights(self, identity: str) -> bool:
        """Return whether the stored weights ID `identity` refers to these weights."""
        return identity in (self.weights_id, *self.other_ids)

    def precision(self, setting: str = "auto") -> str:
        """Return the compute dtype: "int8", "bfloat16" or "float32"."""
        resolved = resolve_precision(setting, int8=self.int8)
        return "float32" if resolved == "bfloat16" and not self.bfloat16 else resolved

    def network(self, *, grid: bool = False, precision: str = "auto") -> Network:
        """Return the frozen network, from pixels to a vector or, if it has one, to a grid."""
        build_grid = self.build_grid if grid else None
        return Network(
            build_grid or self.build,
            compute_value_digest([self.name, self.weights_id, self.size, build_grid is not None]),
            precision=self.precision(precision),
            xla=self.xla,
            name=self.name,
        )

    def build_trainable_model(self, part: str) -> keras.Model:
        """Build a model in which "all" layers train, or the "last_block" and what follows it."""
        start_backend()
        from kraino.backbones.freezing import freeze_layers

        model = self.build()
        freeze_layers(model, part, self.last_block_follows)
        return model


def prepare(backbone: Backbone) -> None:
    """Download a backbone's weights, and compile what its first use would compile."""
    text = backbone.text("auto").network if backbone.text else None
    for network in filter(None, (backbone.network(grid=True), text)):
        network.prepare()
