"""Matching of question words to object labels, for Focused Dynamic Attention."""

import functools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from kraino.runtime.arrays import Array, get_namespace, l2_normalize
from kraino.text.tokens import split_words

# Applied in order. They also run inside an export, so they use only syntax that RE2 supports.
SINGULAR_RULES = (
    (r"^people$", "person"),
    (r"^children$", "child"),
    (r"^mice$", "mouse"),
    (r"^(wo)?men$", r"\1man"),
    (r"^knives$", "knife"),
    (r"(el|al|ol|ea|oa|ar)ves$", r"\1f"),
    (r"^(tie|pie|cookie|movie)s$", r"\1"),
    (r"(..)ies$", r"\1y"),
    (r"(ch|sh|ss|x|^bus|ato)es$", r"\1"),
    (r"(.[^su])s$", r"\1"),
)

_FUNCTION_WORDS = """
    a an the this that these those some any all each other another both no not 's it its they them
    their he she his her him you your i we there here is are was were be been being do does did has
    have had can could will would what which who whom whose where when why how many much of in on
    at to from by for with without into onto over under above below behind beside besides between
    near next around across along against inside outside up down off out front back left right top
    bottom side middle center centre and or but as if than so color colour kind type object thing
    item image picture photo seen found shown visible largest smallest biggest closest one two three
"""


@functools.lru_cache(maxsize=2**16)
def singularize(word: str) -> str:
    """Return the singular form of the noun `word`.

    >>> list(map(singularize, ["shelves", "glasses", "glass", "people", "babies", "bus"]))
    ['shelf', 'glass', 'glass', 'person', 'baby', 'bus']
    """
    for pattern, replacement in SINGULAR_RULES:
        word = re.sub(pattern, replacement, word)
    return word


# Words that name no object, however close their vectors lie to one's.
STOP_WORDS = frozenset(_FUNCTION_WORDS.split())


def extract_nouns(words: Sequence[str]) -> list[str]:
    """Return the singular forms of the `words` that may name an object."""
    return [singularize(word) for word in words if not STOP_WORDS & {word, singularize(word)}]


def split_label(label: str) -> list[str]:
    """Return the words of `label` up to its head noun: "chest" for "chest of drawers"."""
    words = split_words(label)
    return [
        singularize(word)
        for word in (words[: words.index("of", 1)] if "of" in words[1:] else words)
    ]


class Matcher:
    """Compares words with labels. Without vectors, a word matches only a label's head noun.

    Attributes:
        words: Singular forms.
        vectors: A unit vector for each of them.
    """

    def __init__(self, words: Sequence[str], vectors: np.ndarray) -> None:
        self.words, self.vectors = list(words), vectors
        self._rows = {word: row for row, word in enumerate(self.words)}
        self._label_cache: dict[str, tuple[str, np.ndarray]] = {}

    @classmethod
    def from_vectors(cls, vectors: Mapping[str, np.ndarray] | None) -> Matcher:
        table: dict[str, np.ndarray] = {}
        for word, vector in (vectors or {}).items():
            # A plural's vector is used only if the singular has none.
            if word == singularize(word) or singularize(word) not in table:
                table[singularize(word)] = l2_normalize(vector)
        rows = np.stack(list(table.values())) if table else np.zeros((0, 1))
        return cls(list(table), rows.astype(np.float16))

    def select(self, words: Sequence[str], labels: Sequence[str], threshold: float) -> list[int]:
        """Return the indices of the `labels` that `words` match, each once, in word order."""
        if not labels:
            return []
        heads, vectors = zip(*map(self._encode_label, labels), strict=True)
        if not (nouns := extract_nouns(words)):
            return []
        is_head = np.array(nouns)[:, None] == np.array(heads)
        word_vectors = np.stack([self._get_vector(noun) for noun in nouns])
        return select_labels(word_vectors, np.stack(vectors), is_head, threshold).tolist()

    def _encode_label(self, label: str) -> tuple[str, np.ndarray]:
        if label not in self._label_cache:
            words = split_label(label) or [""]
            vectors = np.stack([self._get_vector(word) for word in words])
            self._label_cache[label] = words[-1], compute_label_vectors(vectors, vectors[-1])
        return self._label_cache[label]

    def _get_vector(self, word: str) -> np.ndarray:
        if word not in self._rows:
            return np.zeros(self.vectors.shape[1], np.float32)
        return self.vectors[self._rows[word]].astype(np.float32)


def compute_label_vectors(word_vectors: Array, head_vectors: Array) -> Array:
    """Combine each label's words (..., words, width) and head (..., width) into one vector."""
    # The head counts twice: a table lamp is a lamp.
    return l2_normalize(get_namespace(word_vectors).sum(word_vectors, axis=-2) + head_vectors)


def select_labels(word_vectors: Array, labels: Array, is_head: Array, threshold: float) -> Array:
    """Return the indices of the matched labels, ordered by the first word that matches each.

    Args:
        word_vectors, labels: Unit vectors of shape (words, width) and (labels, width).
        is_head: Whether a word is a label's head noun: (words, labels).
    """
    xp = get_namespace(word_vectors)
    matches = is_head | (xp.matmul(word_vectors, xp.transpose(labels)) > threshold)
    word_count, label_count = xp.shape(matches)[0], xp.shape(matches)[1]
    word_indices = xp.where(matches, xp.arange(word_count)[:, None], word_count)
    first_word = xp.min(word_indices, axis=0, initial=word_count)
    order = xp.argsort(first_word * label_count + xp.arange(label_count))
    return order[: xp.count_nonzero(first_word < word_count)]
