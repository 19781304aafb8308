"""Copies of a grounded model that can also score answers that were not in training."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np

from kraino.models.encoders.text import TextSpace
from kraino.models.grounded.embeddings import encode_boundary_words
from kraino.models.grounded.layers import SHARPNESS
from kraino.models.grounded.network import build_grounded, get_embeddings
from kraino.models.grounded.settings import GroundedRecipe
from kraino.runtime.arrays import l2_normalize, log_softmax
from kraino.text.vocabulary import Vocabulary


class AnswerExtender:
    """Adds answers to a model, after its own.

    A new answer is matched against the patches like any other. Its column of the classifier,
    which is untrained, is a similarity-weighted mean of the known answers' columns.
    """

    def __init__(
        self, model: keras.Model, recipe: GroundedRecipe, space: TextSpace, words: Vocabulary
    ) -> None:
        self._model, self._recipe, self._space, self._words = model, recipe, space, words
        self._embeddings, self._weights = get_embeddings(model), model.get_weights()
        # Building takes seconds and assigning weights does not, so each width is built once.
        self._by_count: dict[int, keras.Model] = {}

    def add_answers(self, labels: Sequence[str]) -> keras.Model:
        """Return an extended model. The next call with as many labels mutates the same one."""
        old = self._embeddings
        added = l2_normalize(self._space.embed(labels) - old.centre)
        new = dataclasses.replace(
            old,
            answers=np.vstack([old.answers, added]),
            answer_words=np.hstack([old.answer_words, encode_boundary_words(labels, self._words)]),
        )
        is_new = len(labels) not in self._by_count
        if is_new:
            shape = self._model.input["image"].shape[1:]
            self._by_count[len(labels)] = build_grounded(self._recipe, new, shape)
        extended = self._by_count[len(labels)]
        similarity = np.exp(log_softmax(added @ old.answers.T * SHARPNESS / 2)).T
        for variable, trained in zip(extended.weights, self._weights, strict=True):
            if variable.shape == trained.shape:
                if is_new:
                    variable.assign(trained)
            elif variable.trainable:
                variable.assign(np.concatenate([trained, trained @ similarity], axis=-1))
            else:
                variable.assign(new.answer_words if trained.dtype.kind == "i" else new.answers.T)
        return extended
