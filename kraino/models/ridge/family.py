"""Trains and loads `ridge`."""

import dataclasses
import json

import numpy as np

from kraino.data.dataset import Split
from kraino.models.contract import Files
from kraino.models.pooled.family import PooledFamily
from kraino.models.ridge.answerer import (
    PENALTY,
    WEIGHTS,
    RidgeAnswerer,
    RidgeWeights,
    compute_kernel,
    embed_images,
)
from kraino.models.ridge.settings import MODELS, RidgeRecipe
from kraino.models.words.answerer import ANSWERS_FILE, STATE_FILE
from kraino.models.words.family import build_answer_vocabulary, require_identity
from kraino.text.targets import Targets
from kraino.text.vocabulary import AnswerVocabulary

# The solution takes cubic time and quadratic memory, so larger data is sampled down to this.
MAX_ROW_COUNT = 8192
_ROWS_PER_BLOCK = 512
# The margin below 1 is for features that were computed in another precision.
_SAME_IMAGE_COSINE_RANGE = (0.96, 0.999)


class Ridge(PooledFamily[RidgeRecipe]):
    models = MODELS
    file_names = (WEIGHTS, ANSWERS_FILE, STATE_FILE)

    def fit_classifier(self, train: Split) -> RidgeAnswerer:
        answerer = RidgeAnswerer(
            self.recipe, build_answer_vocabulary(train, self.recipe), self.images
        )
        targets = Targets(train, answerer.answers, self.recipe.targets)
        rng = np.random.default_rng(self.recipe.seed)
        rows = np.sort(rng.permutation(targets.rows)[:MAX_ROW_COUNT])
        inputs = answerer.encode_split(train.with_examples(train[row] for row in rows.tolist()))

        answerer.questions = list(dict.fromkeys(inputs.questions))
        question_ids = {question: index for index, question in enumerate(answerer.questions)}
        mean = inputs.pooled.mean(axis=0)
        images = embed_images(inputs.pooled, mean).astype(np.float16)
        image_cosines = _compute_gram_matrix(images.astype(np.float32))
        weights = RidgeWeights(
            mean,
            images,
            np.array([question_ids[question] for question in inputs.questions], np.int32),
            inputs.image_rows.astype(np.int32),
            _compute_same_image_cosine(image_cosines),
            coefficients=np.empty(0),
        )
        question_cosines = _compute_gram_matrix(answerer.question_vectors)
        kernel = _compute_training_kernel(question_cosines, image_cosines, weights)
        coefficients = _solve_ridge(kernel, targets.make_distributions(rows, rng))
        answerer.weights = dataclasses.replace(weights, coefficients=coefficients)
        return answerer

    def load(self, files: Files) -> RidgeAnswerer:
        state, answers = (
            json.loads(files[STATE_FILE]),
            AnswerVocabulary(**json.loads(files[ANSWERS_FILE])),
        )
        require_identity(self.images, state["image_identity"], self.recipe.backbone)
        answerer = RidgeAnswerer(self.recipe, answers, self.images)
        answerer.questions, answerer.weights = state["questions"], RidgeWeights.read(files[WEIGHTS])
        answerer.calibration_temperature = state["calibration_temperature"]
        return answerer


def _compute_gram_matrix(vectors: np.ndarray) -> np.ndarray:
    return vectors @ vectors.T


def _compute_same_image_cosine(image_cosines: np.ndarray) -> np.ndarray:
    """Return a cosine that distinct images hardly reach, however alike this data's images are."""
    nearest = np.max(
        image_cosines, axis=1, where=~np.eye(len(image_cosines), dtype=bool), initial=0
    )
    return np.clip((1 + np.quantile(nearest, 0.95)) / 2, *_SAME_IMAGE_COSINE_RANGE)


def _compute_training_kernel(
    question_cosines: np.ndarray, image_cosines: np.ndarray, weights: RidgeWeights
) -> np.ndarray:
    kernel = np.empty((len(weights.image_rows),) * 2, np.float32)
    for start in range(0, len(kernel), _ROWS_PER_BLOCK):
        block = slice(start, start + _ROWS_PER_BLOCK)
        kernel[block] = compute_kernel(
            question_cosines[weights.question_rows[block]][:, weights.question_rows],
            image_cosines[weights.image_rows[block]][:, weights.image_rows],
        )
    return kernel


def _solve_ridge(kernel: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the float16 coefficients. `kernel` is overwritten."""
    from scipy.linalg import cho_factor, cho_solve

    kernel[np.diag_indices_from(kernel)] += PENALTY
    # LAPACK works in place only in Fortran order, which the symmetric matrix's transpose has.
    factor = cho_factor(kernel.T, overwrite_a=True, check_finite=False)
    return np.ascontiguousarray(cho_solve(factor, targets, check_finite=False), np.float16)
