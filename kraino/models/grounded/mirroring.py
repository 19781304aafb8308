"""The effect of a horizontal flip on words and answers: left and right swap."""

import re

import numpy as np

from kraino.text.vocabulary import AnswerVocabulary, Vocabulary

OPPOSITES = {"left": "right", "leftmost": "rightmost"}
OPPOSITES |= {second: first for first, second in OPPOSITES.items()}


def mirror_text(text: str) -> str:
    """Return `text` with left and right swapped, in lower case.

    >>> mirror_text("Top_left of the leftover")
    'top_right of the leftover'
    """
    return re.sub(r"[^\W_]+", lambda word: OPPOSITES.get(word[0], word[0]), text.lower())


def mirror_word_ids(words: Vocabulary) -> np.ndarray:
    """Return, for each word id, the id of its opposite, or its own."""
    return words.encode([[OPPOSITES.get(word, word) for word in words.words]])[0]


def mirror_label_ids(answers: AnswerVocabulary) -> np.ndarray:
    """Return, for each label, the id of its mirror image: "top left" and "top right" swap."""
    ids = np.arange(len(answers))
    for index, label in enumerate(answers.labels):
        if (mirrored := mirror_text(label)) != label.lower() and answers.covers(mirrored):
            ids[index] = answers.encode(mirrored)[0]
    return ids
