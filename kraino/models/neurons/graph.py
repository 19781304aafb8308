"""The "Ask Your Neurons" models inside a SavedModel."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from kraino.data.answers import join_items
from kraino.models.contract import ServedAnswers, Tensor
from kraino.models.encoders.images import BackboneEncoder
from kraino.models.words.graph import WordGraph, gather_per_question
from kraino.text.vocabulary import QUESTION_MARK


class NeuronsGraph(WordGraph):
    def __init__(self, answerer: Any) -> None:
        super().__init__(answerer)
        inputs = answerer.model.input
        self.part_shapes = {"whole": inputs["image"].shape[1:]} if "image" in inputs else {}

    def encode(
        self, resize: Callable[..., Tensor], inputs: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        images = self.answerer.images
        if isinstance(images, BackboneEncoder):
            pixels = resize(images.extractor.backbone.size)
            return {"whole": images.extractor.encode(pixels[None])[0]}
        return {name: resize(shape[0]) for name, shape in self.part_shapes.items()}

    def batch(self, words: Tensor, ids: Tensor, parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if self.answerer.recipe.keep_question_mark:
            ids = tf.concat([ids, tf.fill((ids.nrows(), 1), QUESTION_MARK)], axis=1)
        image = {"image": gather_per_question(parts["whole"], ids)} if self.part_shapes else {}
        return super().batch(words, ids, parts) | image


class GeneratorGraph(NeuronsGraph):
    def answer(self, questions: Tensor, parts: Mapping[str, Tensor], top: int) -> ServedAnswers:
        answers, width = self.answerer.answers, min(top, self.answerer.end_id)
        items, log_probabilities = self.answerer.generate_answers(
            self.make_inputs(questions, parts), top
        )
        texts = tf.gather([*answers.labels, ""], items)
        joined = tf.strings.reduce_join(
            tf.ragged.boolean_mask(texts, items != self.answerer.end_id),
            axis=1,
            separator=join_items(["", ""], answers.separator),
        )
        top_answers, confidences = (
            tf.reshape(x, (-1, width)) for x in (joined, tf.exp(log_probabilities))
        )
        return ServedAnswers(top_answers, confidences, self.has_known_tokens(questions))
