"""Coverage and power of the interval for a difference, by seeded simulation."""

import numpy as np
import pytest

from kraino.analysis.intervals import classify_difference, estimate_difference

DRAW_COUNT = 500
UNEQUAL_SIZES = [1] * 10 + [5] * 7 + [30] * 3


def simulate_differences(image_sizes, win_rate, loss_rate, shared_fraction):
    """`shared_fraction` of the questions take their image's outcome instead of their own."""
    generator = np.random.default_rng(0)
    units = np.repeat(np.arange(len(image_sizes)), image_sizes)
    by_question, selector = generator.random((2, DRAW_COUNT, 1, len(units)))
    by_image = generator.random((DRAW_COUNT, 1, len(image_sizes)))[..., units]
    outcomes = np.where(selector < shared_fraction, by_image, by_question)
    pairs = zip(1.0 * (outcomes < win_rate), 1.0 * (outcomes > 1 - loss_rate), strict=True)
    return [estimate_difference(first, second, units) for first, second in pairs]


@pytest.mark.parametrize(
    ("image_sizes", "win_rate", "loss_rate", "shared_fraction", "min_power"),
    [
        ([10] * 20, 0.1, 0.1, 0, 0),
        (UNEQUAL_SIZES, 0.1, 0.1, 0, 0),
        ([10] * 20, 0.075, 0, 0, 0.95),
        ([30] * 20, 0.15, 0.075, 0, 0.9),
        ([30] * 20, 0.075, 0, 0.5, 0.7),
        ([10] * 20, 0.075, 0, 1, 0),
        ([1] * 20, 0.075, 0, 0, 0),
        (UNEQUAL_SIZES, 0.4, 0.05, 0.5, 0.7),
        ([3] * 200, 0.15, 0.075, 0.5, 0.85),
    ],
)
def test_interval_coverage_and_power(image_sizes, win_rate, loss_rate, shared_fraction, min_power):
    gaps = simulate_differences(image_sizes, win_rate, loss_rate, shared_fraction)
    expected = 100 * (win_rate - loss_rate)
    # The bound is 95% less two standard errors of the simulation.
    assert np.mean([gap.low <= expected <= gap.high for gap in gaps]) >= 0.93
    verdicts = [classify_difference(gap) for gap in gaps]
    assert verdicts.count("significant") >= min_power * DRAW_COUNT
    assert verdicts.count("negligible") <= 0.025 * DRAW_COUNT


@pytest.mark.parametrize("differing_count", [0, 1])
@pytest.mark.parametrize(
    ("image_count", "expected"), [(2, "inconclusive"), (40, "inconclusive"), (100, "negligible")]
)
def test_only_many_images_show_that_there_is_no_difference(image_count, expected, differing_count):
    indices = np.arange(2000)
    first = 1.0 * (indices < differing_count)[None]
    assert (
        classify_difference(estimate_difference(first, 0 * first, indices % image_count))
        == expected
    )


def test_swapping_the_runs_mirrors_the_interval():
    first, second = 1.0 * (np.random.default_rng(0).random((2, 1, 200)) < [[[0.7]], [[0.5]]])
    units = np.arange(200) % 20
    gap, mirrored = (
        estimate_difference(first, second, units),
        estimate_difference(second, first, units),
    )
    assert (gap.low, gap.high) == pytest.approx((-mirrored.high, -mirrored.low))
