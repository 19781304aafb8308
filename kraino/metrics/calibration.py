"""The expected calibration error."""

from collections import defaultdict
from collections.abc import Sequence

BIN_COUNT = 15


def compute_calibration_error(confidences: Sequence[float], hits: Sequence[float]) -> float:
    """Return the expected calibration error over 15 bins of equal width, from 0 to 1."""
    gaps: dict[int, float] = defaultdict(float)
    for confidence, hit in zip(confidences, hits, strict=True):
        gaps[min(int(confidence * BIN_COUNT), BIN_COUNT - 1)] += confidence - hit
    return sum(map(abs, gaps.values())) / len(hits)
