"""Temperature scaling, which calibrates confidences (Guo et al. 2017)."""

import math
from typing import Any

import numpy as np

from kraino.data.dataset import Split
from kraino.metrics.scores import score_examples
from kraino.models.contract import Classifier
from kraino.runtime.arrays import log_softmax

# Bounded, since a small validation set with no errors would drive the temperature to 0.
TEMPERATURES = np.geomspace(0.5, 4, 43)
# Enough for one temperature, whatever the data's size.
MAX_ROW_COUNT = 5000


def fit_temperature(scores: np.ndarray, credits: np.ndarray) -> float:
    """Return the temperature at which the top answer's probability best predicts its credit."""

    def compute_cross_entropy(temperature: float) -> float:
        confidence = np.exp(log_softmax(scores / temperature).max(axis=1)).clip(1e-6, 1 - 1e-6)
        return -np.mean(credits * np.log(confidence) + (1 - credits) * np.log1p(-confidence))

    return float(min(TEMPERATURES.tolist(), key=compute_cross_entropy))


def sample_rows(split: Split) -> tuple[np.ndarray, Split]:
    """Return at most `MAX_ROW_COUNT` evenly spaced rows, as indices and as a split."""
    step = math.ceil(len(split) / MAX_ROW_COUNT)
    return np.arange(0, len(split), step), split[::step]


def calibrate(classifier: Classifier[Any], validation: Split, inputs: object) -> None:
    """Set a classifier's temperature from the validation rows and their encoded `inputs`."""
    rows, sample = sample_rows(validation)
    classifier.calibration_temperature = None
    scores = classifier.compute_log_probabilities(inputs, rows)
    credits = score_examples(
        sample, classifier.select_best_answers(scores, classifier.get_own_answers(inputs, rows))
    )
    classifier.calibration_temperature = fit_temperature(scores, np.array(credits))
