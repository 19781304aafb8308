"""Joins the parts' log-probabilities."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from kraino.data.dataset import Split
from kraino.runtime.arrays import Array, get_namespace, log_softmax
from kraino.text.vocabulary import AnswerVocabulary

# Each part has learned which labels are common, so their sum counts that several times. The labels'
# log frequencies therefore join the parts under this name, with a negative weight.
PRIOR = "prior"
# The log-probability of an answer that cannot be output.
RULED_OUT = -1e4


def compute_log_prior(train: Split, answers: AnswerVocabulary) -> np.ndarray:
    """Return the log frequency of each label among the training answers."""
    labels = [label for example in train for label in answers.encode(example.answer)]
    counts = np.bincount(labels, minlength=len(answers)) + 0.5
    return np.log(counts / counts.sum()).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Mixture:
    """A weighted sum of log-probabilities.

    Attributes:
        weights: The factor of each part that counts, and optionally of the `PRIOR`.
        temperature: The divisor of the sum, if validation has calibrated it.
    """

    weights: Mapping[str, float]
    temperature: float | None = None

    def mix_scores(self, scores: Mapping[str, Array], label_count: int) -> Array:
        """Return the blend's logits.

        Args:
            scores: Each part's log-probabilities, (questions, labels). One part may have a further
                column, for an answer of its own that is no label. That answer keeps its
                probability, since the other parts do not score it.
        """
        total = sum(weight * scores[name][:, :label_count] for name, weight in self.weights.items())
        xp, mixed = get_namespace(total), log_softmax(total)
        for name, part_scores in scores.items():
            if part_scores.shape[1] > label_count:
                extra_column = part_scores[:, label_count:] + (
                    0 if name in self.weights else RULED_OUT
                )
                rest = xp.log(xp.maximum(1 - xp.exp(extra_column), 1e-9))
                mixed = xp.concatenate([mixed + rest, extra_column], axis=1)
        return mixed / (self.temperature or 1)
