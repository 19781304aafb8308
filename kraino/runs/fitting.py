"""From a family and a plan to a validated run."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from kraino.core.console import log
from kraino.data.dataset import Split
from kraino.metrics.by_question import Baseline
from kraino.metrics.scores import Scores, score
from kraino.models.contract import Family, Fit, Fold, Trainer
from kraino.runs.out_of_fold import predict_out_of_fold
from kraino.runs.record import Record
from kraino.runs.run import Run
from kraino.runs.seen import Seen
from kraino.selection.plan import Plan
from kraino.selection.thresholds import Validation
from kraino.text.fixed_questions import FixedQuestions

# Above this percentage of training answers outside the answer vocabulary, training logs a warning.
OOV_WARNING_PERCENTAGE = 5
STORED_QUESTION_COUNT = 10


def fit_run(family: Family[Any], plan: Plan, trainer: Trainer, record: Record) -> Run:
    """Train and validate a model per fold, then refit if `plan.refit` is set."""
    fits = fit_folds(family, plan.folds, trainer)
    fit = first = fits[0]
    history = [{"stage": "first", **entry} for entry in first.history]
    scores: Scores = {"epochs": first.epochs}
    runs = [make_run(f, record, fold.train) for f, fold in zip(fits, plan.folds, strict=True)]
    if new_images := predict_out_of_fold(runs, [fold.validation for fold in plan.folds]):
        confidences = np.array([reply.confidence for reply in new_images.replies])
        validation = Validation.from_rows(
            new_images.rows, confidences, new_images.compute_credits()
        )
        record = dataclasses.replace(record, validation=validation)
        baseline = Baseline.from_split(plan.train)
        scores |= {
            "folds": len(fits),
            "validation": new_images.compute_scores(),
            "baseline": score(new_images.rows, new_images.baseline_answers),
            "baseline_answer": baseline.overall,
            "baseline_name": baseline.name,
        }
    if known_images := predict_out_of_fold(runs, [fold.known_images for fold in plan.folds]):
        scores["validation_known_images"] = known_images.compute_scores()
    del fits, runs
    if plan.refit:
        log.info("Refitting with the validation rows")
        fit = family.refit(first, plan.refit, trainer.stage("refit"))
        history += [{"stage": "refit", **entry} for entry in fit.history]
    scores |= first.scores | fit.scores
    seen = Seen.from_splits(plan.final, plan.validation)
    record = dataclasses.replace(record, history=history, scores=scores, seen=seen)
    return make_run(fit, record, plan.final)


def fit_folds(family: Family[Any], folds: Sequence[Fold], trainer: Trainer) -> list[Fit]:
    """Train a model per fold, with the choices that the held-out rows of all folds support."""
    if family.cross_validates:
        # In one pass, so that a bad image is found first and BLIP reads each image's rows together.
        examples = (e for rows in folds[0] if rows for e in rows)
        family.cache_features(folds[0].train.with_examples(examples))
    fits = []
    for number, fold in enumerate(folds, 1):
        if len(folds) > 1:
            log.info("Fold %s of %s", number, len(folds))
        stage = trainer.stage("first" if number == 1 else f"fold-{number}")
        fits.append(family.fit(fold.train, fold.validation, stage))
    if not any(fold.validation for fold in folds):
        return fits
    return family.select(folds, fits, trainer.stage("selection"))


def make_run(fit: Fit, record: Record, train: Split) -> Run:
    """Return a run whose record holds the training metadata that later calls need."""
    counts, fixed = Counter(e.question for e in train), FixedQuestions.from_split(train)
    record = dataclasses.replace(
        record,
        table_options=dict(train.table_options),
        questions=[question for question, _ in counts.most_common(STORED_QUESTION_COUNT)],
        fixed_questions=fixed and fixed.to_json(),
        baseline=dataclasses.asdict(Baseline.from_split(train)),
    )
    return Run(fit.answerer, record)


def log_quality_warnings(run: Run) -> None:
    if (oov_percentage := run.scores.get("answers_outside_vocabulary", 0)) > OOV_WARNING_PERCENTAGE:
        log.warning(
            "Note: %.0f%% of the training answers fall outside the model's answers, so it can "
            "never give them. Raise top_answers, or merge rare answers.",
            oov_percentage,
        )
    if run.validation is None:
        log.warning(
            "Note: without validation the confidence is not calibrated. It is the model's raw "
            "probability, usually too high, and --min-confidence is compared with that."
        )
