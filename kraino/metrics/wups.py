"""WUPS (Malinowski and Fritz 2014): set accuracy with partial credit for related words."""

import math
from collections.abc import Collection

from kraino.metrics.wordnet import word_similarity

# The original scorer scales down a similarity below the threshold rather than zeroing it.
_BELOW_THRESHOLD_FACTOR = 0.1


def wups(answer: Collection[str], truth: Collection[str], threshold: float) -> float:
    """Return how well two sets of items cover each other, from 0 to 1.

    As in the original scorer, an item that is listed twice counts twice in the product.

    >>> wups({"table"}, {"table"}, 0.9), round(wups({"cat"}, {"dog"}, 0.9), 3)
    (1.0, 0.086)
    """
    if not answer or not truth:
        return float(not answer and not truth)
    return min(
        _compute_coverage(answer, truth, threshold), _compute_coverage(truth, answer, threshold)
    )


def _compute_coverage(items: Collection[str], others: Collection[str], threshold: float) -> float:
    best = (max(word_similarity(item, other) for other in others) for item in items)
    return math.prod(
        value if value >= threshold else value * _BELOW_THRESHOLD_FACTOR for value in best
    )
