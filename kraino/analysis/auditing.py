"""Cross-validation: unbiased scores for data without a split, and probable label errors."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from kraino.core.errors import KrainoError
from kraino.core.outputs import check_output
from kraino.core.paths import PathLike
from kraino.data.dataset import Example, Split
from kraino.data.loading import Data, as_dataset
from kraino.data.summary import check_training_columns
from kraino.data.writing import check_suffix, write_table
from kraino.features.screening import drop_unreadable_images
from kraino.metrics.scores import Scores, score_examples
from kraino.models.registry import DEFAULT_MODEL, make_recipe
from kraino.runs.answer import Answer
from kraino.runs.cross_validation import train_folds
from kraino.runs.out_of_fold import OutOfFold
from kraino.runs.run import Run
from kraino.selection.plan import make_folds

# A label's confidence is known only if the label is among this many top answers.
CANDIDATE_COUNT = 100
COLUMNS = ("row", "image", "given", "suggested", "confidence", "given_confidence")


@dataclasses.dataclass(frozen=True)
class Audit:
    """The result of cross-validation.

    Attributes:
        scores: The scores of all rows, each answered by a model that never saw its image.
        suspects: A record for each label that the model disagrees with, most suspect first.
    """

    scores: Scores
    suspects: list[dict[str, Any]]


def audit(
    data: Data,
    model: str = DEFAULT_MODEL,
    *,
    out: PathLike | None = None,
    folds: int = 5,
    images: PathLike | None = None,
    overwrite: bool = False,
    skip_bad_images: bool = False,
    **settings: object,
) -> Audit:
    """Cross-validate by image and group, and list the labels that are probably wrong.

    Args:
        data: The rows of all its splits are audited. Other arguments are as for `train`.
        out: A table to write the suspects to, in the format that its extension names.
        folds: The number of models to train. Each predicts its held-out rows.
    """
    recipe, dataset = make_recipe(model, **settings), as_dataset(data, images=images)
    check_training_columns(dataset)
    splits = list(dataset.values())
    labelled = (example for split in splits for example in split if example.answers)
    rows = dataclasses.replace(splits[0].with_examples(labelled), name="all")
    if not rows or folds < 2:
        raise KrainoError("An audit needs rows with answers, and at least 2 folds.")
    path = None if out is None else Path(out).expanduser()
    if path is not None:
        check_suffix(path)
        inputs = [*rows.files, *recipe.files().values(), *(example.path for example in rows)]
        check_output(path, inputs, overwrite)
    rows = drop_unreadable_images(rows) if skip_bad_images else rows

    # Two rows can be equal, so they are keyed by identity.
    indices = {id(example): index for index, example in enumerate(rows)}
    partition, predictions, suspects = make_folds(rows, folds, recipe.seed), [], []
    for run, fold in zip(train_folds(rows, partition, model, **settings), partition, strict=True):
        if fold.validation:
            predicted = OutOfFold.predict(run, fold.validation, CANDIDATE_COUNT)
            suspects += [
                _make_suspect(indices[id(example)], example, reply, confidence)
                for example, reply, credit, confidence in zip(
                    predicted.rows,
                    predicted.replies,
                    predicted.compute_credits(),
                    _compute_label_confidences(run, predicted),
                    strict=True,
                )
                if not credit and reply.confidence > confidence
            ]
            predictions.append(predicted.keep_best())
    scores = OutOfFold.join(predictions).compute_scores()
    # A ratio, unlike a difference, also finds a plainly wrong label where several values may fit.
    suspects.sort(key=lambda row: (row["given_confidence"] / row["confidence"], -row["confidence"]))
    if path is not None:
        columns = [*COLUMNS[:2], "column" if rows.is_sheet else "question", *COLUMNS[2:]]
        write_table(path, suspects, columns)
    return Audit(scores, suspects)


def _compute_label_confidences(run: Run, predicted: OutOfFold) -> list[float]:
    """Return the model's confidence in each row's own label."""
    rows, replies = predicted.rows, predicted.replies
    confidences = [
        _sum_label_confidence(rows, example, r) for example, r in zip(rows, replies, strict=True)
    ]
    # A value that no other fold holds is rare, not wrong. Compare it with the prediction alone.
    if rows.is_sheet and (rare := [row for row, value in enumerate(confidences) if value == 0]):
        pairs = [
            dataclasses.replace(rows[r], choices=(replies[r].top[0].answer, rows[r].answer))
            for r in rare
        ]
        for row, reply in zip(rare, run.answer_split(rows.with_examples(pairs), 2), strict=True):
            pairwise = _sum_label_confidence(rows, rows[row], reply)
            confidences[row] = min(1, replies[row].confidence * pairwise / max(1 - pairwise, 1e-9))
    return confidences


def _sum_label_confidence(rows: Split, example: Example, reply: Answer) -> float:
    """Sum the confidences of the candidates in `reply` that are correct for `example`."""
    repeated = rows.with_examples([example] * len(reply.top))
    matches = score_examples(repeated, [candidate.answer for candidate in reply.top])
    return math.fsum(c.confidence for c, match in zip(reply.top, matches, strict=True) if match)


def _make_suspect(
    index: int, example: Example, reply: Answer, label_confidence: float
) -> dict[str, Any]:
    return {
        "row": example.row or index + 1,
        "image": example.image,
        **({"column": example.column} if example.column else {"question": example.question}),
        "given": example.answer,
        "suggested": reply.top[0].answer,
        "confidence": reply.confidence,
        "given_confidence": label_confidence,
    }
