"""`blip` inside a SavedModel."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import tensorflow as tf

from kraino.models.blip.graph_tokenizer import GraphTokenizer
from kraino.models.blip.inputs import PART
from kraino.models.blip.reading import MAX_ANSWER_LENGTH, QuestionEncoding, QuestionFeatures
from kraino.models.contract import ServedAnswers, ServingGraph, Tensor
from kraino.models.serving.classifier import ClassifierGraph

if TYPE_CHECKING:
    from kraino.models.blip.answerer import BlipAnswerer
    from kraino.models.blip.head_answerer import HeadAnswerer


class BlipGraph(ServingGraph):
    def __init__(self, answerer: BlipAnswerer) -> None:
        self._blip, self._extractor = answerer.blip, answerer.encoder.extractor
        self._tokenizer = GraphTokenizer(self._blip.tokenizer, answerer.recipe.clean_questions)
        self.resources = [self._tokenizer]
        self.part_shapes = {PART: self._extractor.network.model.output.shape[1:]}

    def encode(
        self, resize: Callable[..., Tensor], inputs: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        grid = self._extractor.encode(resize(self._blip.backbone.size)[None])[0]
        # A run keeps its grids in float16.
        return {PART: tf.cast(grid, "float16")}

    def answer(self, questions: Tensor, parts: Mapping[str, Tensor], top: int) -> ServedAnswers:
        specs = tf.TensorSpec([1, top, MAX_ANSWER_LENGTH], "int32"), tf.TensorSpec([1, top])
        tokens, answerable = self._tokenizer.encode_questions(questions)
        answers, scores = self._map_questions(
            tokens, parts, lambda encoding: encoding.generate_answers(top), specs
        )
        texts = self._tokenizer.decode(tf.reshape(answers, (-1, MAX_ANSWER_LENGTH)))
        return ServedAnswers(tf.reshape(texts, (-1, top)), tf.exp(scores), answerable)

    def _map_questions[Result](
        self,
        tokens: tf.RaggedTensor,
        parts: Mapping[str, Tensor],
        compute_result: Callable[[QuestionEncoding], Result],
        specs: tuple[tf.TensorSpec, ...],
    ) -> Result:
        """Concatenate each question's `compute_result`. An image's memory is computed once."""
        grids = parts[PART]
        ids, lengths = tokens.to_tensor(), tf.cast(tokens.row_lengths(), "int32")
        # There is one image per question, or one for all.
        rows = tf.reshape(tf.range(tf.size(lengths)), (tf.shape(grids)[0], -1))

        def process_image(image: tuple[Tensor, Tensor]) -> Result:
            grid, image_rows = image
            memory = self._blip.image_memory(grid[None])

            def process_question(row: Tensor) -> Result:
                return compute_result(
                    QuestionEncoding(self._blip, [ids[row, : lengths[row]]], memory)
                )

            return tf.map_fn(
                process_question, image_rows, fn_output_signature=specs, parallel_iterations=1
            )

        results = tf.map_fn(
            process_image,
            (grids, rows),
            fn_output_signature=tf.nest.map_structure(
                lambda spec: tf.TensorSpec([None, *spec.shape], spec.dtype), specs
            ),
            parallel_iterations=1,
        )
        return tf.nest.map_structure(
            lambda x, spec: tf.reshape(x, (-1, *spec.shape[1:])), results, specs
        )


class HeadGraph(ClassifierGraph, BlipGraph):
    answerer: HeadAnswerer

    def __init__(self, answerer: HeadAnswerer) -> None:
        super().__init__(answerer)
        self.answerer = answerer

    def logits(self, questions: Tensor, parts: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        specs = QuestionFeatures(
            tf.TensorSpec([1, self.answerer.model.input["states"].shape[1]]),
            tf.TensorSpec([1, MAX_ANSWER_LENGTH], "int32"),
            tf.TensorSpec([1]),
        )
        tokens = self._tokenizer.encode_questions(questions)[0]
        features = self._map_questions(tokens, parts, QuestionEncoding.features, specs)
        return self.answerer.compute_logits(features), self._tokenizer.decode(features.answers)

    def has_known_tokens(self, questions: Tensor) -> Tensor:
        return self._tokenizer.encode_questions(questions)[1]
