"""Scores a run's answers, and reports overlap between the scored and the training rows."""

from collections.abc import Sequence

import numpy as np

from kraino.core.console import log
from kraino.core.errors import format_list
from kraino.data.dataset import Split
from kraino.metrics.by_question import Baseline
from kraino.metrics.calibration import compute_calibration_error
from kraino.metrics.scores import Scores, score, score_examples
from kraino.runs.answer import Answer
from kraino.runs.seen import Seen


def score_answers(
    rows: Split, replies: Sequence[Answer], baseline: Baseline | None, may_abstain: bool
) -> Scores:
    """Return the scores and the calibration error. An abstention counts as wrong."""
    scores = score(rows, [reply.answer for reply in replies], baseline=baseline)
    example_scores = score_examples(rows, [reply.top[0].answer for reply in replies])
    scores["calibration_error"] = compute_calibration_error(
        [r.confidence for r in replies], example_scores
    )
    if may_abstain:
        answered = np.array([not reply.abstained for reply in replies])
        scores["coverage"] = 100 * float(answered.mean())
        if answered.any():
            scores["answered"] = _score_subset(answered, rows, replies)
    return scores


def score_overlap(rows: Split, replies: Sequence[Answer], seen: Seen) -> Scores:
    """Return the overlap of `rows` with the training data, and the score of the other rows."""
    scores: Scores = dict(seen.count_overlap(rows))
    for key, verb in (("trained_on", "was trained on"), ("validated_on", "was validated on")):
        if scores[key]:
            count_text = f"{scores[key]:,} of these {len(rows):,} questions"
            log.warning("Note: the run %s %s, so the score is optimistic.", verb, count_text)
    by_image, by_group = seen.has_image(rows), seen.has_group(rows)
    for kind, shared, names in (
        ("images", by_image, [example.image for example in rows]),
        ("groups", by_group, [example.group for example in rows]),
    ):
        if shared_names := list(dict.fromkeys(names[row] for row in np.flatnonzero(shared))):
            scores[f"shared_{kind}"] = shared_names
            log.warning(
                "Note: %s of the %s of split %r are also in the run's train rows: %s.",
                *(f"{len(shared_names):,}", kind, rows.name, format_list(shared_names)),
            )
    if (shared := by_image | by_group | seen.was_validated(rows)).all():
        log.warning("Note: all rows overlap the training data, so the score is optimistic.")
    elif shared.any():
        scores["unseen"] = _score_subset(~shared, rows, replies)
    return scores


def _score_subset(mask: np.ndarray, rows: Split, replies: Sequence[Answer]) -> Scores:
    indices = np.flatnonzero(mask).tolist()
    return score(
        rows.with_examples(rows[row] for row in indices), [replies[r].answer for r in indices]
    )
