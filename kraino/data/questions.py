"""Validates questions, and generates one for a sheet's column."""

import functools

import regex

from kraino.core.errors import KrainoError

MAX_WORDS, MAX_CHARACTERS = 200, 10_000

# These scripts put no spaces between words, so five of their characters count as one word.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
CHARACTERS_PER_WORD = 5
LETTERS = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+"

_WORD = regex.compile(
    rf"[{UNSPACED}]{{1,{CHARACTERS_PER_WORD}}}|{LETTERS}(?:['’]{LETTERS})*", regex.VERSION1
)
_WORD_BREAK = regex.compile(r"[\s_]+|(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})")


@functools.lru_cache(maxsize=2**16)
def check_question(question: str) -> None:
    """Reject a question that has no words, or too many."""
    preview = repr(question[:60])
    if len(question) > MAX_CHARACTERS:
        raise KrainoError(f"The question {preview}... is too long; the limit is {MAX_WORDS} words.")
    word_count = len(_WORD.findall(question))
    if not word_count:
        raise KrainoError(f"The question {preview} holds no words.")
    if word_count > MAX_WORDS:
        raise KrainoError(
            f"The question {preview}... has {word_count:,} words; the limit is {MAX_WORDS}."
        )


def humanize_header(header: str) -> str:
    """Convert a header to lower-case words: "baseColour" becomes "base colour"."""
    return _WORD_BREAK.sub(" ", header).strip(" :*").lower()


def make_column_question(header: str) -> str:
    """Generate the question that the column `header` answers.

    >>> make_column_question("baseColour")
    'what is the base colour?'
    >>> make_column_question("has_laces")
    'does it have laces?'
    """
    words = humanize_header(header)
    if words.endswith(("?", "？")):
        return words
    first, _, rest = words.partition(" ")
    opening = {"is": "is it", "has": "does it have"}.get(first)
    return f"{opening} {rest}?" if opening and rest else f"what is the {words}?"
