"""`grounded` inside a SavedModel."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import tensorflow as tf

from kraino.models.contract import Tensor
from kraino.models.words.graph import WordGraph

if TYPE_CHECKING:
    from kraino.models.grounded.answerer import GroundedAnswerer


class GroundedGraph(WordGraph):
    answerer: GroundedAnswerer

    def __init__(self, answerer: GroundedAnswerer) -> None:
        super().__init__(answerer)
        self._inputs = answerer.images.input_names
        self.part_shapes = dict.fromkeys(self._inputs, answerer.model.input["image"].shape[1:])

    def encode(
        self, resize: Callable[..., Tensor], inputs: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        images = self.answerer.images
        return images.encode_grids(resize(images.extractor.backbone.size))

    def batch(self, words: Tensor, ids: Tensor, parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
        grids = {name: tf.cast(parts[part], "float16") for part, name in self._inputs.items()}
        return super().batch(words, ids, parts) | grids
