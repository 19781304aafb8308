"""Converts questions to BLIP's tokens, and answer tokens to text."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from kraino.core.errors import KrainoError

# BERT reads a word with more characters as unknown.
MAX_WORD_LENGTH = 100
# The characters that `pre_question`, in BLIP's training code, deletes from every question.
DELETED_PUNCTUATION = r'[.!"()*#:;~]'

# WordPiece splits every punctuation mark from its neighbours. These rewrites join them again as
# people write, in the syntax that Python's and TensorFlow's regular expressions share.
JOINING_RULES = (
    (r" ##", ""),
    (r" ?([-/_@]) ?", r"\1"),
    (r'" ([^"]*) "', r'"\1"'),
    (r"\b([a-z]{1,2}) & ([a-z]s?)\b", r"\1&\2"),
    (r" ' (s|t|d|m|re|ve|ll|clock)\b", r"'\1"),
    (r"(^| )([dlo]) ' ", r"\1\2'"),
    (r" ([.,:;!?%')])", r"\1"),
    (r"([$(#]) ", r"\1"),
    # Twice, since the matches in "u. s. a" or "1. 2. 3" overlap.
    *[(r"\b([a-z]\.) ([a-z])\b", r"\1\2")] * 2,
    *[(r"(\d[.:]) (\d)", r"\1\2"), (r"(\d,) (\d\d\d)\b", r"\1\2")] * 2,
    (r"\. (com|org|net)\b", r".\1"),
    (r"\bwww\. ", "www."),
)


class BlipTokenizer:
    """BERT's uncased WordPiece, with the two start tokens that BLIP adds to its vocabulary.

    Attributes:
        pieces: The text of each token. A piece that continues a word starts with "##".
        max_length: The maximum token count of a question.
    """

    def __init__(self, vocabulary: Path, max_length: int) -> None:
        from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

        # No special tokens are declared, so "[SEP]" in a question is text like any other.
        tokenizer = Tokenizer(
            models.WordPiece(str(vocabulary), max_input_chars_per_word=MAX_WORD_LENGTH)
        )
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        self._tokenizer = tokenizer.compile()
        ids = self._tokenizer.get_vocab()
        self.pieces = [*sorted(ids, key=ids.__getitem__), "[DEC]", "[ENC]"]
        self.answer_start, self.question_start = len(ids), len(ids) + 1
        self.end, self.unknown, self.question_mark = ids["[SEP]"], ids["[UNK]"], ids["?"]
        self.max_length = max_length

    @functools.cached_property
    def banned_token_mask(self) -> np.ndarray:
        """True for each token that no answer holds, such as "[UNK]"."""
        special = np.array([len(piece) > 1 and piece[0] == "[" for piece in self.pieces])
        special[self.end] = False
        return special

    @functools.cached_property
    def starts_word(self) -> np.ndarray:
        """True for each token that an answer can start with."""
        return np.array([len(piece) == 1 or piece[0] not in "[#" for piece in self.pieces])

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids)

    def is_foreign(self, tokens: Iterable[int]) -> bool:
        """Return whether `tokens` has unknown or non-ASCII pieces and no ASCII letter or digit."""
        text = "".join("\ufffd" if t == self.unknown else self.pieces[t] for t in tokens)
        return not text.isascii() and not re.search("[a-z0-9]", text)

    def decode(self, tokens: Iterable[int]) -> str:
        """Return an answer's text, as in "man's t-shirt". End tokens are left out."""
        text = " ".join(self.pieces[token] for token in tokens if token != self.end)
        for pattern, replacement in JOINING_RULES:
            text = re.sub(pattern, replacement, text, flags=re.ASCII)
        return text

    def encode_question(self, question: str) -> np.ndarray:
        """Return int32 tokens. They end in a question mark, as all did when BLIP was trained."""
        ids = self.encode(question)
        if ids[-1:] != [self.question_mark]:
            ids.append(self.question_mark)
        if len(ids) + 2 > self.max_length:
            raise KrainoError(
                f"The question {question[:60]!r}... is too long: it has {len(ids):,} word pieces, "
                f"and BLIP reads at most {self.max_length - 2}."
            )
        return np.array([self.question_start, *ids, self.end], np.int32)
