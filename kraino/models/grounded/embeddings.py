"""The fixed embeddings of a grounded model's words and answers."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from kraino.metrics.wordnet import is_concrete
from kraino.models.encoders.text import TextSpace
from kraino.runtime.arrays import l2_normalize
from kraino.text.tokens import split_words
from kraino.text.vocabulary import RESERVED, Vocabulary

# This many of the most frequent words are included. After them, only concrete words are.
FREQUENT_WORD_COUNT = 300
# Enough for a stable mean, which then does not move with `extra_words`.
CENTRING_WORD_COUNT = 1000


@dataclasses.dataclass(frozen=True)
class TextEmbeddings:
    """The fixed embeddings of a grounded model's words and answers.

    Attributes:
        words: A unit vector per word id; zeros for the reserved ids.
        trained_words: How many of the first word ids occur in training.
        answers: A unit vector per answer.
        answer_words: The ids of each answer's first and last word, (2, answers); -1 if unknown.
        centre: The mean that was subtracted from every text's vector.
    """

    words: np.ndarray
    trained_words: int
    answers: np.ndarray
    answer_words: np.ndarray
    centre: np.ndarray


def select_common_words(space: TextSpace, count: int) -> list[str]:
    """Return up to `count` words to add to the training vocabulary."""
    words = space.tower.list_common_words()
    return [*words[:FREQUENT_WORD_COUNT], *filter(is_concrete, words[FREQUENT_WORD_COUNT:])][:count]


def make_embeddings(
    space: TextSpace, words: Vocabulary, trained_words: int, labels: Sequence[str]
) -> TextEmbeddings:
    vectors = space.embed([*words.words[len(RESERVED) :], *labels])
    word_vectors, label_vectors = np.split(vectors, [len(words) - len(RESERVED)])
    # All prompts share a large common component; the residual distinguishes them.
    centre = word_vectors[:CENTRING_WORD_COUNT].mean(axis=0)
    table = np.pad(l2_normalize(word_vectors - centre), ((len(RESERVED), 0), (0, 0)))
    return TextEmbeddings(
        table,
        trained_words,
        l2_normalize(label_vectors - centre),
        encode_boundary_words(labels, words),
        centre,
    )


def encode_boundary_words(labels: Sequence[str], words: Vocabulary) -> np.ndarray:
    """Return the ids of each label's first and last word, (2, labels); -1 for an unknown one."""
    ends = [
        (parts[0], parts[-1]) if (parts := split_words(label)) else ("", "") for label in labels
    ]
    ids = words.encode(ends).T
    return np.where(ids < len(RESERVED), -1, ids)
