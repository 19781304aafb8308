"""The metadata that a run stores with its model."""

import dataclasses
from typing import Any

from kraino.models.contract import History
from kraino.runs.seen import Seen
from kraino.selection.thresholds import Validation


@dataclasses.dataclass(frozen=True)
class Record:
    """The metadata that a run stores with its model.

    Attributes:
        name: The named model that the recipe started from.
        training: The requested settings and a digest of the data, which identify the
            training. It is empty for a run that needed no training.
        table_options: How the training table was read. Later tables are read alike.
        questions: The most frequent training questions.
        fixed_questions: For a sheet's run, each question with its column and its values.
        baseline: The fields of the `Baseline` that the training rows gave.
        history: One entry per epoch trained.
        scores: The chosen number of epochs, and the validation scores of model and baseline.
    """

    name: str
    training: dict[str, Any] = dataclasses.field(default_factory=dict)
    table_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    questions: list[str] = dataclasses.field(default_factory=list)
    fixed_questions: Any = None
    baseline: dict[str, Any] | None = None
    history: History = dataclasses.field(default_factory=list)
    scores: dict[str, Any] = dataclasses.field(default_factory=dict)
    seen: Seen = dataclasses.field(default_factory=Seen)
    validation: Validation | None = None
