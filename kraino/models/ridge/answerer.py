"""`ridge`: kernel ridge regression from a question and an image to one-hot answers.

    kernel = (0.3 q + 0.7 q^2) * (0.05 + exp(2 (s - 1)))
    logits = 10 * kernel(row, training rows) @ coefficients

q is the cosine of two questions' n-gram vectors, and s that of two images' pooled features. The
ridge penalty is treated as part of the kernel between a row and itself, so a training row gets
exactly its own answer back.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from kraino.features.pooling import flatten_pooled
from kraino.models.contract import Files, ServingGraph
from kraino.models.encoders.images import BackboneEncoder
from kraino.models.pooled.classifier import PooledClassifier, PooledInputs
from kraino.models.ridge.ngrams import NgramEncoder
from kraino.models.ridge.settings import RidgeRecipe
from kraino.models.stored import decode_npz, encode_npz
from kraino.runtime.arrays import Array, cast, get_namespace, l2_normalize
from kraino.text.tokens import tokenize
from kraino.text.vocabulary import AnswerVocabulary

WEIGHTS = "ridge.npz"
PENALTY = 0.1
LOGIT_SCALE = 10.0
SAME_QUESTION_COSINE = 0.9999
# Training images whose cosines with an image differ by less than this are copies of each other.
_TIE_TOLERANCE = 1e-4


def compute_kernel(question_cosines: Array, image_cosines: Array) -> Array:
    image_kernel = 0.05 + get_namespace(image_cosines).exp(2 * (image_cosines - 1))
    return question_cosines * (0.3 + 0.7 * question_cosines) * image_kernel


def embed_images(pooled: Array, mean: np.ndarray) -> Array:
    return l2_normalize(flatten_pooled(pooled, mean))


@dataclasses.dataclass(frozen=True)
class RidgeWeights:
    """The training rows, and their coefficients.

    Attributes:
        mean: The mean pooled training image, (5, width).
        images: `embed_images` of each distinct training image, in float16.
        question_rows, image_rows: Each training row's index among distinct questions and images.
        same_image_cosine: Above this cosine, an image counts as a training image.
        coefficients: (training rows, labels), in float16.
    """

    mean: np.ndarray
    images: np.ndarray
    question_rows: np.ndarray
    image_rows: np.ndarray
    same_image_cosine: np.ndarray
    coefficients: np.ndarray

    @classmethod
    def read(cls, content: bytes) -> RidgeWeights:
        return cls(**decode_npz(content))


class RidgeAnswerer(PooledClassifier):
    """It answers once it has `questions` and `weights`."""

    recipe: RidgeRecipe
    weights: RidgeWeights
    limits = ("It answers only as similar training rows do, with their answers.",)

    def __init__(
        self, recipe: RidgeRecipe, answers: AnswerVocabulary, images: BackboneEncoder
    ) -> None:
        self.recipe, self.answers, self.images = recipe, answers, images

    @functools.cached_property
    def ngram_encoder(self) -> NgramEncoder:
        return NgramEncoder(self.questions)

    @functools.cached_property
    def question_vectors(self) -> np.ndarray:
        return self.ngram_encoder.encode(self.questions)

    @functools.cached_property
    def words(self) -> frozenset[str]:
        return frozenset(" ".join(self.questions).split())

    @functools.cached_property
    def _images(self) -> np.ndarray:
        return self.weights.images.astype(np.float32)

    @functools.cached_property
    def _coefficients(self) -> np.ndarray:
        return self.weights.coefficients.astype(np.float32)

    def compute_cosines(self, question_vectors: Array, pooled: Array) -> tuple[Array, Array]:
        """Return the cosines of questions and of images: both (rows, training rows)."""
        xp, weights = get_namespace(pooled), self.weights
        questions = xp.matmul(question_vectors, self.question_vectors.T)
        images = xp.matmul(embed_images(pooled, weights.mean), self._images.T)
        return (
            xp.take(questions, weights.question_rows, axis=1),
            xp.take(images, weights.image_rows, axis=1),
        )

    def compute_logits(self, question_cosines: Array, image_cosines: Array) -> Array:
        xp = get_namespace(image_cosines)
        matches = self._match_rows(question_cosines, image_cosines)
        matches /= xp.maximum(xp.sum(matches, axis=1, keepdims=True), 1.0)
        kernel = compute_kernel(question_cosines, image_cosines) + PENALTY * matches
        return LOGIT_SCALE * xp.matmul(kernel, self._coefficients)

    def compute_regimes(self, question_cosines: Array, image_cosines: Array) -> Array:
        xp = get_namespace(image_cosines)
        known_image = xp.max(image_cosines, axis=1) > float(self.weights.same_image_cosine)
        known_row = xp.max(self._match_rows(question_cosines, image_cosines), axis=1)
        return cast(known_image, "int32") + cast(known_row, "int32")

    def compute_batch_logits(self, inputs: PooledInputs, rows: np.ndarray) -> np.ndarray:
        return self.compute_logits(*self._compute_batch_cosines(inputs, rows))

    def detect_regimes(self, inputs: PooledInputs, rows: np.ndarray) -> np.ndarray:
        return self.compute_regimes(*self._compute_batch_cosines(inputs, rows))

    def score_choices(
        self, inputs: PooledInputs, rows: np.ndarray, choices: Sequence[Sequence[str]]
    ) -> list[np.ndarray]:
        """Score a choice that is not a label as 0, like a label that no similar row has."""
        logits = self.compute_batch_logits(inputs, rows) / (self.calibration_temperature or 1)
        scores = map(self.answers.compute_answer_scores, choices, logits, strict=True)
        return [np.nan_to_num(row, neginf=0) for row in scores]

    def unknown_words(self, question: str) -> tuple[str, ...]:
        return tuple(word for word in dict.fromkeys(tokenize(question)) if word not in self.words)

    def encode_weights(self) -> Files:
        return {WEIGHTS: encode_npz(**vars(self.weights))}

    def build_serving_graph(self) -> ServingGraph:
        from kraino.models.ridge.graph import RidgeGraph

        return RidgeGraph(self)

    def _compute_batch_cosines(self, inputs: PooledInputs, rows: np.ndarray) -> tuple[Array, Array]:
        vectors = self.ngram_encoder.encode([inputs.questions[row] for row in rows])
        return self.compute_cosines(vectors, inputs.pooled[inputs.image_rows[rows]])

    def _match_rows(self, question_cosines: Array, image_cosines: Array) -> Array:
        """Return 1 for each training row with the same question and image, and else 0."""
        xp = get_namespace(image_cosines)
        cosines = image_cosines * cast(question_cosines > SAME_QUESTION_COSINE, "float32")
        nearest = xp.max(cosines, axis=1, keepdims=True) - _TIE_TOLERANCE
        return cast(cosines > xp.maximum(nearest, float(self.weights.same_image_cosine)), "float32")
