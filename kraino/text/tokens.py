"""Question tokenization."""

import functools
import unicodedata

import regex

from kraino.core.errors import KrainoError
from kraino.data.questions import CHARACTERS_PER_WORD, LETTERS, MAX_WORDS, UNSPACED, check_question

MAX_TOKENS = MAX_WORDS * CHARACTERS_PER_WORD

# Scripts without spaces give one token per character. The second branch keeps "man's" whole.
_TOKEN = regex.compile(rf"[{UNSPACED}]|{LETTERS}(?:'{LETTERS})*", regex.VERSION1)


@functools.lru_cache(maxsize=2**16)
def tokenize(question: str) -> tuple[str, ...]:
    """Return a question's words, in lower case and without punctuation.

    >>> tokenize("What’s on the man's desk?")
    ('what', "'s", 'on', 'the', 'man', "'s", 'desk')
    """
    check_question(question)
    words = split_words(question)
    # Normalising can turn one character into several words, or into none.
    if not 0 < len(words) <= MAX_TOKENS:
        raise KrainoError(f"The question {question[:60]!r} must have 1 to {MAX_WORDS} words.")
    return tuple(words)


def normalize_text(text: str) -> str:
    """Return text in lower case, with one form of each character and of the apostrophe."""
    return regex.sub("[’‘`]", "'", unicodedata.normalize("NFKC", text.replace("´", "'")).lower())


def split_words(text: str) -> list[str]:
    """Split any text as `tokenize` does: there may be no words, or very many."""
    words: list[str] = []
    for token in _TOKEN.findall(normalize_text(text)):
        # Word vector files list 's as a word of its own.
        words += [token[:-2], "'s"] if token.endswith("'s") else [token]
    return words


def is_word(text: str) -> bool:
    """Return whether `tokenize` could give this text as one token."""
    return _TOKEN.fullmatch(text) is not None
