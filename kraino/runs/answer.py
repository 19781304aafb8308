"""A model's reply to one question."""

import dataclasses

from kraino.data.dataset import Region
from kraino.models.contract import Candidate


@dataclasses.dataclass(frozen=True, slots=True)
class Answer:
    """A model's reply to one question.

    Attributes:
        confidence: The model's probability of the answer; in multiple choice, among the choices.
        top: The answer, then the runners-up, each with its confidence.
        unknown_words: The question's words that are outside the model's vocabulary.
        regions: The objects that the model read, in order, if it reads any.
        abstained: The answer is empty, because the confidence is below `min_confidence` or
            because the model knows no word of the question, or none of its choices.
        own_answer: From `ask` with choices: the model's answer without them, if it is none of them.
        row: From `predict`: the question's position in its split, skipped rows included.
    """

    question: str
    answer: str
    confidence: float
    top: tuple[Candidate, ...]
    unknown_words: tuple[str, ...] = ()
    regions: tuple[Region, ...] = ()
    abstained: bool = False
    row: int | None = dataclasses.field(default=None, compare=False)
    own_answer: str | None = None

    def to_json(self) -> dict[str, object]:
        fields = dataclasses.asdict(self) | {
            "top": [entry._asdict() for entry in self.top],
            "regions": [region._asdict() for region in self.regions],
        }
        return {name: value for name, value in fields.items() if value is not None}
