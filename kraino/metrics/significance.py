"""A significance test for per-row score gains."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable


def is_significant(
    gains: Iterable[float], images: Iterable[Hashable], standard_errors: float = 2
) -> bool:
    """Return whether the rows' total gain is more than `standard_errors` above zero.

    Rows about one image are correlated, so each image counts as one sample. At two standard
    errors, a gain on four images or fewer is never significant.
    """
    by_image: dict[Hashable, float] = defaultdict(float)
    for gain, image in zip(gains, images, strict=True):
        by_image[image] += float(gain)
    return math.fsum(by_image.values()) > standard_errors * math.hypot(*by_image.values())
