"""Scores the five baselines of "Ask Your Neurons", section 5 and Table 8."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np

from kraino.analysis.neighbours import MAX_CANDIDATES, find_nearest_questions
from kraino.backbones import get_backbone
from kraino.core.console import log
from kraino.core.paths import PathLike
from kraino.data.dataset import Example, Split
from kraino.data.holdout import split_into_folds
from kraino.data.loading import Data, as_dataset
from kraino.features.image_features import image_features
from kraino.metrics.by_question import Baseline, find_repeated_questions
from kraino.metrics.question_types import classify_question
from kraino.metrics.scores import Scores, score
from kraino.runtime.arrays import l2_normalize
from kraino.text.tokens import tokenize

FOLD_COUNT = 5
_ARTICLES = ("a", "an", "the")


def baselines(
    data: Data,
    *,
    split: str | None = None,
    word_vectors: PathLike | None = None,
    backbone: str = "resnet50",
    **options: object,
) -> dict[str, Scores]:
    """Score the baselines, which need no training and take their answers from the train split.

    Data that has only one split is cross-validated by image and group.

    Args:
        split: The split to score on; by default test, else val.
        word_vectors: For the nearest question. Without them, questions compare by word counts.
        backbone: For the nearest image. Where images are missing, "nearest" is left out.
        **options: Passed to `load_dataset`.

    Returns:
        The scores of "constant", "per-type", "lookup", "nearest-question" and "nearest".
    """
    dataset = as_dataset(data, **options)
    train, test = dataset.get_training_split(), dataset.get_scoring_split(split)
    train.require_answers()
    test.require_answers()
    parts = [(train, test)]
    if test is train:
        log.info("There is no other split to score on, so %s folds are scored in turn.", FOLD_COUNT)
        parts = split_into_folds(train, FOLD_COUNT, seed=0)
        test = train.with_examples(example for _, held_out in parts for example in held_out)
    get_backbone(backbone)  # Reject an unknown name even if images are missing.
    all_rows = train.with_examples([*train, *test])
    features = None
    if missing := all_rows.find_missing_images():
        log.warning("%s images are missing, so 'nearest' is left out.", f"{len(missing):,}")
    else:
        features = _compute_image_vectors(all_rows, backbone)
    predictions: dict[str, list[str]] = defaultdict(list)
    for train_part, held_out in parts:
        neighbours = find_nearest_questions(train_part, held_out, word_vectors)
        for name, answers in predict_blind_baselines(train_part, held_out, neighbours).items():
            predictions[name] += answers
        if features is not None:
            predictions["nearest"] += _predict_by_nearest_image(
                train_part, held_out, neighbours, features
            )
    return {name: score(test, answers) for name, answers in predictions.items()}


def predict_blind_baselines(
    train: Split, test: Split, neighbours: np.ndarray | None = None
) -> dict[str, list[str]]:
    """Return the answers of the four baselines that need no image."""
    baseline = Baseline.from_split(train)
    neighbours = find_nearest_questions(train, test, None) if neighbours is None else neighbours
    nearest = train.with_examples(train[row] for row in neighbours[:, 0].tolist())
    # Repeated questions are their own types, and all rows of the nearest one are equally near.
    repeated = bool(baseline.by_question)
    return {
        "constant": baseline.answers(test),
        "per-type": _predict_mode_by_key(
            _get_content_words if repeated else _get_question_type, train, test, baseline.overall
        ),
        "lookup": _predict_mode_by_key(_get_content_words, train, test, ""),
        "nearest-question": baseline.answers(nearest) if repeated else [e.answer for e in nearest],
    }


def _get_question_type(example: Example) -> str:
    return example.question_type or classify_question(example.question)


def _get_content_words(example: Example) -> tuple[str, ...]:
    return tuple(word for word in tokenize(example.question) if word not in _ARTICLES)


def _predict_mode_by_key(
    key: Callable[[Example], Hashable], train: Split, test: Split, fallback: str
) -> list[str]:
    """Predict the most frequent answer among the training examples with the same `key`."""
    groups = defaultdict(list)
    for example in train:
        groups[key(example)].append(example)
    mode_by_key = {
        name: train.with_examples(rows).commonest_answers()[0][0] for name, rows in groups.items()
    }
    return [mode_by_key.get(key(example), fallback) for example in test]


def _compute_image_vectors(rows: Split, backbone: str) -> dict[str, np.ndarray]:
    """Return each image's L2-normalized vector, by `image_key`."""
    files = list(dict.fromkeys(example.image_key for example in rows))
    return dict(zip(files, l2_normalize(image_features(files, backbone)), strict=True))


def _predict_by_nearest_image(
    train: Split, test: Split, neighbours: np.ndarray, features: dict[str, np.ndarray]
) -> list[str]:
    """Predict the answer of the candidate training row with the most similar image.

    The candidates are the `neighbours`, or all rows of the nearest question if it repeats.
    """
    repeated = find_repeated_questions(train)
    question_by_row = {row: name for name, rows in repeated.items() for row in rows}
    test_rows_by_key: dict[str | tuple[int, ...], list[int]] = defaultdict(list)
    for row, nearest in enumerate(neighbours.tolist()):
        test_rows_by_key[question_by_row.get(nearest[0], tuple(nearest))].append(row)
    answers = [""] * len(test)
    for key, rows in test_rows_by_key.items():
        candidates = repeated[key] if isinstance(key, str) else key
        candidates = candidates[:: math.ceil(len(candidates) / MAX_CANDIDATES)]
        vectors = np.stack([features[train[row].image_key] for row in candidates])
        for start in range(0, len(rows), 1024):
            batch = rows[start : start + 1024]
            similarities = np.stack([features[test[row].image_key] for row in batch]) @ vectors.T
            for row, best in zip(batch, similarities.argmax(axis=1), strict=True):
                answers[row] = train[candidates[best]].answer
    return answers
