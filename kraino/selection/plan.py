"""Assigns rows to training and validation. Test rows are never used."""

import dataclasses
import math
from collections import Counter

import numpy as np

from kraino.core.console import log
from kraino.core.errors import KrainoError
from kraino.data.dataset import Dataset, Split
from kraino.data.holdout import assign_folds, find_clusters, hold_out, select_disjoint_rows
from kraino.models.contract import Fold
from kraino.models.recipe import Recipe

# Cross-validation trains folds until it has this many rows about new images, for each column.
TARGET_ROW_COUNT = 1000
# The rows are cut into this many folds, unless `validation_share` asks for larger ones.
FOLD_COUNT = 4
# The fraction of a fold's training rows that is held out as new questions about known images.
KNOWN_IMAGE_FRACTION = 0.1


@dataclasses.dataclass(frozen=True)
class Plan:
    """The rows of each stage of a training.

    Attributes:
        train, validation: Disjoint splits that hold all rows in use.
        folds: A model is trained and validated on each.
        refit: The final model learns from these rows. Without them it is the first fold's.
    """

    train: Split
    validation: Split | None
    folds: list[Fold]
    refit: Split | None = None

    @property
    def final(self) -> Split:
        return self.refit or self.train

    @property
    def splits(self) -> list[Split]:
        return [self.train, self.validation] if self.validation else [self.train]

    @property
    def validated(self) -> Split:
        """The validation rows of all folds, in order."""
        return self.train.with_examples(e for fold in self.folds for e in fold.validation or ())


def make_plan(data: Dataset, recipe: Recipe, cross_validate: bool = False) -> Plan:
    """Split `data` into the rows of each training stage.

    Args:
        cross_validate: Use several folds where one has too few rows, if a refit follows.
    """
    train, val = data.get_training_split(), data.get("val")
    if not train:
        raise KrainoError("There are no questions to train on.")
    train.require_answers()
    for name, split in data.items():
        if split is not train and not name.startswith(("val", "test")):
            log.warning("Note: the %s rows of split %r are not used.", f"{len(split):,}", name)
    if recipe.train_on_val and not val:
        raise KrainoError("train_on_val needs data with a val split.")
    joined = None
    if val and recipe.train_on_val:
        val.require_answers()
        joined = train.with_examples([*train, *val])
    if not recipe.validation_share:
        return Plan(joined or train, None, [Fold(joined or train)])
    val = _select_usable_rows(val, train, recipe.validation_share) if val else None
    # With one image and no val split, `hold_out` raises the error that names the remedy.
    if cross_validate and recipe.refit and (val or len(find_clusters(train)) > 1):
        return Plan(train, val, _make_validation_folds(train, val, recipe), joined or train)
    if val:
        fold = _make_fold(train, val)
        return Plan(train, fold.validation, [fold], joined)
    fold = _make_fold(*hold_out(train, recipe.validation_share, recipe.seed))
    return Plan(fold.train, fold.validation, [fold], (joined or train) if recipe.refit else None)


def make_folds(rows: Split, fold_count: int, seed: int) -> list[Fold]:
    """Partition rows by image and group. Each row validates in one fold."""
    folds = []
    for held_out in assign_folds(rows, fold_count, seed):
        is_held_out = set(held_out)
        train = rows.with_examples(e for row, e in enumerate(rows) if row not in is_held_out)
        folds.append(_make_fold(train, rows.with_examples(rows[row] for row in held_out)))
    return folds


def _make_validation_folds(train: Split, val: Split | None, recipe: Recipe) -> list[Fold]:
    """Return as few folds as give `TARGET_ROW_COUNT` rows. The rows of `val` are among them."""
    shortfall = TARGET_ROW_COUNT * len({example.column for example in train}) - len(val or ())
    cluster_count = len(find_clusters(train))
    if val and (shortfall <= 0 or cluster_count < 2):
        folds = [Fold(train)]
    else:
        fold_count = max(2, min(FOLD_COUNT, round(1 / recipe.validation_share), cluster_count))
        folds = make_folds(train, fold_count, recipe.seed)
        folds = folds[: math.ceil(shortfall * fold_count / len(train))]
    if val:
        bounds = np.linspace(0, len(val), len(folds) + 1, dtype=int).tolist()
        folds = [
            _make_fold(f.train, val.with_examples([*(f.validation or ()), *val[start:stop]]))
            for f, start, stop in zip(folds, bounds, bounds[1:], strict=False)
        ]
    # A sheet's run answers no new questions.
    if train.is_sheet:
        return folds
    rng = np.random.default_rng(recipe.seed)
    return [_hold_out_questions(fold, rng) for fold in folds]


def _hold_out_questions(fold: Fold, rng: np.random.Generator) -> Fold:
    """Move some training rows to `known_images`. Every image keeps at least one row."""
    train, images = fold.train, fold.train.get_content_keys()
    limit = min(TARGET_ROW_COUNT, int(KNOWN_IMAGE_FRACTION * len(train)))
    remaining, held_out = Counter(images), set[int]()
    for row in rng.permutation(len(train)).tolist():
        if len(held_out) < limit and remaining[images[row]] > 1:
            remaining[images[row]] -= 1
            held_out.add(row)
    return Fold(
        train.with_examples(example for row, example in enumerate(train) if row not in held_out),
        fold.validation,
        train.with_examples(train[row] for row in sorted(held_out)) or None,
    )


def _make_fold(train: Split, validation: Split) -> Fold:
    """Leave out the validation cells of a sheet's columns that have no label in `train`."""
    columns = {example.column for example in train}
    return Fold(
        train, validation.with_examples(e for e in validation if e.column in columns) or None
    )


def _select_usable_rows(val: Split, train: Split, fraction: float) -> Split | None:
    """Return the val rows whose image and group are not in train; None if too few are left."""
    val.require_answers()
    unshared = select_disjoint_rows(val, train)
    if len(unshared) == len(val):
        return val
    enough = len(unshared) >= min(len(val) / 2, fraction * len(train))
    log.warning(
        "Note: %s of the %s rows of val share an image or a group with train, so they take no part "
        "in choosing the epoch or in calibration. %s",
        *(f"{len(val) - len(unshared):,}", f"{len(val):,}"),
        "The other rows validate." if enough else "Validation is cut from train instead.",
    )
    return unshared if enough else None
