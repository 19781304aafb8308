"""Chooses the `min_confidence` for a target accuracy, and measures it on other rows."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from kraino.analysis.charts import Points
from kraino.analysis.diagnosis import Diagnosis, diagnose_run
from kraino.core.errors import KrainoError
from kraino.data.dataset import Split
from kraino.data.holdout import assign_folds
from kraino.runs.run import Run
from kraino.selection.thresholds import Validation


class Effect(NamedTuple):
    """A threshold's effect: the count and percentage of questions answered, and their score."""

    threshold: float
    answered_count: int
    coverage: float
    score: float | None


class Recommendation(NamedTuple):
    """A threshold's `Effect`, and the number of selection rows that reach the threshold."""

    threshold: float
    answered_count: int
    coverage: float
    score: float | None
    support_count: int


@dataclasses.dataclass(frozen=True)
class Advice:
    """Thresholds for one run.

    Attributes:
        source: Where they were chosen: on the run's own validation rows ("run"), on the data's val
            split ("val"), or on one half of the scored images ("half").
        selection_count: The number of questions that they were chosen on.
        evaluation_count: The number of questions that their effect was measured on.
        effects: For each column of a sheet, or for "" with other data: the threshold for each
            target accuracy, in whole percent, that a lower confidence bound supports.
    """

    source: str
    selection_count: int
    evaluation_count: int
    effects: dict[str, dict[int, Recommendation]]


def recommend_thresholds(
    run: Run, rows: Split, diagnosis: Diagnosis, val: Split | None
) -> Advice | None:
    """Choose thresholds on the first available `Advice.source`; None if there is only one image."""
    source, validation, evaluation_rows = "run", run.validation, np.arange(len(rows))
    columns = np.array([example.column or "" for example in rows])
    if validation and set(validation.columns).isdisjoint(columns):
        validation = None
    if validation is None and val:
        val_diagnosis = diagnose_run(run, val, shuffle=False)
        if not val_diagnosis.scores["trained_on"]:
            source, validation = (
                "val",
                Validation.from_rows(val, val_diagnosis.confidences, val_diagnosis.example_scores),
            )
    if validation is None:
        try:
            selection_rows, evaluation_rows = map(np.array, assign_folds(rows, 2, seed=0))
        except KrainoError:
            return None
        scored = Validation.from_rows(rows, diagnosis.confidences, diagnosis.example_scores)
        source, validation = "half", scored.select_rows(selection_rows)
    effects = {}
    for column in dict.fromkeys(columns[evaluation_rows].tolist()):
        indices = evaluation_rows[columns[evaluation_rows] == column]
        effects[column] = _recommend_for_column(
            validation.select_column(column),
            diagnosis.confidences[indices],
            diagnosis.example_scores[indices],
        )
    return Advice(source, len(validation.confidences), len(evaluation_rows), effects)


def _recommend_for_column(
    validation: Validation, confidences: np.ndarray, example_scores: np.ndarray
) -> dict[int, Recommendation]:
    return {
        target: Recommendation(
            *measure_threshold(
                _round_threshold(threshold.confidence, validation.confidences),
                confidences,
                example_scores,
            ),
            threshold.row_count,
        )
        for target in range(1, 100)
        if (threshold := validation.find_threshold(target / 100))
    }


def measure_threshold(
    threshold: float, confidences: np.ndarray, example_scores: np.ndarray
) -> Effect:
    answered_scores = example_scores[confidences >= threshold]
    score = 100 * float(answered_scores.mean()) if len(answered_scores) else None
    return Effect(
        threshold, len(answered_scores), 100 * len(answered_scores) / len(example_scores), score
    )


def compute_coverage_curve(diagnosis: Diagnosis) -> Points:
    """Return the score as a function of the percentage of questions answered."""
    thresholds = np.quantile(diagnosis.confidences, np.linspace(0.98, 0, 50))
    effects = (
        measure_threshold(threshold, diagnosis.confidences, diagnosis.example_scores)
        for threshold in thresholds
    )
    return [(coverage, score) for _, _, coverage, score in effects if score is not None]


def _round_threshold(threshold: float, confidences: np.ndarray) -> float:
    """Shorten a threshold to the fewest digits that keep the same validation rows."""
    lower = confidences[confidences < threshold]
    if not len(lower):
        return 0.0
    candidates = (math.floor(threshold * 10**digits) / 10**digits for digits in range(2, 10))
    return next(
        (value for value in candidates if lower.max() < value <= threshold), float(threshold)
    )
