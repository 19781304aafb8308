"""Tokenization and vocabulary lookup in TensorFlow.

TensorFlow cannot normalise Unicode. A lookup table does it per character, which can decompose
accented letters but not compose them. So the graph stores each word in decomposed form (NFD).
"""

import functools
import sys
import unicodedata
from collections.abc import Mapping, Sequence

import tensorflow as tf

from kraino.data.questions import CHARACTERS_PER_WORD, MAX_CHARACTERS, MAX_WORDS, UNSPACED
from kraino.text.tokens import MAX_TOKENS, normalize_text

_REWRITES = (
    (r"[^\pL\pM\pN']", " "),
    # Decomposition separates a kana from its voicing mark.
    (rf"[{UNSPACED}][\x{{3099}}\x{{309A}}]?", r" \0 "),
    (r"''+", " "),
    (r"(^| )'", " "),
    (r"'( |$)", " "),
    (r"'s( |$)", " 's "),
)
# A character may fold to nothing, so the empty string cannot mean that it is unchanged.
_NO_FOLD = "<no fold>"


def decompose_text(text: str) -> str:
    # Which small sigma a capital one becomes depends on its neighbours.
    return unicodedata.normalize("NFD", text).replace("ς", "σ")


def build_lookup_table(keys: Sequence[str], default: int) -> tf.lookup.StaticHashTable:
    """Return a table from each decomposed key to its index. Of duplicates, the first is kept."""
    rows = {decompose_text(key): row for row, key in reversed(list(enumerate(keys)))} or {
        "": default
    }
    pairs = tf.lookup.KeyValueTensorInitializer(list(rows), tf.constant([*rows.values()], "int32"))
    return tf.lookup.StaticHashTable(pairs, default)


@functools.cache
def _build_fold_table() -> dict[str, str]:
    characters = map(chr, range(sys.maxunicode))
    assigned = (c for c in characters if unicodedata.category(c) not in ("Cn", "Co", "Cs"))
    return {c: folded for c in assigned if (folded := decompose_text(normalize_text(c))) != c}


class WordSplitter(tf.Module):
    """Replaces each character by its fold, rewrites the text by patterns, and splits at spaces."""

    def __init__(self, folds: Mapping[str, str], rewrites: Sequence[tuple[str, str]]) -> None:
        pairs = tf.lookup.KeyValueTensorInitializer(list(folds), list(folds.values()))
        self.folds, self._rewrites = tf.lookup.StaticHashTable(pairs, _NO_FOLD), rewrites

    def words(self, texts: tf.Tensor) -> tf.RaggedTensor:
        characters = tf.strings.unicode_split(texts, "UTF-8")
        folded = self.folds.lookup(characters.values)
        folded = tf.where(folded == _NO_FOLD, characters.values, folded)
        texts = tf.strings.reduce_join(characters.with_values(folded), axis=1)
        for pattern, replacement in self._rewrites:
            texts = tf.strings.regex_replace(texts, pattern, replacement)
        return tf.strings.split(texts)


class Tokenizer(WordSplitter):
    """Its `words` are those of `kraino.text.tokens.split_words`, for a vector of texts."""

    def __init__(self) -> None:
        super().__init__(_build_fold_table(), _REWRITES)

    def join_words(self, texts: tf.Tensor) -> tf.Tensor:
        """Return each text's words, joined by single spaces."""
        return tf.strings.reduce_join(self.words(texts), axis=1, separator=" ")

    def problems(self, questions: tf.Tensor) -> tf.Tensor:
        """Return, for each question, the error of `kraino.text.tokens.tokenize`, or ""."""
        words = self.words(questions)
        unspaced = tf.strings.regex_full_match(words.values, f"[{UNSPACED}].*")
        weights = words.with_values(tf.where(unspaced, 1, CHARACTERS_PER_WORD))
        too_long = tf.reduce_sum(weights, axis=1) > MAX_TOKENS
        too_long |= tf.strings.length(questions, "UTF8_CHAR") > MAX_CHARACTERS
        is_invalid = too_long | (words.row_lengths() == 0)
        return tf.where(is_invalid, f"A question must have 1 to {MAX_WORDS} words.", "")
