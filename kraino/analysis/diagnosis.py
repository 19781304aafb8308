"""One run's answers on a split, and the score of each."""

import dataclasses

import numpy as np

from kraino.data.dataset import Split
from kraino.metrics.scores import Scores, score_examples
from kraino.runs.run import Run


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """One run on one split, with no answer withheld.

    Attributes:
        example_scores: Each answer's score, from 0 to 1.
        shuffled_scores: The same with shuffled images; None for a blind model or a single image.
    """

    answers: list[str]
    confidences: np.ndarray
    example_scores: np.ndarray
    scores: Scores
    shuffled_scores: np.ndarray | None = None

    @property
    def overlap_count(self) -> int:
        """The number of these questions that the run was trained or validated on."""
        return self.scores["trained_on"] + self.scores["validated_on"]


def diagnose_run(
    run: Run, rows: Split, train: Split | None = None, shuffle: bool = True
) -> Diagnosis:
    """Answer and score a split. `train` is the data's train split, used for the baseline."""
    if run.recipe.min_confidence:
        run = run.with_settings(min_confidence=0)
    replies, shuffled_scores = run.predict(rows), None
    if shuffle and run.uses_image and len(rows.get_distinct_images()[0]) > 1:
        shuffled_answers = [reply.answer for reply in run.predict(shuffle_images(rows))]
        shuffled_scores = np.array(score_examples(rows, shuffled_answers))
    answers = [reply.answer for reply in replies]
    confidences = np.array([reply.confidence for reply in replies])
    example_scores = np.array(score_examples(rows, answers))
    return Diagnosis(
        answers,
        confidences,
        example_scores,
        run.score_predictions(rows, replies, train),
        shuffled_scores,
    )


def shuffle_images(rows: Split) -> Split:
    """Replace each example's image with a different image of the split."""
    images, image_indices = rows.get_distinct_images()
    cycle = np.random.default_rng(0).permutation(len(images)).tolist()
    replacements = {
        index: images[other] for index, other in zip(cycle, cycle[1:] + cycle[:1], strict=True)
    }
    return rows.with_examples(
        dataclasses.replace(
            example,
            image=replacements[index].image,
            path=replacements[index].path,
            regions=replacements[index].regions,
        )
        for example, index in zip(rows, image_indices, strict=True)
    )
