"""The question types of "Ask Your Neurons", Table 7. The first matching pattern applies."""

import re

_PATTERNS = {
    "color": re.compile(r"what (is |the )?(the )?colou?r"),
    "count": re.compile(r"how many"),
    "size": re.compile(r"\b(largest|smallest|large|small|big|biggest)\b"),
    "spatial": re.compile(
        r"\b(front|left|right|below|above|beneath|under|behind|beside|across|ahead|around)\b"
    ),
}
QUESTION_TYPES = (*_PATTERNS, "other")


def classify_question(question: str) -> str:
    text = question.lower()
    return next((name for name, pattern in _PATTERNS.items() if pattern.search(text)), "other")
