"""Divides a split into the subsets that a report scores one by one."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from kraino.data.dataset import Split
from kraino.metrics.by_question import find_repeated_questions
from kraino.metrics.question_types import classify_question

MAX_SUBSETS = 80
_REMAINDER = "(all the rest)"


class Subsets(NamedTuple):
    """Row indices by name, and what the names are: "column", "question" or "question type"."""

    kind: str
    rows: dict[str, np.ndarray]


def partition_rows(rows: Split) -> Subsets:
    """Partition by column, by repeated question, or else by type, merging past `MAX_SUBSETS`."""
    members = defaultdict(list, find_repeated_questions(rows))
    kind = "column" if rows.is_sheet else "question"
    if not members or (kind == "question" and all(example.question_type for example in rows)):
        kind, members = "question type", defaultdict(list)
        for row, example in enumerate(rows):
            members[example.question_type or classify_question(example.question)].append(row)
    for name in sorted(members, key=lambda name: -len(members[name]))[MAX_SUBSETS:]:
        smallest = members.pop(name)
        members[_REMAINDER] += smallest
    return Subsets(kind, {name: np.array(indices) for name, indices in members.items()})
