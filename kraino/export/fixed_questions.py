"""A sheet's run inside a SavedModel: only its own questions, each with its column's values."""

from collections.abc import Mapping

import tensorflow as tf

from kraino.data.questions import humanize_header
from kraino.models.contract import ServedAnswers, ServingGraph, Tensor
from kraino.models.serving.text import Tokenizer, build_lookup_table
from kraino.text.fixed_questions import FixedQuestions
from kraino.text.tokens import split_words


class FixedQuestionsGraph:
    """Matches a question by its training wording or its column name, but not by a rewording."""

    def __init__(self, fixed: FixedQuestions, tokenizer: Tokenizer) -> None:
        self._questions, self._words = fixed.questions, tokenizer.join_words
        wordings = [(q.question, q.column, humanize_header(q.column)) for q in self._questions]
        # All training wordings come first, so they take precedence over column names.
        texts = [text for kind in zip(*wordings, strict=True) for text in kind]
        values = [f"{n} {value}" for n, q in enumerate(self._questions) for value in q.values]
        self._value_count = len(values)
        self._wordings, self._values = self.resources = [
            build_lookup_table([" ".join(split_words(key)) for key in keys], -1)
            for keys in (texts, values)
        ]

    def problems(self, questions: Tensor) -> Tensor:
        """Return an error message for each question, or "" if it can be answered."""
        suggestions = ", ".join(repr(entry.question) for entry in self._questions)
        return tf.where(
            self._wordings.lookup(self._words(questions)) < 0, f"Ask one of {suggestions}.", ""
        )

    def answer(
        self, graph: ServingGraph, questions: Tensor, parts: Mapping[str, Tensor], top: int
    ) -> ServedAnswers:
        """Rank the values of all columns, and keep those of each question's column."""
        indices = self._wordings.lookup(self._words(questions)) % len(self._questions)
        trained_questions = tf.gather([entry.question for entry in self._questions], indices)
        answers, confidences, _ = graph.answer(trained_questions, parts, self._value_count + 1)
        keys = tf.reshape(tf.strings.as_string(indices)[:, None] + " " + answers, [-1])
        allowed = tf.reshape(self._values.lookup(self._words(keys)) >= 0, tf.shape(answers))
        confidences = tf.where(allowed, tf.maximum(confidences, 1e-30), 0.0)
        confidences = tf.math.divide_no_nan(confidences, tf.reduce_sum(confidences, 1, True))
        best = tf.math.top_k(confidences, tf.minimum(top, tf.shape(answers)[1]))
        answers = tf.gather(tf.where(allowed, answers, ""), best.indices, batch_dims=1)
        return ServedAnswers(answers, best.values)
