"""A word answerer inside a TensorFlow graph."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from kraino.models.contract import Tensor
from kraino.models.serving.classifier import ClassifierGraph
from kraino.models.serving.text import Tokenizer, build_lookup_table
from kraino.text.vocabulary import PADDING, UNKNOWN


class WordGraph(ClassifierGraph):
    """Tokenises in the graph, and then runs the answerer's own code on the tensors."""

    def __init__(self, answerer: Any) -> None:
        self.answerer = answerer
        self.tokenizer, self._ids = Tokenizer(), build_lookup_table(answerer.words.words, UNKNOWN)
        self.resources: list[object] = [self.tokenizer, self._ids]

    def logits(self, questions: Tensor, parts: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        return self.answerer.logits(self.make_inputs(questions, parts)), None

    def has_known_tokens(self, questions: Tensor) -> Tensor:
        return tf.reduce_any(
            self._lookup_word_ids(self.tokenizer.words(questions)) != UNKNOWN, axis=1
        )

    def make_inputs(self, questions: Tensor, parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
        words = self.tokenizer.words(questions)
        return self.batch(words, self._lookup_word_ids(words), parts)

    def batch(self, words: Tensor, ids: Tensor, parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the network's inputs for ragged `words` and `ids`, like `WordInputs.batch`."""
        return {"question": ids.to_tensor(PADDING)}

    def _lookup_word_ids(self, words: Tensor) -> Tensor:
        return words.with_values(self._ids.lookup(words.values))


def gather_per_question(part: Tensor, ids: Tensor) -> Tensor:
    """Return one row of `part` per question. `part` has one row each, or one for all."""
    return tf.gather(part, tf.range(tf.cast(ids.nrows(), "int32")) % tf.shape(part)[0])
