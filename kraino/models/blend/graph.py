"""A blend inside a SavedModel."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import tensorflow as tf

from kraino.models.contract import Tensor
from kraino.models.serving.classifier import ClassifierGraph

if TYPE_CHECKING:
    from kraino.models.blend.answerer import BlendAnswerer


class BlendGraph(ClassifierGraph):
    def __init__(self, answerer: BlendAnswerer) -> None:
        self.answerer = answerer
        self._graphs = {
            name: graph
            for name, part in answerer.parts.items()
            if isinstance(graph := part.build_serving_graph(), ClassifierGraph)
        }
        graphs = self._graphs.values()
        self.part_shapes = {n: shape for graph in graphs for n, shape in graph.part_shapes.items()}
        self.resources = [resource for graph in graphs for resource in graph.resources]

    def encode(
        self, resize: Callable[..., Tensor], inputs: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        encoded: dict[str, Tensor] = {}
        for graph in self._graphs.values():
            encoded |= graph.encode(resize, {**inputs, **encoded})
        return encoded

    def logits(self, questions: Tensor, parts: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        results = {name: graph.logits(questions, parts) for name, graph in self._graphs.items()}
        own_answers = next(
            (answers for _, answers in results.values() if answers is not None), None
        )
        regimes = [graph.detect_regimes(questions, parts) for graph in self._graphs.values()]
        logits = {name: pair[0] for name, pair in results.items()}
        return self.answerer.mix_logits(logits, tf.reduce_max(regimes, axis=0)), own_answers

    def has_known_tokens(self, questions: Tensor) -> Tensor:
        understood = False
        for graph in self._graphs.values():
            understood = graph.has_known_tokens(questions) | understood
        return understood
