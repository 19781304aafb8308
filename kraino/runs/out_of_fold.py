"""Answers to rows by models that were not trained on them."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from kraino.data.dataset import Split
from kraino.metrics.calibration import compute_calibration_error
from kraino.metrics.scores import Scores, score, score_examples
from kraino.runs.answer import Answer
from kraino.runs.run import Run


@dataclasses.dataclass(frozen=True)
class OutOfFold:
    """The held-out rows of some folds, with the replies of each fold's model and baseline."""

    rows: Split
    replies: list[Answer]
    baseline_answers: list[str]

    @classmethod
    def predict(cls, run: Run, rows: Split, top: int = 1) -> OutOfFold:
        assert run.baseline
        return cls(rows, run.answer_split(rows, top), run.baseline.answers(rows))

    @classmethod
    def join(cls, folds: Sequence[OutOfFold]) -> OutOfFold:
        return cls(
            folds[0].rows.with_examples(example for fold in folds for example in fold.rows),
            [reply for fold in folds for reply in fold.replies],
            [answer for fold in folds for answer in fold.baseline_answers],
        )

    def keep_best(self) -> OutOfFold:
        """Return a copy without the runners-up, which take most of the memory."""
        replies = [dataclasses.replace(reply, top=reply.top[:1]) for reply in self.replies]
        return dataclasses.replace(self, replies=replies)

    @property
    def answers(self) -> list[str]:
        """The best answer to each row, also where the model abstains."""
        return [reply.top[0].answer for reply in self.replies]

    def compute_credits(self) -> np.ndarray:
        return np.array(score_examples(self.rows, self.answers))

    def compute_scores(self) -> Scores:
        confidences = [reply.confidence for reply in self.replies]
        error = compute_calibration_error(confidences, self.compute_credits().tolist())
        scores = score(self.rows, self.answers, baseline=self.baseline_answers)
        return scores | {"calibration_error": error}


def predict_out_of_fold(runs: Sequence[Run], held_out: Sequence[Split | None]) -> OutOfFold | None:
    """Answer each fold's `held_out` rows with its run. Return None if no fold has any."""
    folds = [OutOfFold.predict(run, rows) for run, rows in zip(runs, held_out, strict=True) if rows]
    return OutOfFold.join(folds) if folds else None
