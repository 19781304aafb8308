"""Trains and loads `probe`."""

import json
from collections.abc import Sequence

import numpy as np

from kraino.core.errors import KrainoError
from kraino.data.dataset import Split
from kraino.features.pooling import flatten_pooled
from kraino.metrics.by_question import MAX_QUESTIONS, find_repeated_questions
from kraino.models.contract import Files
from kraino.models.encoders.text import TextSpace
from kraino.models.pooled.classifier import get_question_key
from kraino.models.pooled.family import PooledFamily
from kraino.models.probe.answerer import (
    RULED_OUT,
    WEIGHTS,
    ProbeAnswerer,
    ProbeWeights,
)
from kraino.models.probe.regression import choose_penalty, compute_principal_axes, fit_regression
from kraino.models.probe.settings import MODELS, ProbeRecipe
from kraino.models.words.answerer import ANSWERS_FILE, STATE_FILE
from kraino.models.words.family import build_answer_vocabulary, require_identity
from kraino.text.targets import Targets
from kraino.text.vocabulary import AnswerVocabulary


class Probe(PooledFamily[ProbeRecipe]):
    models = MODELS
    file_names = (WEIGHTS, ANSWERS_FILE, STATE_FILE)

    def __init__(self, recipe: ProbeRecipe) -> None:
        super().__init__(recipe)
        self._text = TextSpace(self.images.extractor.backbone, recipe.precision)

    def prepare(self, splits: Sequence[Split]) -> object:
        if not find_repeated_questions(splits[0]):
            raise KrainoError(
                f"probe needs a sheet, or a table that repeats at most {MAX_QUESTIONS} questions. "
                "Choose another --model."
            )
        return super().prepare(splits)

    def fit_classifier(self, train: Split) -> ProbeAnswerer:
        answers = build_answer_vocabulary(train, self.recipe)
        learnable = (example for example in train if answers.encode(example.answer))
        questions = list(dict.fromkeys(get_question_key(example.question) for example in learnable))
        answerer = ProbeAnswerer(self.recipe, questions, answers, self.images, self._text)
        answerer.weights = _fit_weights(answerer, train)
        return answerer

    def load(self, files: Files) -> ProbeAnswerer:
        state, answers = (
            json.loads(files[STATE_FILE]),
            AnswerVocabulary(**json.loads(files[ANSWERS_FILE])),
        )
        require_identity(self.images, state["image_identity"], self.recipe.backbone)
        answerer = ProbeAnswerer(self.recipe, state["questions"], answers, self.images, self._text)
        answerer.weights = ProbeWeights.read(files[WEIGHTS])
        answerer.calibration_temperature = state["calibration_temperature"]
        return answerer


def _fit_weights(answerer: ProbeAnswerer, train: Split) -> ProbeWeights:
    """Fit a regression for each question, and concatenate their weights."""
    inputs, recipe = answerer.encode_split(train), answerer.recipe
    targets, rng = (
        Targets(train, answerer.answers, recipe.targets),
        np.random.default_rng(recipe.seed),
    )
    mean, embedded = inputs.pooled.mean(axis=0), answerer.text.embed(answerer.answers.labels)
    features = flatten_pooled(inputs.pooled, mean)
    axes = compute_principal_axes(features)
    components, wholes = features @ axes, features[:, : mean.shape[1]]

    outputs = np.full((len(answerer.questions) + 1, len(embedded)), -1, np.int32)
    kernels, scales, centres = [], [], []
    biases: list[np.ndarray] = []
    questions = answerer.index_questions(inputs, targets.rows)
    for question in range(len(answerer.questions)):
        rows = targets.rows[questions == question]
        distributions, images = targets.make_distributions(rows, rng), inputs.image_rows[rows]
        labels = np.flatnonzero(distributions.any(axis=0))
        centres.append(embedded[labels].mean(axis=0))
        texts = (embedded[labels] - centres[-1]).T
        problem = components[images], wholes[images] @ texts, distributions[:, labels]
        fitted = fit_regression(*problem, choose_penalty(*problem, images))
        # The cosines are linear in the features, so they fold into the weights.
        kernels.append(axes @ fitted.weights)
        kernels[-1][: len(texts)] += fitted.scale * texts
        outputs[question, labels] = sum(map(len, biases)) + np.arange(len(labels))
        biases.append(fitted.bias)
        scales.append(fitted.scale)

    kernel = np.pad(np.hstack(kernels), ((0, 0), (0, 1)))
    bias = np.concatenate([*biases, [RULED_OUT]], dtype=np.float32)
    return ProbeWeights(
        mean, kernel, bias, outputs % len(bias), np.array(scales, np.float32), np.stack(centres)
    )
