"""An export's README: its questions, its scores and a usage example."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from kraino.core.console import escape_control_characters
from kraino.core.errors import format_list
from kraino.core.version import VERSION
from kraino.text.fixed_questions import FixedQuestions

CARD_FILE = "README.md"
MAX_LISTED_VALUES = 20

_METRIC_LABELS = {"accuracy": "Accuracy", "vqa_accuracy": "VQA accuracy"}


@dataclasses.dataclass(frozen=True)
class Card:
    """The model card of a run.

    Attributes:
        model, about: The named model that it was trained as, and that model's description.
        questions: Its most frequent training questions.
        fixed: The only questions that it answers, if it was trained on a sheet.
        scores: Its "validation" scores and those of its "baseline", if it has any.
        min_confidence: Below this confidence it gives an empty answer.
    """

    model: str
    about: str
    questions: Sequence[str]
    fixed: FixedQuestions | None
    scores: Mapping[str, Mapping[str, float]]
    limits: Sequence[str]
    min_confidence: float

    def render_litert_readme(self, needs_regions: bool) -> str:
        image = '"photo.jpg"'
        if needs_regions:
            image = f'answer.look({image}, [("dog", (10, 20, 200, 180))])'
        code = [
            "import sys",
            "",
            'sys.path.insert(0, "path/to/this/directory")',
            "import answer",
            "",
            f"reply = answer.ask({image}, {self._example_question!r})",
            "print(reply.answer, reply.confidence, reply.top)",
        ]
        usage = [
            "It needs Python 3.14 and `pip install -r requirements.txt`: no TensorFlow.",
            _format_code_block(code, "python"),
            "Each image comes with its objects: a label and a box (left, top, right, bottom)."
            if needs_regions
            else "In a shell, `python answer.py IMAGE QUESTION...` prints each answer as JSON.",
        ]
        return self._render(usage)

    def render_saved_model_readme(self, takes_pictures: bool, takes_regions: bool) -> str:
        inputs = {"image": 'tf.io.read_file("photo.jpg")[None]'}
        if not takes_pictures:
            inputs = {"encoding": "tf.constant([features], tf.float32)"}
        if takes_regions:
            inputs["boxes"] = "tf.constant([[[10, 20, 200, 180]]], tf.float32)"
            inputs["labels"] = 'tf.constant([["dog"]])'
        inputs["question"] = f"tf.constant([{self._example_question!r}])"
        code = [
            "import tensorflow as tf",
            "",
            'ask = tf.saved_model.load("path/to/this/directory").signatures["serving_default"]',
            "reply = ask(",
            *(f"    {name}={value}," for name, value in inputs.items()),
            ")",
            'print(reply["answer"][0].numpy().decode(), reply["confidence"][0].numpy())',
        ]
        return self._render(
            ["It is a SavedModel, and needs only TensorFlow.", _format_code_block(code, "python")]
        )

    @property
    def _example_question(self) -> str:
        questions = [q.question for q in self.fixed.questions] if self.fixed else self.questions
        return questions[0] if questions else "What is it?"

    def _render(self, usage: list[str]) -> str:
        limits = list(self.limits)
        if self.min_confidence:
            limits.append(f"Below a confidence of {self.min_confidence:g}, its answer is empty.")
        limits.append("Any pretrained weights in it keep the licence of those who published them.")
        parts = [
            f"# {self.model}",
            f"This model answers questions about an image. kraino {VERSION} exported it.",
            f"{self.about.removesuffix('.')}.",
            *("## How to ask", *usage),
            *("## What it answers", *self._render_questions()),
            *("## Scores", *self._render_scores()),
            *("## Limits", "\n".join(f"- {limit}" for limit in limits)),
        ]
        return "\n\n".join(parts) + "\n"

    def _render_questions(self) -> list[str]:
        if self.fixed:
            lines = [
                line
                for entry in self.fixed.questions
                for line in (entry.question, f"    {format_list(entry.values, MAX_LISTED_VALUES)}")
            ]
            return [
                "It answers only these questions, each with one of its values.",
                _format_code_block(lines),
            ]
        if self.questions:
            return [
                "These were its most frequent training questions.",
                _format_code_block(self.questions),
            ]
        return ["It takes any question. The run holds no list of training questions."]

    def _render_scores(self) -> list[str]:
        if not (validation := self.scores.get("validation")):
            return ["The run has no validation scores. `kraino evaluate` scores it on your data."]
        baseline = self.scores.get("baseline", {})
        rows = [
            f"| {label} | {validation[name]:.1f}% | {baseline[name]:.1f}% |"
            for name, label in _METRIC_LABELS.items()
            if name in validation and name in baseline
        ]
        return [
            f"The run was scored on {validation['questions']:,} validation questions, which also "
            "chose its settings, so new data may score lower. The baseline predicts the most "
            "frequent answer.",
            "\n".join(["| Measure | Model | Baseline |", "| --- | ---: | ---: |", *rows]),
        ]


def _format_code_block(lines: Sequence[str], language: str = "") -> str:
    """Return a code block that no text from the data can break out of."""
    text = "\n".join(escape_control_characters(line).replace("\n", " ") for line in lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
