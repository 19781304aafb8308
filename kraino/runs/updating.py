"""Training again from an earlier run: its settings, and a comparison of old and new."""

import numpy as np

from kraino.data.dataset import Dataset, Split
from kraino.metrics.scores import score_examples
from kraino.models.registry import DEFAULT_MODEL
from kraino.runs.run import Run
from kraino.selection.plan import Plan


def resolve_settings(
    model: str | None, settings: dict[str, object], old: Run | None
) -> tuple[str, dict[str, object]]:
    """Return the model and the settings to train with: `settings` override those of `old`."""
    if old is None or model not in (None, old.name):
        return model or DEFAULT_MODEL, settings
    return old.name, old.changed_settings | settings


def compare_runs(old: Run, new: Run, data: Dataset, plan: Plan) -> dict[str, str | float] | None:
    """Return both runs' accuracy on the rows that neither was trained on, if there are any.

    These are rows of the test split. Without one they are validation rows, on which the new score
    is that of the model before its refit.
    """
    test = data.get("test")
    rows = test or plan.validated
    if not rows:
        return None
    unseen = ~(old.record.seen.has_image(rows) | old.record.seen.has_group(rows))
    if test:
        unseen &= ~(new.record.seen.has_image(rows) | new.record.seen.has_group(rows))
    indices = [row for row in np.flatnonzero(unseen).tolist() if _can_score(old, rows, row)]
    if not indices:
        return None
    unseen_rows = rows.with_examples(rows[row] for row in indices)

    def score_run(run: Run) -> list[float]:
        return score_examples(
            unseen_rows, [reply.top[0].answer for reply in run.answer_split(unseen_rows)]
        )

    new_scores = score_run(new) if test or not new.validation else new.validation.credits[indices]
    return {
        "split": "test" if test else "validation",
        "questions": len(unseen_rows),
        "old": 100 * float(np.mean(score_run(old))),
        "new": 100 * float(np.mean(new_scores)),
    }


def _can_score(old: Run, rows: Split, row: int) -> bool:
    example = rows[row]
    return bool(example.answers) and (not old.questions or example.question in old.questions)
