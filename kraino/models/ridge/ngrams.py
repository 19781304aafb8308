"""Questions as TF-IDF vectors of character n-grams, which tolerate rewording and misspelling."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from kraino.runtime.arrays import Array, get_namespace, l2_normalize

NGRAM_LENGTH = 4
# Spaces on each side of a question, so that one character already has an n-gram.
PADDING_WIDTH = 2
# N-grams share this many dimensions, with alternating signs, so that vectors can be dense.
BUCKET_COUNT = 2048


def split_ngrams(question_key: str) -> list[str]:
    # Decomposed, as the tokenizer of a SavedModel gives it.
    text = unicodedata.normalize("NFD", question_key).replace("ς", "σ")
    text = " " * PADDING_WIDTH + text + " " * PADDING_WIDTH
    return [text[start : start + NGRAM_LENGTH] for start in range(len(text) - NGRAM_LENGTH + 1)]


class NgramEncoder:
    """Maps questions to unit vectors of shape (questions, BUCKET_COUNT + 1).

    Attributes:
        ngrams: The n-grams of the training questions, commonest first.
        buckets, weights: The dimension and the signed IDF of each n-gram. The last entry counts
            the unknown n-grams, in the last dimension.
    """

    def __init__(self, question_keys: Sequence[str]) -> None:
        counts = Counter(n for key in question_keys for n in dict.fromkeys(split_ngrams(key)))
        self.ngrams = [ngram for ngram, _ in counts.most_common()]
        self._ids = {ngram: index for index, ngram in enumerate(self.ngrams)}
        rounds, buckets = np.divmod(np.arange(len(self.ngrams)), BUCKET_COUNT)
        idf = np.log1p(len(question_keys) / np.array([counts[ngram] for ngram in self.ngrams]))
        self.buckets = np.append(buckets, BUCKET_COUNT).astype(np.int32)
        self.weights = np.append(idf * (-1.0) ** rounds, 1).astype(np.float32)
        self._unknown_idf = float(np.log1p(len(question_keys)))

    def encode(self, question_keys: Sequence[str]) -> np.ndarray:
        ngrams = [split_ngrams(key) for key in question_keys]
        ids = np.array([self._ids.get(n, len(self.ngrams)) for row in ngrams for n in row])
        rows = np.repeat(np.arange(len(ngrams)), [len(row) for row in ngrams])
        sums = np.zeros((len(ngrams), BUCKET_COUNT + 1), np.float32)
        np.add.at(sums, (rows, self.buckets[ids]), self.weights[ids])
        return self.normalize_sums(sums)

    def normalize_sums(self, sums: Array) -> Array:
        """Scale each bucket's sum so that unknown n-grams count as separate, rare dimensions."""
        xp = get_namespace(sums)
        unknown = self._unknown_idf * xp.sqrt(sums[:, -1:])
        return l2_normalize(xp.concatenate([sums[:, :-1], unknown], axis=1))
