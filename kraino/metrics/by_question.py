"""Per-question scores and baselines, for data that repeats a few questions."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from kraino.data.answers import fold_text
from kraino.data.dataset import Example, Split
from kraino.data.formats.table import to_column_name

# A table qualifies with at most MAX_QUESTIONS questions that average MIN_REPEATS rows or more.
MAX_QUESTIONS, MIN_REPEATS = 20, 3

_Z = 1.959964


def find_repeated_questions(split: Split) -> dict[str, list[int]]:
    """Return each question's row indices, or {} if the questions are many or rarely repeat.

    A sheet's questions are named by their columns, and any others by their first spelling.
    """
    rows: dict[str, list[int]] = defaultdict(list)
    names: dict[str, str] = {}
    for row, example in enumerate(split):
        name = names.setdefault(_get_question_key(example), example.column or example.question)
        rows[name].append(row)
        if len(rows) > MAX_QUESTIONS and not split.is_sheet:
            return {}
    is_repeated = split.is_sheet or ("" not in rows and len(split) >= MIN_REPEATS * len(rows))
    return dict(rows) if is_repeated else {}


def compute_wilson_interval(credits: Sequence[float], images: Sequence[Hashable]) -> list[float]:
    """Return the 95% interval of the mean credit, in percent.

    This is Wilson's interval at the effective sample size. Rows about one image are correlated,
    so they count for less than as many independent rows.
    """
    mean = math.fsum(credits) / len(credits)
    residuals: dict[Hashable, float] = defaultdict(float)
    for credit, image in zip(credits, images, strict=True):
        residuals[image] += credit - mean
    variance = math.fsum(residual**2 for residual in residuals.values()) / len(credits) ** 2
    size = float(len(residuals))
    if variance > 1e-12:
        size = min(mean * (1 - mean) / variance, len(credits))
    centre = (mean + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    margin = _Z * math.sqrt(mean * (1 - mean) / size + (_Z / (2 * size)) ** 2) / (1 + _Z**2 / size)
    return [100 * max(0, min(mean, centre - margin)), 100 * min(1, max(mean, centre + margin))]


@dataclasses.dataclass(frozen=True)
class Baseline:
    """Answers each repeated question with its own most frequent training answer.

    `dataclasses.asdict` gives JSON from which `Baseline(**fields)` builds it again.

    Attributes:
        overall: The most frequent of all answers, which any other question gets.
        by_question: The most frequent answer by folded question, or by column name for a sheet.
    """

    overall: str
    by_question: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_split(cls, train: Split) -> Baseline:
        def find_mode(rows: Split) -> str:
            return next((answer for answer, _ in rows.commonest_answers()), "")

        by_question = {
            _get_question_key(train[rows[0]]): find_mode(
                train.with_examples(train[row] for row in rows)
            )
            for rows in find_repeated_questions(train).values()
        }
        return cls(find_mode(train), by_question)

    def answers(self, rows: Split) -> list[str]:
        return [self.by_question.get(_get_question_key(example), self.overall) for example in rows]

    @property
    def name(self) -> str:
        """This baseline's label in a score table."""
        answers = set(self.by_question.values()) or {self.overall}
        return f"always {answers.pop()!r}" if len(answers) == 1 else "each question's commonest"


def score_by_question(
    rows: Split,
    credits: Sequence[float],
    baseline: tuple[Sequence[str], Sequence[float]] | None = None,
) -> dict[str, dict[str, object]]:
    """Return the `by_question` of `docs/metrics.md`.

    Args:
        credits: Each row's score, from 0 to 1.
        baseline: A baseline's answer to each row, and the scores of those answers.
    """
    scores: dict[str, dict[str, object]] = {}
    for name, indices in find_repeated_questions(rows).items():
        question_credits = [credits[row] for row in indices]
        scores[name] = {
            "question": rows[indices[0]].question,
            "questions": len(indices),
            "accuracy": 100 * math.fsum(question_credits) / len(indices),
            "interval": compute_wilson_interval(
                question_credits, [rows[row].group or rows[row].image_key for row in indices]
            ),
        }
        if baseline:
            answers, baseline_credits = baseline
            [(mode, _)] = Counter(answers[row] for row in indices).most_common(1)
            total = math.fsum(baseline_credits[row] for row in indices)
            scores[name] |= {"baseline_answer": mode, "baseline": 100 * total / len(indices)}
    return scores


def _get_question_key(example: Example) -> str:
    return (
        to_column_name(example.column)
        if example.column
        else fold_text(example.question).rstrip("? ")
    )
