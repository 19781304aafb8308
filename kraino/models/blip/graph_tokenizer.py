"""BLIP's WordPiece in plain TensorFlow operations, so that an export needs no tensorflow-text."""

import sys
import unicodedata

import tensorflow as tf

from kraino.models.blip.tokenizer import (
    DELETED_PUNCTUATION,
    JOINING_RULES,
    MAX_WORD_LENGTH,
    BlipTokenizer,
)
from kraino.models.serving.text import WordSplitter
from kraino.runtime.arrays import while_loop

# BERT reads each of these Chinese characters as a word.
_IDEOGRAPHS = (
    r"\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}"
    r"\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}"
)
_REWRITES = (
    (r"[\t\n\r\pZ]", " "),
    (r"[\p{Cc}\p{Cf}\p{Co}\x{FFFD}]", ""),
    (rf"[[:punct:]\pP{_IDEOGRAPHS}]", r" \0 "),
)
_NO_TOKEN = -1


class GraphTokenizer(WordSplitter):
    """`BlipTokenizer`, for vectors of strings."""

    def __init__(self, tokenizer: BlipTokenizer, cleans_questions: bool = False) -> None:
        characters = (chr(code) for code in range(sys.maxunicode) if not 0xD800 <= code < 0xE000)
        super().__init__(
            {c: folded for c in characters if (folded := _fold_character(c)) != c}, _REWRITES
        )
        self._tokenizer, self._cleans_questions = tokenizer, cleans_questions
        self._longest_piece = max(map(len, tokenizer.pieces))
        ids = {piece: index for index, piece in enumerate(tokenizer.pieces)}
        pairs = tf.lookup.KeyValueTensorInitializer(list(ids), tf.constant([*ids.values()]))
        self.ids = tf.lookup.StaticHashTable(pairs, _NO_TOKEN)

    def encode_questions(self, questions: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """Return tokens (questions, length), and whether each question can be answered.

        One that has too many tokens cannot, and is truncated so that it does not fail its batch.
        Nor can one without any known word.
        """
        if self._cleans_questions:
            questions = tf.strings.regex_replace(questions, DELETED_PUNCTUATION, "")
        tokenizer, words = self._tokenizer, self.words(questions)
        pieces = self._split_word_pieces(words.values)
        known = tf.reduce_all(pieces != tokenizer.unknown, axis=1)
        known &= tf.strings.regex_full_match(words.values, r".*[\pL\pN].*")

        start, mark, end = (
            tf.fill((tf.size(questions), 1), token)
            for token in (tokenizer.question_start, tokenizer.question_mark, tokenizer.end)
        )
        ids = words.with_values(pieces).merge_dims(1, 2)
        has_mark = tf.reduce_any(ids[:, -1:] == tokenizer.question_mark, axis=1)
        ids = tf.concat([start, ids, tf.ragged.boolean_mask(mark, ~has_mark[:, None]), end], axis=1)
        fits = ids.row_lengths() <= tokenizer.max_length
        return ids[:, : tokenizer.max_length], fits & tf.reduce_any(
            words.with_values(known), axis=1
        )

    def decode(self, tokens: tf.Tensor) -> tf.Tensor:
        """Convert answers' tokens (answers, length) to their texts."""
        pieces = tf.gather(self._tokenizer.pieces, tokens)
        pieces = tf.ragged.boolean_mask(pieces, tokens != self._tokenizer.end)
        texts = tf.strings.reduce_join(pieces, axis=1, separator=" ")
        for pattern, replacement in JOINING_RULES:
            texts = tf.strings.regex_replace(texts, pattern, replacement)
        return texts

    def _split_word_pieces(self, words: tf.Tensor) -> tf.RaggedTensor:
        """Split each word into pieces, greedily taking the longest known prefix."""
        lengths = tf.strings.length(words, "UTF8_CHAR")
        sizes = tf.range(self._longest_piece, 0, -1)

        def split_next_piece(
            offsets: tf.Tensor, ids: tf.Tensor, failed: tf.Tensor
        ) -> tuple[tf.Tensor, ...]:
            shape = (tf.size(words), self._longest_piece)
            starts, counts = tf.broadcast_to(offsets[:, None], shape), tf.broadcast_to(sizes, shape)
            texts = tf.broadcast_to(words[:, None], shape)
            starts = tf.where(starts < lengths[:, None], starts, 0)
            pieces = tf.strings.substr(texts, starts, counts, "UTF8_CHAR")
            piece_ids = self.ids.lookup(tf.where(starts > 0, "##", "") + pieces)
            longest = tf.argmax(
                tf.cast(piece_ids != _NO_TOKEN, "int32"), axis=1, output_type="int32"
            )
            piece, unfinished = tf.gather(piece_ids, longest, batch_dims=1), offsets < lengths
            return (
                offsets + tf.gather(sizes, longest),
                tf.concat([ids, tf.where(unfinished, piece, _NO_TOKEN)[:, None]], axis=1),
                failed | (unfinished & (piece == _NO_TOKEN)),
            )

        _, ids, failed = while_loop(
            lambda offsets, _, failed: tf.reduce_any((offsets < lengths) & ~failed),
            split_next_piece,
            (
                tf.zeros_like(lengths),
                tf.zeros((tf.size(words), 0), "int32"),
                lengths > MAX_WORD_LENGTH,
            ),
            MAX_WORD_LENGTH,
        )
        # A word that cannot be split into known pieces becomes one unknown token.
        unknown = tf.where(failed, self._tokenizer.unknown, _NO_TOKEN)[:, None]
        ids = tf.concat([unknown, tf.where(failed[:, None], _NO_TOKEN, ids)], axis=1)
        return tf.ragged.boolean_mask(ids, ids != _NO_TOKEN)


def _fold_character(character: str) -> str:
    """Return the character in lower case and without its accents."""
    parts = unicodedata.normalize("NFD", character)
    return "".join(part.lower() for part in parts if unicodedata.category(part) != "Mn")
