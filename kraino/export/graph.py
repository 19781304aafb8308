"""The SavedModel's module and its signatures. `docs/export.md` describes them."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from kraino.export import images
from kraino.export.fixed_questions import FixedQuestionsGraph
from kraino.models.contract import Answerer
from kraino.models.serving.text import Tokenizer
from kraino.text.fixed_questions import FixedQuestions

TOP = 5
Tensors = dict[str, tf.Tensor]
type Signature = tf.types.experimental.ConcreteFunction


def build_saved_module(
    answerer: Answerer[Any], fixed: FixedQuestions | None
) -> tuple[tf.Module, dict[str, Signature]]:
    """Return the module to save, and its signatures.

    The module holds the networks' variables and not their layers, so loading needs no Keras.
    """
    service, module = _Service(answerer, fixed), tf.Module()
    signatures = service.trace_signatures()
    variables = {id(v): v for signature in signatures.values() for v in signature.variables}
    module.resources = [*variables.values(), *service.graph.resources, service.tokenizer]
    module.fixed_questions = service.fixed and service.fixed.resources
    return module, signatures


class _Service:
    """A bad question or image fails its own row only, since a server batches many clients' rows."""

    def __init__(self, answerer: Answerer[Any], fixed: FixedQuestions | None) -> None:
        self._answerer, self.graph = answerer, answerer.build_serving_graph()
        self.tokenizer = Tokenizer()
        self.fixed = fixed and FixedQuestionsGraph(fixed, self.tokenizer)

    def trace_signatures(self) -> dict[str, Signature]:
        image, question = (
            {name: tf.TensorSpec([None], "string")} for name in ("image", "question")
        )
        sizes = [_count_elements(shape) for shape in self.graph.part_shapes.values()]
        width = None if -1 in sizes else sum(sizes)
        encoding = {"encoding": tf.TensorSpec([None, width], "float32")}
        if self.graph.takes_regions:
            image["boxes"] = tf.TensorSpec([None, None, 4], "float32")
            question["labels"] = tf.TensorSpec([None, None], "string")

        def trace(
            function: Callable[[Tensors], Tensors], specs: dict[str, tf.TensorSpec]
        ) -> Signature:
            named = {name: tf.TensorSpec.from_spec(spec, name) for name, spec in specs.items()}
            return tf.function(function, autograph=False).get_concrete_function(named)

        answer = trace(self.answer, encoding | question)
        if not self._answerer.takes_images:
            return {"serving_default": answer}
        encode = trace(self.encode, image)

        def encode_and_answer(inputs: Tensors) -> Tensors:
            encoded = encode({name: inputs[name] for name in image})
            return answer(encoded | {name: inputs[name] for name in question})

        return {
            "serving_default": trace(encode_and_answer, image | question),
            "encode": encode,
            "answer": answer,
        }

    def encode(self, inputs: Tensors) -> Tensors:
        """Flatten and concatenate each image's parts. An unreadable image's row is all NaN."""
        if not self.graph.part_shapes:
            return {"encoding": tf.zeros((tf.size(inputs["image"]), 0))}

        def encode_one(row: Tensors) -> tf.Tensor:
            image, readable = images.decode_or_blank(row["image"])

            def resize(size: int, box: tf.Tensor | None = None) -> tf.Tensor:
                if box is None:
                    return images.resize(image, size)
                left, top, right, bottom = tf.unstack(tf.cast(box, "int32"), 4)
                return images.resize(image[top:bottom, left:right], size)

            size = tf.cast(tf.shape(image)[1::-1], "float32")
            parts = self.graph.encode(resize, row | {"size": size})
            flat = [tf.cast(tf.reshape(parts[n], [-1]), "float32") for n in self.graph.part_shapes]
            return tf.where(readable, tf.concat(flat, axis=0), math.nan)

        # One image at a time, so that memory does not grow with the batch.
        spec = tf.TensorSpec([None], "float32")
        encoding = tf.map_fn(
            encode_one, dict(inputs), fn_output_signature=spec, parallel_iterations=1
        )
        return {"encoding": encoding}

    def answer(self, inputs: Tensors) -> Tensors:
        questions, encoding = inputs["question"], inputs["encoding"]
        question_count, image_count = tf.size(questions), tf.shape(encoding)[0]
        tf.debugging.Assert(
            (image_count == question_count) | (image_count == 1),
            ["Give one image, or one per question."],
        )
        unreadable = tf.reduce_any(tf.math.is_nan(encoding), axis=1)
        error = self.tokenizer.problems(questions)
        questions = tf.where(error == "", questions, "what")
        if self.fixed:
            error = tf.where(error == "", self.fixed.problems(questions), error)
        error = tf.where(unreadable, "The image cannot be read.", error)

        parts = _unflatten_parts(
            tf.where(unreadable[:, None], 1.0, encoding), self.graph.part_shapes
        )
        if self.graph.takes_regions:
            parts["labels"] = inputs["labels"]
        answer = (
            functools.partial(self.fixed.answer, self.graph) if self.fixed else self.graph.answer
        )
        answers, confidences, understood = answer(questions, parts, TOP)
        answers = tf.where(error[:, None] == "", answers, "")
        confidences = tf.where(error[:, None] == "", confidences, 0.0)
        confident = confidences[:, 0] >= self._answerer.recipe.min_confidence
        return {
            "answer": tf.where(confident & understood, answers[:, 0], ""),
            "confidence": confidences[:, 0],
            "top_answers": answers,
            "top_confidences": confidences,
            "error": error,
        }


def _count_elements(shape: tuple[Any, ...]) -> int:
    """Return the element count of `shape`, or -1 if a dimension is dynamic."""
    return -1 if None in shape else math.prod(shape)


def _unflatten_parts(encoding: tf.Tensor, shapes: Mapping[str, tuple[Any, ...]]) -> Tensors:
    parts, start = {}, 0
    for name, shape in shapes.items():
        size = _count_elements(shape)
        flat = encoding[:, start:] if size < 0 else encoding[:, start : start + size]
        rows = tf.shape(flat)[1] // math.prod(shape[1:]) if size < 0 else shape[0]
        parts[name] = tf.reshape(flat, [tf.shape(flat)[0], rows, *shape[1:]])
        start += size
    return parts
