"""A `PooledClassifier` inside a TensorFlow graph."""

from collections.abc import Callable, Mapping

import tensorflow as tf

from kraino.features.extraction import Extractor
from kraino.features.pooling import pool_grids
from kraino.models.contract import Tensor
from kraino.models.serving.classifier import ClassifierGraph
from kraino.models.serving.text import Tokenizer


class PooledGraph(ClassifierGraph):
    def __init__(self, extractor: Extractor, pooled_shape: tuple[int, ...]) -> None:
        self._extractor, self.tokenizer = extractor, Tokenizer()
        self.part_shapes = {"pooled": pooled_shape}

    def encode(
        self, resize: Callable[..., Tensor], inputs: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        # In a blend, an earlier part may have run the backbone already.
        if "pooled" in inputs:
            return {}
        if "whole" in inputs:
            return {"pooled": pool_grids(inputs["whole"][None])[0]}
        grids = self._extractor.encode(resize(self._extractor.backbone.size)[None])
        return {"pooled": pool_grids(grids)[0]}

    def gather_pooled(self, questions: Tensor, parts: Mapping[str, Tensor]) -> Tensor:
        """Return each question's pooled image, where one image may serve all questions."""
        pooled = parts["pooled"]
        return tf.gather(pooled, tf.range(tf.size(questions)) % tf.shape(pooled)[0])
