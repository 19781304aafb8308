"""Computes every score of a set of answers, overall and by subset."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

from kraino.core.errors import KrainoError
from kraino.core.files import read_lines
from kraino.core.paths import PathLike
from kraino.data import daquar
from kraino.data.answers import fold_items, fold_text, split_items
from kraino.data.choices import resolve_choice_labels
from kraino.data.dataset import Dataset, Example, Split
from kraino.data.loading import Data, as_dataset
from kraino.data.predictions import (
    are_table_rows,
    pair_by_position,
    read_predictions,
    reject_truth_copy,
)
from kraino.data.summary import log_answer_notes
from kraino.metrics import vqa
from kraino.metrics.by_question import Baseline, score_by_question
from kraino.metrics.question_types import classify_question
from kraino.metrics.wordnet import is_noun
from kraino.metrics.wups import wups

Scores = dict[str, Any]
Items = tuple[str, ...]

# Folding removes the space after a comma, so that a comma ends a word too, except in "1,500".
_WORD = re.compile(r"(?:[^\s,;]|(?<=\d),(?=\d))+")

_METRICS: dict[str, Callable[[Items, Items], float]] = {
    "accuracy": lambda answer, truth: float(set(answer) == set(truth)),
    "wups_0.9": lambda answer, truth: wups(answer, truth, 0.9),
    "wups_0.0": lambda answer, truth: wups(answer, truth, 0.0),
}


def score(
    truth: Data,
    predictions: Sequence[str] | PathLike,
    *,
    split: str | None = None,
    prediction_column: str | None = None,
    baseline: Baseline | Sequence[str] | None = None,
    **options: Any,
) -> Scores:
    """Score predicted answers, in unrounded percent. `docs/metrics.md` defines each key.

    Args:
        truth: A split, a data set or its path, or a text file with one answer per line.
        predictions: One answer per question, or a file of them.
        split: The split to score on; by default test, else val.
        prediction_column: The column that holds the predictions, if the file has several.
        baseline: A baseline, or its answers, to score beside each question of `by_question`.
            By default it is taken from the data's train split, if there is one.
        **options: Passed to `load_dataset`.
    """
    data = _load_truth(truth, options)
    if isinstance(truth, str | Path):
        log_answer_notes(data)
    rows = data.get_scoring_split(split)
    if baseline is None and rows.name != "train" and data.get("train"):
        baseline = Baseline.from_split(data["train"])
    if not rows:
        raise KrainoError("There are no questions to score.")
    # `predict` answers a sheet's blank cells too. They are aligned with predictions, then dropped.
    predicted_rows = rows.with_examples(rows.all_cells) if rows.all_cells else rows
    path, encoding = None, options.get("encoding", "utf-8")
    if not rows.is_sheet:
        rows.require_answers()
    if isinstance(predictions, str) or not isinstance(predictions, Sequence):
        path = Path(predictions).expanduser()
        answers = read_predictions(path, predicted_rows, encoding, prediction_column)
    else:
        answers = pair_by_position(predictions, predicted_rows)
    if (rows.is_sheet or rows.all_cells) and any(cell.answers for cell in predicted_rows):
        answers = [
            answer for answer, cell in zip(answers, predicted_rows, strict=True) if cell.answers
        ]
        rows = predicted_rows.with_examples(cell for cell in predicted_rows if cell.answers)
    rows.require_answers()
    if not rows.official:
        answers = resolve_choice_labels(answers, [example.choices for example in rows])
    if path and prediction_column is None and _match_truth(rows, answers):
        reject_truth_copy(path, encoding)
    scores = _RowScores(rows, answers).summarize()
    baseline_answers = baseline.answers(rows) if isinstance(baseline, Baseline) else baseline
    baseline_results = (
        (baseline_answers, score_examples(rows, baseline_answers)) if baseline_answers else None
    )
    if by_question := score_by_question(rows, score_examples(rows, answers), baseline_results):
        scores["by_question"] = by_question
    scores["wups_applies"] = rows.official or (not by_question and _has_mostly_nouns(rows))
    return scores


def score_examples(rows: Split, predictions: Sequence[str]) -> list[float]:
    """Return each answer's score from 0 to 1: VQA accuracy if it applies, else exact match."""
    pairs = zip(predictions, rows, strict=True)
    if _is_vqa(rows):
        return [vqa.vqa_accuracy(answer, example.answers) for answer, example in pairs]
    return [float(set(_split_answer(rows, a)) in map(set, _list_truths(rows, e))) for a, e in pairs]


def compute_primary_metric(rows: Split, predictions: Sequence[str]) -> float:
    """Return the metric used for model selection, in percent."""
    return _compute_mean_percent(score_examples(rows, predictions))


def _load_truth(truth: Data, options: dict[str, Any]) -> Dataset:
    if not isinstance(truth, str | Path) or options.get("columns"):
        return as_dataset(truth, **options)
    path = Path(truth).expanduser()
    if path.suffix.lower() != ".txt" or daquar.is_daquar(path):
        return as_dataset(truth, **options)
    lines = read_lines(path, options.get("encoding", "utf-8"))
    separator = options.get("item_separator") or daquar.ITEM_SEPARATOR
    alternative = options.get("alternative_separator")
    if are_table_rows(lines) and "|" not in (separator, alternative):
        return as_dataset(truth, **options)
    examples = [Example("", "", tuple(split_items(line, alternative)) or ("",)) for line in lines]
    table_options = {"alternative_separator": alternative}
    return Dataset([Split("all", examples, separator, table_options, official=True)])


