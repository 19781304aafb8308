import numpy as np
import pytest
from scipy.stats import binomtest

from kraino.runs.filling import make_review_rule
from kraino.selection.thresholds import Validation


def make_validation(credits, confidences=None, columns="colour", clusters=None):
    count = len(credits)
    return Validation(
        np.linspace(0.99, 0.5, count) if confidences is None else np.array(confidences),
        np.array(credits, float),
        np.broadcast_to(columns, count),
        np.arange(count) if clusters is None else clusters,
    )


def test_the_threshold_is_the_lowest_whose_exact_interval_lies_above_the_target():
    threshold = make_validation([1] * 200 + [0] * 50).find_threshold(0.9)
    row_count = threshold.row_count
    assert binomtest(200, row_count).proportion_ci().low >= 0.9
    assert binomtest(200, row_count + 1).proportion_ci().low < 0.9
    assert threshold.accuracy == 200 / row_count


def test_a_few_right_answers_support_no_threshold():
    assert make_validation([1] * 35).find_threshold(0.9) is None
    assert make_validation([1] * 36).find_threshold(0.9).row_count == 36
    assert make_validation([0] * 36).find_threshold(0.01) is None


def test_copies_of_a_row_count_once():
    credits, clusters = np.repeat([1] * 29 + [0], 10), np.arange(300) // 10
    assert make_validation(credits).find_threshold(0.9)
    assert make_validation(credits, clusters=clusters).find_threshold(0.9) is None


def test_answers_of_equal_confidence_stay_together():
    assert make_validation([1] * 60 + [0] * 40, [0.8] * 100).find_threshold(0.9) is None


@pytest.mark.parametrize("row_count", [50, 300, 1000])
def test_the_target_accuracy_holds_for_a_calibrated_model(row_count):
    rng, missed = np.random.default_rng(0), 0
    for _ in range(300):
        confidences = rng.uniform(0.5, 1, row_count)
        validation = make_validation(rng.random(row_count) < confidences, confidences)
        if threshold := validation.find_threshold(0.9):
            missed += (threshold.confidence + 1) / 2 < 0.9
    assert missed < 0.05 * 300


def test_an_accurate_column_sets_no_threshold_for_another():
    credits = np.concatenate([np.ones(400), np.arange(40) % 4 > 0])
    validation = make_validation(credits, columns=["type"] * 400 + ["colour"] * 40)
    thresholds, description = make_review_rule(validation, ["type", "colour"], 0.9, 0)
    assert thresholds["type"] < 1 < thresholds["colour"]
    assert "400 of 400 validation cells" in description
    assert "colour: all cells are marked, since 40 validation cells" in description


def test_validation_without_columns_marks_every_cell():
    rule = make_review_rule(make_validation([1] * 400, columns=""), ["type", "colour"], 0.9, 0)
    assert min(rule.thresholds.values()) > 1
