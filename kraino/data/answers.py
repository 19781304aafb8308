"""Normalises answers for comparison."""

import functools
import re
import unicodedata

_WIDTH_VARIANTS = re.compile(r"[\uff00-\uffef]+")
_INVISIBLE = re.compile(r"[\0\xad\u200b\u200e\u200f\u2060\ufeff]")
# Between digits the space matters: "1, 500" is two numbers, and "1,500" is one.
_SPACED_PUNCTUATION = re.compile(r" ?([,;/])(?! \d) ?|(?<![\d ]) ?([,;/]) ")
_FULL_STOP = re.compile(r"(?<=[^.]) ?[.。]$")


def fold_text(text: str) -> str:
    """Normalise case, spacing and character width, and drop a trailing full stop.

    >>> fold_text(" Dark  Red. ")
    'dark red'
    >>> fold_text("２")
    '2'
    """
    if not text.isascii():
        # NFKC on the whole text would also make 10² equal 102.
        text = _WIDTH_VARIANTS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    text = _INVISIBLE.sub("", text)
    spaced = " ".join(fold_case(text).casefold().split())
    return _FULL_STOP.sub("", _SPACED_PUNCTUATION.sub(r"\1\2", spaced))


def fold_case(text: str) -> str:
    """Normalise only case and outer spaces, as DAQUAR's and VQA's scoring does."""
    return unicodedata.normalize("NFC", text).strip().lower().replace("’", "'").replace("\xa0", " ")


def split_items(answer: str, separator: str | None) -> list[str]:
    """Return an answer's items as typed. Without a separator the answer is one item."""
    parts = answer.split(separator) if separator else [answer]
    return [item for part in parts if (item := part.strip())]


def join_items(items: list[str], separator: str | None) -> str:
    return (", " if separator == "," else separator or " ").join(items)


@functools.lru_cache(maxsize=2**16)
def fold_items(answer: str, separator: str | None, official: bool = False) -> tuple[str, ...]:
    """Return an answer's folded items, sorted. Duplicates are kept."""
    return tuple(sorted(map(fold_case if official else fold_text, split_items(answer, separator))))


@functools.lru_cache(maxsize=2**16)
def make_answer_key(answer: str, separator: str | None) -> tuple[str, ...]:
    """Return the sorted set of an answer's folded items. Equal answers have equal keys."""
    return tuple(dict.fromkeys(fold_items(answer, separator)))
