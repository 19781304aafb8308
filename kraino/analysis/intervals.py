"""Intervals for a score, and for the difference between two."""

import dataclasses
import math
from typing import Literal

import numpy as np
from scipy import special

from kraino.data.dataset import Split
from kraino.metrics.by_question import compute_wilson_interval

# A difference is negligible if its interval lies within this many points of zero.
NEGLIGIBLE_POINTS = 5


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A percentage and its 95% interval."""

    value: float
    low: float
    high: float


def assign_units(rows: Split) -> np.ndarray:
    """Return each row's sampling unit: the ID of its group, or else of its image.

    Errors are correlated within a unit.
    """
    unit_ids: dict[str, int] = {}
    keys = (e.group or content for e, content in zip(rows, rows.get_content_keys(), strict=True))
    return np.array([unit_ids.setdefault(key, len(unit_ids)) for key in keys])


def estimate_mean(scores: np.ndarray, units: np.ndarray) -> Estimate:
    """Estimate the mean of `scores`, of shape (questions,)."""
    return Estimate(
        100 * float(scores.mean()), *compute_wilson_interval(scores.tolist(), units.tolist())
    )


def estimate_difference(first: np.ndarray, second: np.ndarray, units: np.ndarray) -> Estimate:
    """Compare scores of shape (seeds, questions) with a paired t-interval.

    The variance between units and the pooled variance between seeds add up, and Satterthwaite's
    formula gives the sum its degrees of freedom.
    """
    differences = first.mean(axis=0) - second.mean(axis=0)
    value, sizes, totals = (
        100 * float(differences.mean()),
        np.bincount(units),
        np.bincount(units, differences),
    )
    if (unit_count := np.count_nonzero(sizes)) < 2:
        return Estimate(value, -100, 100)
    # The cluster-robust variance, with each residual corrected for its unit's leverage (CR2).
    squares = ((totals - sizes * differences.mean()) ** 2 / (1 - sizes / len(differences))).sum()
    seed_variances: list[tuple[float, int]] = []
    if seed_degrees := len(first) + len(second) - 2:
        seed_squares = sum(len(scores) * scores.mean(axis=1).var() for scores in (first, second))
        seed_variances.append(
            (seed_squares / seed_degrees * (1 / len(first) + 1 / len(second)), seed_degrees)
        )

    def compute_margin(pseudo_totals: np.ndarray) -> float:
        unit_variance = (squares + 2 * (pseudo_totals**2).mean()) / len(differences) ** 2
        variances = [(float(unit_variance), int(unit_count) - 1), *seed_variances]
        total = sum(variance for variance, _ in variances)
        degrees = total**2 / sum(variance**2 / degrees for variance, degrees in variances)
        return 100 * special.stdtrit(degrees, 0.975) * math.sqrt(total)

    # Few differing units understate the variance, so two pseudo-units are added, as in Bonett and
    # Price's interval. For the bound towards zero, they differ as much as the observed units. For
    # the other bound they differ in every question, as a rare unit that the sample missed might.
    lower_margin = upper_margin = compute_margin(sizes[sizes > 0])
    if abs(value) > 1e-9:
        inner = compute_margin(totals[np.abs(totals) > 1e-12])
        lower_margin, upper_margin = (
            (inner, max(inner, upper_margin)) if value > 0 else (max(inner, lower_margin), inner)
        )
    return Estimate(value, max(value - lower_margin, -100), min(value + upper_margin, 100))


def classify_difference(
    difference: Estimate,
) -> Literal["significant", "negligible", "inconclusive"]:
    """Classify a difference by whether its interval excludes zero or `NEGLIGIBLE_POINTS`."""
    if difference.low > 0 or difference.high < 0:
        return "significant"
    return (
        "negligible"
        if max(-difference.low, difference.high) < NEGLIGIBLE_POINTS
        else "inconclusive"
    )