def _split_answer(rows: Split, answer: str) -> Items:
    return fold_items(answer, rows.item_separator, rows.official)


def _list_truths(rows: Split, example: Example) -> list[Items]:
    """Return the correct answers: every alternative, else the most frequent reference."""
    has_alternatives = rows.table_options.get("alternative_separator") and example.answers
    return [
        _split_answer(rows, a) for a in (example.answers if has_alternatives else [example.answer])
    ]


def _match_truth(rows: Split, predictions: Sequence[str]) -> bool:
    """Return whether every non-empty prediction is one of its question's references."""
    separator = str(rows.table_options.get("alternative_separator") or "")
    pairs = [(split_items(p, separator), e) for p, e in zip(predictions, rows, strict=True)]
    return all(
        fold_text(texts[0]) in map(fold_text, example.answers) for texts, example in pairs if texts
    )


def _has_mostly_nouns(rows: Split) -> bool:
    """Return whether most true answers are in the WordNet table, which has only English nouns."""
    return 2 * sum(all(map(is_noun, _split_answer(rows, e.answer))) for e in rows) >= len(rows)


def _is_vqa(rows: Split) -> bool:
    return all(len(example.answers) == vqa.REFERENCE_COUNT for example in rows)


def _compute_mean_percent(values: Iterable[float]) -> float:
    value_list = list(values)
    return 100 * math.fsum(value_list) / len(value_list)


class _RowScores:
    """Each question's scores, computed once and then averaged over subsets."""

    def __init__(self, rows: Split, predictions: Sequence[str]) -> None:
        self.rows = rows
        truths = [example.answer for example in rows]
        self.answers = [_split_answer(rows, answer) for answer in predictions]
        self.truths = [_split_answer(rows, truth) for truth in truths]
        pairs = list(zip(self.answers, (_list_truths(rows, e) for e in rows), strict=True))
        self.columns = {
            name: [max(metric(answer, truth) for truth in correct) for answer, correct in pairs]
            for name, metric in _METRICS.items()
        }
        if _is_vqa(rows):
            references = (example.answers for example in rows)
            self.columns["vqa_accuracy"] = list(
                map(vqa.vqa_accuracy, predictions, references, strict=True)
            )

    def summarize(self) -> Scores:
        scores = self._average_rows(range(len(self.rows)))
        hits = self.columns["accuracy"]
        classes = _group_indices(map(frozenset, self.truths)).values()
        scores["per_class_accuracy"] = _compute_mean_percent(
            sum(hits[i] for i in c) / len(c) for c in classes
        )

        by_words = self._average_by_label(str(self._count_words(truth)) for truth in self.truths)
        if "1" in by_words:
            scores["single_word"] = by_words["1"]
        scores["by_answer_words"] = dict(sorted(by_words.items(), key=lambda pair: int(pair[0])))
        if all(example.question for example in self.rows):
            types = (e.question_type or classify_question(e.question) for e in self.rows)
            scores["by_type"] = self._average_by_label(types)
        if any(example.answer_type for example in self.rows):
            scores["by_answer_type"] = self._average_by_label(
                e.answer_type or "(none)" for e in self.rows
            )
        if any(len(example.answers) > 1 for example in self.rows):
            scores |= self._compute_consensus()
        return scores

    def _count_words(self, truth: Items) -> int:
        # DAQUAR's "words" are its items, such as garbage_bin.
        return len(truth if self.rows.item_separator else _WORD.findall("".join(truth)))

    def _compute_consensus(self) -> Scores:
        """Compute equations 17 and 18 of "Ask Your Neurons", and the subsets of its Table 4."""
        votes = [
            Counter(_split_answer(self.rows, answer) for answer in example.answers)
            for example in self.rows
        ]
        average: Scores = {"questions": len(votes)}
        best: Scores = {"questions": len(votes)}
        for name, metric in _METRICS.items():
            means, maxima = [], []
            for answer, counts in zip(self.answers, votes, strict=True):
                values = {truth: metric(answer, truth) for truth in counts}
                means.append(sum(values[t] * counts[t] for t in counts) / counts.total())
                maxima.append(max(values.values()))
            average[name], best[name] = _compute_mean_percent(means), _compute_mean_percent(maxima)

        agreement = {
            row: (max(c.values()), c.total()) for row, c in enumerate(votes) if c.total() > 1
        }
        subsets = {
            "none": [row for row, (top, _) in agreement.items() if top == 1],
            "half": [row for row, (top, total) in agreement.items() if top >= max(2, total / 2)],
            "full": [row for row, (top, total) in agreement.items() if top == total],
        }
        return {
            "average_consensus": average,
            "min_consensus": best,
            "by_agreement": {
                name: self._average_rows(rows) for name, rows in subsets.items() if rows
            },
        }

    def _average_by_label(self, labels: Iterable[str]) -> dict[str, Scores]:
        return {
            label: self._average_rows(rows)
            for label, rows in sorted(_group_indices(labels).items())
        }

    def _average_rows(self, rows: Sequence[int]) -> Scores:
        means = {
            name: _compute_mean_percent(column[row] for row in rows)
            for name, column in self.columns.items()
        }
        return {"questions": len(rows), **means}


def _group_indices[Label: Hashable](labels: Iterable[Label]) -> dict[Label, list[int]]:
    rows = defaultdict(list)
    for row, label in enumerate(labels):
        rows[label].append(row)
    return rows
