"""Trains a model per fold, so that every row can be answered by a model that never saw it."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from kraino.core.console import log
from kraino.data.dataset import Split
from kraino.models.contract import Fold
from kraino.models.registry import create_family, make_recipe
from kraino.runs.fitting import fit_folds, make_run
from kraino.runs.record import Record
from kraino.runs.run import Run
from kraino.runs.training import train
from kraino.runtime.backend import use_deterministic_ops
from kraino.training.workers import get_workers


def train_folds(rows: Split, folds: Sequence[Fold], model: str, **settings: object) -> list[Run]:
    """Return a run per fold of `rows`. The other arguments are as for `kraino.train`."""
    family = create_family(make_recipe(model, **settings).pin_references())
    if not family.cross_validates:
        # This family stops early on validation rows, so each fold holds out some of its own.
        runs = []
        for number, fold in enumerate(folds, 1):
            log.info("Fold %s of %s", number, len(folds))
            runs.append(train(fold.train, model, **settings))  # type: ignore[arg-type]
        return runs
    family.prepare([rows])
    workers = get_workers()
    from kraino.training.trainer import NetworkTrainer

    with tempfile.TemporaryDirectory(prefix="kraino-") as checkpoints, use_deterministic_ops():
        trainer = NetworkTrainer(workers, Path(checkpoints), refit_follows=True)
        fits = fit_folds(family, folds, trainer)
    return [make_run(fit, Record(model), f.train) for fit, f in zip(fits, folds, strict=True)]
