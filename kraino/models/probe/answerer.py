"""Answering with `probe`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from kraino.features.decoding import ImageLike
from kraino.features.drawing import draw_heatmap
from kraino.features.encoded import EncodedImage
from kraino.features.pooling import flatten_pooled
from kraino.models.contract import Files, ServingGraph
from kraino.models.encoders.images import BackboneEncoder
from kraino.models.encoders.text import TextSpace
from kraino.models.pooled.classifier import PooledClassifier, PooledInputs, get_question_key
from kraino.models.probe.settings import ProbeRecipe
from kraino.models.stored import decode_npz, encode_npz
from kraino.runtime.arrays import Array, get_namespace, l2_normalize
from kraino.runtime.backend import start_backend
from kraino.text.tokens import tokenize
from kraino.text.vocabulary import AnswerVocabulary

if TYPE_CHECKING:
    import keras
    from PIL import Image

WEIGHTS = "probe.npz"
# The logit of a label that is no answer to the question.
RULED_OUT = -1e4
# The inverse temperature of a heat map's softmax over the patches.
_SHARPNESS = 20.0


@dataclasses.dataclass(frozen=True)
class ProbeWeights:
    """The classifiers of all questions, side by side.

    Attributes:
        mean: The mean pooled training image, (5, width).
        kernel, bias: An output for each answer of each question, and a last one that rules out.
        outputs: For each question, and last for an unknown one, each label's output.
        text_scales, text_centres: For each question, what turns a new answer's text into weights.
    """

    mean: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray
    outputs: np.ndarray
    text_scales: np.ndarray
    text_centres: np.ndarray

    @classmethod
    def read(cls, content: bytes) -> ProbeWeights:
        return cls(**decode_npz(content))


class ProbeAnswerer(PooledClassifier):
    """It knows only the questions that it was trained on. It answers once it has `weights`."""

    recipe: ProbeRecipe
    weights: ProbeWeights
    has_heatmap = True
    limits = ("It answers only the questions that it was trained on, with their own answers.",)

    def __init__(
        self,
        recipe: ProbeRecipe,
        questions: Sequence[str],
        answers: AnswerVocabulary,
        images: BackboneEncoder,
        text: TextSpace,
    ) -> None:
        self.recipe, self.answers, self.images, self.text = recipe, answers, images, text
        self.questions = self.supported_questions = list(questions)
        self._question_ids = {question: index for index, question in enumerate(questions)}

    @functools.cached_property
    def model(self) -> keras.Model:
        """A copy of the classifiers as one dense layer."""
        start_backend()
        import keras

        width, outputs = self.weights.kernel.shape
        model = keras.Sequential([keras.Input((width,)), keras.layers.Dense(outputs)], name="probe")
        model.set_weights([self.weights.kernel, self.weights.bias])
        return model

    def compute_logits(self, questions: Array, pooled: Array) -> Array:
        """Return logits (rows, labels) from each row's question index and pooled image."""
        xp, weights = get_namespace(pooled), self.weights
        outputs = xp.matmul(flatten_pooled(pooled, weights.mean), weights.kernel) + weights.bias
        return xp.take_along_axis(outputs, xp.take(weights.outputs, questions, axis=0), axis=1)

    def compute_batch_logits(self, inputs: PooledInputs, rows: np.ndarray) -> np.ndarray:
        return self.compute_logits(
            self.index_questions(inputs, rows), inputs.pooled[inputs.image_rows[rows]]
        )

    def score_choices(
        self, inputs: PooledInputs, rows: np.ndarray, choices: Sequence[Sequence[str]]
    ) -> list[np.ndarray]:
        """Score a choice that the question never had in training by its text alone.

        All choices of an unknown question score alike.
        """
        results, logits = [], self.compute_batch_logits(inputs, rows)
        questions = self.index_questions(inputs, rows).tolist()
        for row, question, row_choices, row_logits in zip(
            rows, questions, choices, logits, strict=True
        ):
            scores = self.answers.compute_answer_scores(row_choices, row_logits)
            if question == len(self.questions):
                scores = np.zeros(len(row_choices))
            elif new_indices := np.flatnonzero(scores <= RULED_OUT / 2).tolist():
                whole = l2_normalize(
                    inputs.pooled[inputs.image_rows[row], 0] - self.weights.mean[0]
                )
                scores[new_indices] = self._score_new_answers(
                    question, whole, [row_choices[index] for index in new_indices]
                )
            results.append(scores / (self.calibration_temperature or 1))
        return results

    def unknown_words(self, question: str) -> tuple[str, ...]:
        known = get_question_key(question) in self._question_ids
        return () if known else tuple(dict.fromkeys(tokenize(question)))

    def heatmap(self, preview: ImageLike, image: EncodedImage, question: str) -> Image.Image:
        """Highlight the patches most similar to the top answer's whole-image weights."""
        weights, inputs = self.weights, self.encode_questions(image, [question])
        rows = np.array([0])
        label = self.compute_batch_logits(inputs, rows).argmax()
        output = weights.outputs[self.index_questions(inputs, rows)[0], label]
        patches = l2_normalize(image.parts["whole"][0, 1:].astype(np.float32)) - weights.mean[
            1:
        ].mean(axis=0)
        cosines = l2_normalize(patches) @ l2_normalize(weights.kernel[: patches.shape[1], output])
        return draw_heatmap(preview, np.exp(_SHARPNESS * (cosines - cosines.max())))

    def encode_weights(self) -> Files:
        return {WEIGHTS: encode_npz(**vars(self.weights))}

    def build_serving_graph(self) -> ServingGraph:
        from kraino.models.probe.graph import ProbeGraph

        return ProbeGraph(self)

    def index_questions(self, inputs: PooledInputs, rows: np.ndarray) -> np.ndarray:
        """Return each row's index in `questions`; their count for an unknown question."""
        unknown = len(self.questions)
        return np.array(
            [self._question_ids.get(inputs.questions[row], unknown) for row in rows], int
        )

    def _score_new_answers(
        self, question: int, whole: np.ndarray, answers: list[str]
    ) -> np.ndarray:
        """Return the logits of unseen `answers`, with the lowest bias of the question's labels."""
        weights = self.weights
        biases = weights.bias[weights.outputs[question]]
        cosines = (self.text.embed(answers) - weights.text_centres[question]) @ whole
        return weights.text_scales[question] * cosines + biases[biases > RULED_OUT].min(initial=0)
