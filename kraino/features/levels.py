"""Maps pixel values of more than 8 bits to 8 bits, so that a few outliers do not set the scale."""

import numpy as np

# Cameras and scanners store 8, 10, 12 or 14 bits in a file of 16, and do not say which.
WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)
# White rises to the next level as the pixels above a level go from 1 to this many outlier counts.
RAMP_END = 10


def count_outliers(pixel_count: int) -> int:
    """Return how many pixels may lie outside the range: 1 in 1,000, and 1 from 100 pixels on."""
    return (pixel_count + 900) // 1000


def find_range(values: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum of the finite `values`, excluding outliers."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return 0.0, 0.0
    indices = [count := count_outliers(finite.size), -1 - count]
    finite.partition(indices)
    return float(finite[indices[0]]), float(finite[indices[1]])


def find_levels(values: np.ndarray) -> tuple[float, float]:
    """Return the black and white levels of an image whose file does not declare them."""
    brightness = values.max(axis=2) if values.ndim == 3 else values
    minimum, maximum = find_range(brightness)
    black = min(minimum, 0.0)
    if values.dtype.kind == "f" or maximum > black + WHITE_LEVELS[-1]:
        return black, max(maximum, 1.0)
    counts = [np.count_nonzero(brightness > black + level) for level in WHITE_LEVELS[:-1]]
    outlier_count = count_outliers(brightness.size)
    steps = np.interp(counts, [outlier_count, max(RAMP_END * outlier_count, 1)], [0, 1]).sum()
    return black, black + round((WHITE_LEVELS[0] + 1) * 4**steps) - 1


def scale_to_uint8(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Map `black` to 0 and `white` to 255, and clip. NaN counts as 0."""
    scaled = (np.nan_to_num(values.astype(np.float32)).clip(black, white) - black) * (
        255 / (white - black)
    )
    return np.rint(scaled).astype(np.uint8)
