"""Which of a sheet's filled cells are marked for review."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kraino.core.errors import KrainoError
from kraino.selection.thresholds import Validation


class ReviewRule(NamedTuple):
    """The confidence below which each column's cells are marked, and a line per reason."""

    thresholds: dict[str, float]
    description: str


def make_review_rule(
    validation: Validation | None, columns: Sequence[str], accuracy: float, min_confidence: float
) -> ReviewRule:
    if not 0 < accuracy <= 1:
        raise KrainoError(f"accuracy is a fraction from 0 to 1, such as 0.9, not {accuracy}.")
    if min_confidence:
        return ReviewRule(
            dict.fromkeys(columns, min_confidence),
            f"Cells below a confidence of {min_confidence:.2f} are marked.",
        )
    thresholds = dict.fromkeys(columns, math.inf)
    if validation is None or not any(validation.columns):
        return ReviewRule(
            thresholds,
            "All are marked, since the run stores no validation answers by column. Train it "
            "again with validation, or give --min-confidence.",
        )
    lines = []
    for column in columns:
        cells = validation.select_column(column)
        if threshold := cells.find_threshold(accuracy):
            thresholds[column] = threshold.confidence
            lines.append(
                f"{column}: cells below a confidence of {threshold.confidence:.2f} are marked. "
                f"{threshold.row_count:,} of {len(cells.credits):,} validation cells reach it, "
                f"and {threshold.accuracy:.1%} of those are right."
            )
        else:
            lines.append(
                f"{column}: all cells are marked, since {len(cells.credits):,} validation cells "
                f"do not show {accuracy * 100:g}% at any threshold. Label more rows, or lower "
                "--accuracy."
            )
    return ReviewRule(thresholds, "\n".join(lines))
