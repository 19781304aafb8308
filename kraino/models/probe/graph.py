"""`probe` inside a SavedModel."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from kraino.models.contract import Tensor
from kraino.models.pooled.graph import PooledGraph
from kraino.models.serving.text import build_lookup_table

if TYPE_CHECKING:
    from kraino.models.probe.answerer import ProbeAnswerer


class ProbeGraph(PooledGraph):
    def __init__(self, answerer: ProbeAnswerer) -> None:
        super().__init__(answerer.images.extractor, answerer.weights.mean.shape)
        self.answerer, self._table = (
            answerer,
            build_lookup_table(answerer.questions, len(answerer.questions)),
        )
        self.resources = [self.tokenizer, self._table]

    def logits(self, questions: Tensor, parts: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        pooled = self.gather_pooled(questions, parts)
        return self.answerer.compute_logits(self._lookup_questions(questions), pooled), None

    def has_known_tokens(self, questions: Tensor) -> Tensor:
        return self._lookup_questions(questions) < len(self.answerer.questions)

    def _lookup_questions(self, questions: Tensor) -> Tensor:
        return self._table.lookup(self.tokenizer.join_words(questions))
