"""`ridge` inside a SavedModel."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import tensorflow as tf

from kraino.models.contract import Tensor
from kraino.models.pooled.graph import PooledGraph
from kraino.models.ridge.ngrams import BUCKET_COUNT, NGRAM_LENGTH, PADDING_WIDTH
from kraino.models.serving.text import build_lookup_table

if TYPE_CHECKING:
    from kraino.models.ridge.answerer import RidgeAnswerer


class RidgeGraph(PooledGraph):
    def __init__(self, answerer: RidgeAnswerer) -> None:
        super().__init__(answerer.images.extractor, answerer.weights.mean.shape)
        self.answerer, self._encoder = answerer, answerer.ngram_encoder
        self._ngram_ids = build_lookup_table(self._encoder.ngrams, len(self._encoder.ngrams))
        self._word_ids = build_lookup_table(sorted(answerer.words), -1)
        self.resources = [self.tokenizer, self._ngram_ids, self._word_ids]

    def logits(self, questions: Tensor, parts: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        return self.answerer.compute_logits(*self._compute_cosines(questions, parts)), None

    def detect_regimes(self, questions: Tensor, parts: Mapping[str, Tensor]) -> Tensor:
        return self.answerer.compute_regimes(*self._compute_cosines(questions, parts))

    def has_known_tokens(self, questions: Tensor) -> Tensor:
        words = self.tokenizer.words(questions)
        return tf.reduce_any(words.with_values(self._word_ids.lookup(words.values) >= 0), axis=1)

    def _compute_cosines(
        self, questions: Tensor, parts: Mapping[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        characters = tf.strings.unicode_split(self.tokenizer.join_words(questions), "UTF-8")
        ngrams = tf.strings.ngrams(
            characters, NGRAM_LENGTH, separator="", pad_values=" ", padding_width=PADDING_WIDTH
        )
        ids, encoder = self._ngram_ids.lookup(ngrams.values), self._encoder
        indices = [tf.cast(ngrams.value_rowids(), "int32"), tf.gather(encoder.buckets, ids)]
        sums = tf.scatter_nd(
            tf.stack(indices, axis=1),
            tf.gather(encoder.weights, ids),
            [tf.size(questions), BUCKET_COUNT + 1],
        )
        pooled = self.gather_pooled(questions, parts)
        return self.answerer.compute_cosines(encoder.normalize_sums(sums), pooled)
