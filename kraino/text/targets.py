"""Training targets, computed from each question's reference answers."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from kraino.data.answers import fold_text
from kraino.data.dataset import Example
from kraino.metrics.vqa import compute_agreement_score
from kraino.text.vocabulary import AnswerVocabulary, pad

NO_LABEL = -1


def compute_reference_weights(example: Example, strategy: str) -> dict[str, float]:
    """Return the references that `strategy` trains on (the paper's section 6.1), with weights."""
    if strategy == "frequent" or len(example.answers) == 1:
        return {example.answer: 1.0}
    references_used = (strategy == "confident" and example.confident_answers) or example.answers
    spellings: dict[str, str] = {}
    votes = Counter(spellings.setdefault(fold_text(answer), answer) for answer in references_used)
    if strategy == "soft":
        return {
            answer: compute_agreement_score(count, len(references_used))
            for answer, count in votes.items()
        }
    return {answer: float(count) for answer, count in votes.items()}


class Targets:
    """The training targets of `examples`, built one batch at a time.

    Attributes:
        rows: The indices of the examples that have a reference in the vocabulary.
    """

    def __init__(
        self, examples: Sequence[Example], answers: AnswerVocabulary, strategy: str
    ) -> None:
        self._answer_count = len(answers)
        self._samples_reference = strategy in ("random", "confident")
        references = [compute_reference_weights(example, strategy) for example in examples]
        distinct = dict.fromkeys(answer for weights in references for answer in weights)
        encoded = {answer: ids for answer in distinct if (ids := answers.encode(answer))}
        answer_indices = {answer: index for index, answer in enumerate(encoded)}
        # Each distinct answer's labels are stored once; examples index into them.
        self._labels = pad(list(encoded.values()), NO_LABEL)
        self._references = pad(
            [[answer_indices[a] for a in row if a in answer_indices] for row in references]
        )
        self._weights = np.zeros(self._references.shape, np.float32)
        for weights, row in zip(self._weights, references, strict=True):
            known_weights = [weight for answer, weight in row.items() if answer in answer_indices]
            weights[: len(known_weights)] = known_weights
        self.rows = np.flatnonzero(self._weights.any(axis=1))

    def make_distributions(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return classifier targets (rows, answers). An answer's items split its weight."""
        references, weights = self._select_references(rows, rng)
        labels = self._labels[references]
        present = labels != NO_LABEL
        label_weights = weights[..., None] * present / present.sum(axis=-1, keepdims=True)
        dense = np.zeros((len(rows), self._answer_count), np.float32)
        np.add.at(dense, (np.arange(len(rows))[:, None, None], labels), label_weights)
        return dense

    def make_sequences(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return generator targets: each row's labels, then the end token, then `NO_LABEL`."""
        labels = self._labels[self._select_references(rows, rng)[0][:, 0]]
        return append_end_token(labels, self._answer_count)

    def _select_references(
        self, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        references, weights = self._references[rows], self._weights[rows]
        weights = weights / weights.sum(axis=1, keepdims=True)
        if not self._samples_reference:
            return references, weights
        cumulative = weights.cumsum(axis=1)
        sampled = (cumulative > rng.random((len(rows), 1)) * cumulative[:, -1:]).argmax(axis=1)
        return references[np.arange(len(rows)), sampled, None], np.ones((len(rows), 1), np.float32)


def append_end_token(labels: np.ndarray, end: int) -> np.ndarray:
    """Put the end token after each row's labels, and trim the padding that all rows share."""
    lengths = (labels != NO_LABEL).sum(axis=1)
    sequences = np.pad(labels[:, : lengths.max()], ((0, 0), (0, 1)), constant_values=NO_LABEL)
    sequences[np.arange(len(labels)), lengths] = end
    return sequences
