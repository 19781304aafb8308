"""The official VQA accuracy (Antol et al. 2015), quirks included."""

import functools
import re
from collections.abc import Iterator, Sequence

REFERENCE_COUNT = 10

_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_THOUSANDS = re.compile(r"\d,\d")
_FULL_STOP = re.compile(r"\.(?!\d)")
_ARTICLES = ("a", "an", "the")
_NUMBER_WORDS = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
]
_DIGITS = {"none": "0"} | {word: str(value) for value, word in enumerate(_NUMBER_WORDS)}

# The contractions that the official scorer repairs when one apostrophe is missing.
_CONTRACTIONS = """
    ain't aren't can't couldn't couldn't've could've didn't doesn't don't hadn't hadn't've hasn't
    haven't he'd he'd've he's how'd how'll how's isn't it'd it'd've it'll ma'am mightn't
    mightn't've might've mustn't must've needn't not've o'clock oughtn't 'ow's'at shan't she'd've
    shouldn't shouldn't've should've somebody'd've somebody'll somebody's someone'd someone'd've
    someone'll someone's something'd something'd've something'll that's there'd there'd've
    there're there's they'd they'd've they'll they're they've 'twas wasn't we'd've weren't we've
    what'll what're what's what've when's where'd where's where've who'd who'd've who'll who's
    who've why'll why're why's won't wouldn't wouldn't've would've y'all y'all'd've y'all'll
    you'd you'd've you'll you're you've
"""


def _generate_misspellings(word: str) -> Iterator[str]:
    return (word[:index] + word[index + 1 :] for index, letter in enumerate(word) if letter == "'")


_CORRECTIONS = {
    misspelling: word
    for word in _CONTRACTIONS.split()
    for misspelling in _generate_misspellings(word)
}
# The official table has this one entry backwards.
_CORRECTIONS["somebody'd"] = "somebodyd"


def vqa_accuracy(answer: str, references: Sequence[str]) -> float:
    """Return the mean, over the ways to leave one reference out, of min(1, matches / 3)."""
    answer, *truths = (_flatten_whitespace(text) for text in (answer, *references))
    # If all references agree, the official scorer normalises nothing, so "Yes" is not "yes".
    if len(set(truths)) > 1:
        answer, *truths = map(normalize_answer, (answer, *truths))
    return compute_agreement_score(truths.count(answer), len(truths))


def compute_agreement_score(matches: int, references: int) -> float:
    """Return the VQA accuracy of an answer that `matches` of the references gave."""
    without_a_match = matches * min(1, (matches - 1) / 3)
    without_another = (references - matches) * min(1, matches / 3)
    return (without_a_match + without_another) / references


@functools.lru_cache(maxsize=2**16)
def normalize_answer(answer: str) -> str:
    """Drop punctuation, case and articles, convert number words, and repair contractions."""
    text = answer
    for mark in _PUNCTUATION:
        # One mark beside a space, or any "1,000", deletes that mark everywhere.
        deleted = f"{mark} " in answer or f" {mark}" in answer or _THOUSANDS.search(answer)
        text = text.replace(mark, "" if deleted else " ")
    # The official scorer passes re.UNICODE, which is 32, as the count.
    words = _FULL_STOP.sub("", text, count=32).lower().split()
    return " ".join(
        _CORRECTIONS.get(word, _DIGITS.get(word, word)) for word in words if word not in _ARTICLES
    )


def _flatten_whitespace(text: str) -> str:
    return text.replace("\n", " ").replace("\t", " ").strip()
