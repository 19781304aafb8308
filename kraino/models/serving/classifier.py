"""A classifier inside a TensorFlow graph."""

import abc
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from kraino.models.contract import ServedAnswers, ServingGraph, Tensor


class ClassifierGraph(ServingGraph):
    """Ranks a classifier's labels with the answerer's own code."""

    answerer: Any

    @abc.abstractmethod
    def logits(self, questions: Tensor, parts: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the logits, and the strings of `Classifier.get_own_answers` or None."""

    @abc.abstractmethod
    def has_known_tokens(self, questions: Tensor) -> Tensor:
        """Return, for each question, whether any of its tokens is in the vocabulary."""

    def detect_regimes(self, questions: Tensor, parts: Mapping[str, Tensor]) -> Tensor:
        """See `Classifier.detect_regimes`."""
        return tf.zeros_like(questions, "int32")

    def answer(self, questions: Tensor, parts: Mapping[str, Tensor], top: int) -> ServedAnswers:
        logits, own_answers = self.logits(questions, parts)
        top_ids, confidences = self.answerer.select_top_labels(logits, top)
        labels = self.answerer.answers.labels
        texts = tf.gather([*labels, ""], top_ids)
        if own_answers is not None:
            texts = tf.where(top_ids < len(labels), texts, own_answers[:, None])
        return ServedAnswers(texts, confidences, self.has_known_tokens(questions))
