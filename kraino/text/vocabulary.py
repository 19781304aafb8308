"""Vocabularies that map words and answers to integer ids."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from kraino.data.answers import fold_text, join_items, make_answer_key, split_items

PADDING, UNKNOWN, QUESTION_MARK = 0, 1, 2
RESERVED = ("<pad>", "<unknown>", "?")
# The number of training occurrences at which a set of items becomes a single label.
MIN_SET_COUNT = 2


class Vocabulary:
    """The words that a model knows. Word 0 pads, 1 is any unknown word, and 2 is "?"."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(dict.fromkeys([*RESERVED, *words]))
        self._ids = {word: index for index, word in enumerate(self.words)}

    @classmethod
    def from_questions(cls, questions: Iterable[Sequence[str]]) -> Vocabulary:
        """Return the words of tokenized questions, most frequent first."""
        counts = Counter(word for question in questions for word in question)
        return cls(word for word, _ in counts.most_common())

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return word in self._ids

    def encode(self, questions: Sequence[Sequence[str]]) -> np.ndarray:
        """Return word ids of shape (questions, longest question), padded on the right."""
        return pad([[self._ids.get(word, UNKNOWN) for word in words] for words in questions])


def pad(rows: Sequence[Sequence[int]], value: int = PADDING) -> np.ndarray:
    padded = np.full((len(rows), max(map(len, rows), default=0)), value, np.int32)
    for padded_row, row in zip(padded, rows, strict=True):
        padded_row[: len(row)] = row
    return padded


class AnswerVocabulary:
    """The labels that a model can output, each in its most frequent training spelling.

    Args:
        labels: Whole answers or single items, by `unit`.
        separator: The string that joins an answer's items; None if an answer is one phrase.
        unit: Which labels an answer turns into: "whole", "first_item", "each_item", or
            "common_sets", which is the whole answer where that is a label, and else each item.
    """

    def __init__(self, labels: Iterable[str], separator: str | None, unit: str) -> None:
        self.labels, self.separator, self.unit = list(labels), separator, unit
        self._ids: dict[tuple[str, ...], int] = {}
        for index, label in enumerate(self.labels):
            self._ids.setdefault(make_answer_key(label, separator), index)
        # All cells of a sheet's column have the same choices.
        self._index_answers = functools.lru_cache(256)(self._compute_label_table)

    @classmethod
    def from_answers(
        cls, answers: Iterable[str], separator: str | None, unit: str, limit: int
    ) -> AnswerVocabulary:
        """Return the `limit` most frequent labels of `answers`."""
        spellings: Counter[str] = Counter()
        answer_counts = Counter(answers)
        set_counts: Counter[tuple[str, ...]] = Counter()
        for answer, count in answer_counts.items():
            set_counts[make_answer_key(answer, separator)] += count
        for answer, count in answer_counts.items():
            is_common = (
                unit == "common_sets"
                and set_counts[make_answer_key(answer, separator)] >= MIN_SET_COUNT
            )
            labels = _split_labels(answer, separator, "whole" if is_common else unit)
            spellings.update(dict.fromkeys(labels, count))
        counts: Counter[str] = Counter()
        canonical_spellings: dict[tuple[str, ...], str] = {}
        for label, count in spellings.most_common():
            counts[canonical_spellings.setdefault(make_answer_key(label, separator), label)] += (
                count
            )
        return cls((label for label, _ in counts.most_common(limit)), separator, unit)

    def __len__(self) -> int:
        return len(self.labels)

    def encode(self, answer: str) -> list[int]:
        """Return the ids of an answer's labels, in order, skipping unknown labels."""
        keys = (make_answer_key(label, self.separator) for label in self._split_labels(answer))
        return [self._ids[key] for key in keys if key in self._ids]

    def covers(self, answer: str) -> bool:
        return 0 < len(self.encode(answer)) == len(self._split_labels(answer))

    def compute_answer_scores(self, answers: Sequence[str], label_scores: np.ndarray) -> np.ndarray:
        """Return each answer's mean score over its labels; -inf if a label is unknown."""
        ids, weights = self._index_answers(tuple(answers))
        means = np.where(weights > 0, label_scores[ids], 0) * weights
        return np.where(weights.any(axis=1), means.sum(axis=1), -np.inf)

    def to_json(self) -> dict[str, object]:
        return {"labels": self.labels, "separator": self.separator, "unit": self.unit}

    def with_labels(self, labels: Iterable[str]) -> AnswerVocabulary:
        return AnswerVocabulary([*self.labels, *labels], self.separator, self.unit)

    def find_missing_labels(self, answers: Iterable[str]) -> list[str]:
        """Return the labels of `answers` that the vocabulary lacks, each once."""
        labels = (label for answer in answers for label in self._split_labels(answer))
        by_key = {make_answer_key(label, self.separator): label for label in labels}
        return [label for key, label in by_key.items() if key not in self._ids]

    def decode(self, ids: Iterable[int]) -> str:
        return join_items([self.labels[index] for index in ids], self.separator)

    def _compute_label_table(self, answers: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return each covered answer's label ids, and their weights in a mean."""
        ids = pad([self.encode(answer) if self.covers(answer) else [] for answer in answers], -1)
        present = ids >= 0
        return ids, present / np.maximum(present.sum(axis=1, keepdims=True), 1)

    def _split_labels(self, answer: str) -> list[str]:
        is_label = (
            self.unit == "common_sets" and make_answer_key(answer, self.separator) in self._ids
        )
        return _split_labels(answer, self.separator, "whole" if is_label else self.unit)


def _split_labels(answer: str, separator: str | None, unit: str) -> list[str]:
    items = list({fold_text(item): item for item in split_items(answer, separator)}.values())
    if unit == "whole":
        return [join_items(items, separator)] if items else []
    return items[:1] if unit == "first_item" else items
