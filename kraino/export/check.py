"""The check that an export answers as its run does."""

import dataclasses
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from kraino.core.errors import KrainoError
from kraino.data.dataset import Region
from kraino.models.contract import Answerer, Candidate
from kraino.text.fixed_questions import FixedQuestions
from kraino.text.tokens import split_words

# The tolerances for a confidence: absolute, and relative to the run's confidence.
MAX_DIFFERENCE, MAX_RELATIVE_DIFFERENCE = 0.02, 0.2


@dataclasses.dataclass(frozen=True)
class Sample:
    """An image (a file's bytes, or features), boxes in it, and questions with their choices."""

    image: Any
    regions: list[Region]
    questions: list[str]
    choices: Sequence[Sequence[str]]

    @classmethod
    def from_answerer[Inputs](
        cls,
        answerer: Answerer[Inputs],
        feature_width: int | None = None,
        fixed: FixedQuestions | None = None,
    ) -> Sample:
        rng, questions = np.random.default_rng(0), answerer.get_example_questions()
        choices: list[Sequence[str]] = [()] * len(questions)
        if fixed:
            questions = [entry.question for entry in fixed.questions]
            choices = [entry.values for entry in fixed.questions]
        labels = split_words(" ".join(questions))[:8]
        regions = [Region(label, (10, 5 + 9 * n, 150, 99)) for n, label in enumerate(labels)]
        if feature_width is not None:
            return cls(rng.random(feature_width, np.float32), regions, questions, choices)
        blocks = Image.fromarray(rng.integers(0, 256, (5, 7, 3), np.uint8))
        blocks.resize((320, 240), Image.Resampling.BILINEAR).save(file := io.BytesIO(), "JPEG")
        return cls(file.getvalue(), regions, questions, choices)

    def check[Inputs](
        self, answerer: Answerer[Inputs], exported: Sequence[Sequence[Candidate]]
    ) -> None:
        """Reject an export whose top answers lack the run's best one, or differ in confidence."""
        image = answerer.encode_image(self.image, self.regions)
        inputs = answerer.encode_questions(image, self.questions)
        ranked = answerer.rank(inputs, self.choices, len(exported[0]))
        for question, expected, actual in zip(self.questions, ranked, exported, strict=True):
            best = expected[0]
            tolerance = min(MAX_DIFFERENCE, MAX_RELATIVE_DIFFERENCE * best.confidence)
            # Two answers of nearly equal confidence may swap ranks.
            close_answers = [
                c.answer for c in actual if abs(c.confidence - best.confidence) <= tolerance
            ]
            if best.answer not in close_answers or actual[0].answer not in close_answers:
                raise KrainoError(
                    f"The export was discarded: it answers {question!r} with {actual[0].answer!r} "
                    f"({actual[0].confidence:.3f}), and the run with {best.answer!r} "
                    f"({best.confidence:.3f}). Please report this."
                )
