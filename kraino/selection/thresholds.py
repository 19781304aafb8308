"""Confidence thresholds whose accuracy holds on new rows."""

import dataclasses
from typing import NamedTuple

import numpy as np

from kraino.data.dataset import Split
from kraino.data.holdout import find_clusters

# The lower end of a two-sided 95% interval.
_TAIL_PROBABILITY = 0.025


class Threshold(NamedTuple):
    """A confidence, the count of validation rows at or above it, and their mean credit."""

    confidence: float
    row_count: int
    accuracy: float


@dataclasses.dataclass(frozen=True)
class Validation:
    """A run's answers to rows about images that it was not trained on.

    Attributes:
        confidences, credits: The confidence of each answer, and its score from 0 to 1.
        columns: Each row's column in a sheet; "" for other data, and where it was not stored.
        clusters: Equal for rows that share an image or a group.
    """

    confidences: np.ndarray
    credits: np.ndarray
    columns: np.ndarray
    clusters: np.ndarray

    @classmethod
    def from_rows(cls, rows: Split, confidences: np.ndarray, credits: np.ndarray) -> Validation:
        clusters = np.empty(len(rows), np.int32)
        for index, members in enumerate(find_clusters(rows)):
            clusters[members] = index
        return cls(confidences, credits, np.array([e.column or "" for e in rows]), clusters)

    def select_rows(self, rows: np.ndarray) -> Validation:
        return Validation(*(array[rows] for array in vars(self).values()))

    def select_column(self, column: str) -> Validation:
        return self.select_rows(self.columns == column)

    def find_threshold(self, accuracy: float) -> Threshold | None:
        """Return the lowest threshold whose lower confidence bound reaches `accuracy` (0 to 1).

        The bound is Clopper and Pearson's, at the effective sample size of the clustered rows.
        """
        from scipy.special import betainc

        if not len(self.credits):
            return None
        order = np.argsort(-self.confidences, kind="stable")
        confidences, row_counts = self.confidences[order], np.arange(1, len(order) + 1)
        totals = np.cumsum(self.credits[order])
        right, wrong = np.array([totals, row_counts - totals]) / self._estimate_design_effect()
        # The probability of this many correct answers if the true accuracy were only `accuracy`.
        supported = (right > 0) & (betainc(right, wrong + 1, accuracy) <= _TAIL_PROBABILITY)
        # A threshold cannot separate answers of equal confidence.
        supported[:-1] &= confidences[:-1] > confidences[1:]
        if not supported.any():
            return None
        last = np.flatnonzero(supported)[-1]
        return Threshold(float(confidences[last]), int(last + 1), float(totals[last] / (last + 1)))

    def _estimate_design_effect(self) -> float:
        """Return how many rows count as one independent draw."""
        residuals = self.credits - self.credits.mean()
        if not residuals.any():
            return len(residuals) / len(np.unique(self.clusters))
        by_cluster = np.bincount(self.clusters, residuals)
        return max(1.0, float(by_cluster @ by_cluster / (residuals @ residuals)))
