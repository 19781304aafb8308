"""The likelihood of the reference answers under a classifier.

On a few hundred questions a change in accuracy is mostly noise. The likelihood has far less
variance, so it selects epochs, options and the parts of a blend.
"""

from collections.abc import Sequence

import numpy as np

from kraino.data.dataset import Split
from kraino.metrics.scores import score_examples
from kraino.models.answering.calibration import TEMPERATURES
from kraino.runtime.arrays import log_softmax
from kraino.text.targets import compute_reference_weights
from kraino.text.vocabulary import AnswerVocabulary

# Added to each row's likelihood, so that no single row dominates.
_FLOOR = 1e-3


def make_credit_table(
    rows: Split, answers: AnswerVocabulary, own_answers: Sequence[str] = ()
) -> np.ndarray:
    """Return each row's credit for each label, then for its own answer: (rows, labels + 1)."""
    table = np.zeros((len(rows), len(answers) + 1), np.float32)
    for row, example in zip(table, rows, strict=True):
        for answer, credit in compute_reference_weights(example, "soft").items():
            labels = answers.encode(answer)
            row[labels] += credit / max(len(labels), 1)
    if own_answers:
        table[:, -1] = score_examples(rows, own_answers)
    return table


def compute_log_likelihoods(
    log_probabilities: np.ndarray, table: np.ndarray, floor: float = _FLOOR
) -> np.ndarray:
    """Return the logarithm of `floor` plus each row's expected credit, from `table`."""
    expected = np.exp(log_probabilities) * table[:, : log_probabilities.shape[1]]
    return np.log(expected.sum(axis=1, dtype=float) + floor)


def compute_calibrated_likelihoods(logits: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return the log-likelihoods at the best temperature, which removes overconfidence."""
    from scipy.optimize import minimize_scalar

    def compute_at(temperature: float) -> np.ndarray:
        return compute_log_likelihoods(log_softmax(logits / float(temperature)), table)

    bounds = TEMPERATURES[[0, -1]]
    return compute_at(
        minimize_scalar(lambda t: -compute_at(t).mean(), bounds=bounds, options={"xatol": 0.02}).x
    )
