"""The fixed questions of a run that was trained on a sheet, and the matching of rewordings."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from kraino.core.errors import KrainoError, format_list
from kraino.data.dataset import Split
from kraino.data.formats.table import to_column_name
from kraino.data.questions import humanize_header
from kraino.text.tokens import split_words

# These words do not identify a column.
_STOP_WORD_TEXT = """
    a an the this that these those it its 's they them their one here there what which is are was
    be do does has have of for in on to from with as please tell give show shown me us can could
    would you see meant intended belong belongs
"""
_STOP_WORDS = frozenset(_STOP_WORD_TEXT.split())
# These words refer to the image's subject, unless a column has them in its name.
_SUBJECTS = frozenset(
    {"product", "item", "article", "object", "thing", "image", "photo", "picture"}
)
_SYNONYMS = {"kind": "type", "sort": "type"}


@dataclasses.dataclass(frozen=True)
class FixedQuestion:
    """A question, the column that answered it, and that column's values, most frequent first."""

    question: str
    column: str
    values: list[str]


@dataclasses.dataclass(frozen=True)
class FixedQuestions:
    """The only questions that a run can answer."""

    questions: list[FixedQuestion]

    @classmethod
    def from_split(cls, train: Split) -> FixedQuestions | None:
        """Return a sheet's questions, or None for other data, which allows any question."""
        if not train.is_sheet:
            return None
        cells = defaultdict(list)
        for example in train:
            cells[example.question, str(example.column)].append(example)
        questions = []
        for (question, column), examples in cells.items():
            if counts := train.with_examples(examples).commonest_answers():
                questions.append(FixedQuestion(question, column, [value for value, _ in counts]))
        return cls(questions)

    @classmethod
    def from_json(cls, records: Iterable[dict[str, Any]]) -> FixedQuestions:
        return cls([FixedQuestion(**record) for record in records])

    def to_json(self) -> list[dict[str, object]]:
        return [dataclasses.asdict(question) for question in self.questions]

    def resolve(self, text: str) -> FixedQuestion:
        """Return the question that `text` matches by wording, column name or close rewording."""
        questions = self.questions
        matches = (
            [q for q in questions if q.question == text]
            or [q for q in questions if split_words(q.question) == split_words(text)]
            or [
                q for q in questions if to_column_name(q.column) == to_column_name(text.rstrip("?"))
            ]
            or self._match_rewording(_extract_keywords(text))
        )
        if len({question.column for question in matches}) == 1:
            return matches[0]
        problem = (
            "could mean several questions" if matches else "is not a question that this run knows"
        )
        suggestions = (
            repr(q.question) + f" (column {q.column})" * (q.column != q.question)
            for q in matches or questions
        )
        raise KrainoError(f"{text[:200]!r} {problem}. Ask one of {format_list(suggestions, 50)}.")

    def _match_rewording(self, keywords: list[str]) -> list[FixedQuestion]:
        """Return the questions that match `keywords` with no unrelated keyword left over."""
        full_matches, partial_matches = [], []
        for candidate in self.questions:
            column, wording = map(_extract_keywords, (candidate.column, candidate.question))
            extra = set(keywords).difference(column, wording, _SUBJECTS)
            if extra and not extra <= self._find_subject_words(candidate):
                continue
            if any(words and set(words) <= set(keywords) for words in (column, wording)):
                full_matches.append(candidate)
            elif column and column[-1] in keywords:
                # The last word of a name is its head noun: "base colour" is a colour.
                partial_matches.append(candidate)
        return full_matches or partial_matches

    def _find_subject_words(self, question: FixedQuestion) -> set[str]:
        """Return the other columns' values, which may name the subject, such as "shirt"."""

        def collect_words(questions: Iterable[FixedQuestion]) -> set[str]:
            return {
                word for q in questions for value in q.values for word in _extract_keywords(value)
            }

        return collect_words(self.questions) - collect_words([question])


def _extract_keywords(text: str) -> list[str]:
    """Return the words that carry meaning, in the singular and in American spelling."""
    words = (word for word in split_words(humanize_header(text)) if word not in _STOP_WORDS)
    normalized = (re.sub(r"(?<=\w{3})our$", "or", _singularize(word)) for word in words)
    return [_SYNONYMS.get(word, word) for word in normalized]


def _singularize(word: str) -> str:
    return re.sub(r"(?<=\w\w[^s])s$", "", re.sub(r"(?<=\w\w)ies$", "y", word))
