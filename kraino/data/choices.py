"""Reads answers that name one of a question's choices by its letter or its index."""

import re
from collections.abc import Sequence

from kraino.core.console import log
from kraino.data.answers import fold_text

_LETTER = re.compile(r"\(?([a-z])\)?")
_INDEX = re.compile(r"\(?([0-9]{1,3})(?:\.0)?\)?")


def resolve_choice_labels(answers: Sequence[str], choices: Sequence[Sequence[str]]) -> list[str]:
    """Replace each letter, such as "B" or "(b)", or each index by the choice that it refers to.

    Where at least half of the letters are themselves choices, as blood groups may be, none is
    replaced. Numbers are indices if that fits most answers, and more than the literal reading.
    They count from 0, unless counting from 1 fits more answers.

    Args:
        choices: Each answer's choices, in order. A blank choice keeps the later ones' indices.
    """
    pairs = enumerate(zip(answers, choices, strict=True))
    folded = {row: fold_text(answer) for row, (answer, options) in pairs if answer and options}
    literal_rows = {row for row, answer in folded.items() if answer in map(fold_text, choices[row])}

    def select_choices(indices: dict[int, int], base: int) -> dict[int, str]:
        return {
            row: choices[row][index - base]
            for row, index in indices.items()
            if 0 <= index - base < len(choices[row]) and choices[row][index - base]
        }

    letters = {row: ord(m[1]) for row, text in folded.items() if (m := _LETTER.fullmatch(text))}
    numbers = {row: int(m[1]) for row, text in folded.items() if (m := _INDEX.fullmatch(text))}
    base = max((0, 1), key=lambda base: len(select_choices(numbers, base)))
    selected = select_choices(numbers, base)
    if len(selected) > max(len(literal_rows), len(folded) / 2):
        log.warning("Note: numeric answers are read as indices of choices, counted from %s.", base)
    else:
        selected = select_choices(letters, ord("a"))
        if len(selected.keys() - literal_rows) <= len(letters.keys() & literal_rows):
            return list(answers)
    return [selected.get(row, answer) for row, answer in enumerate(answers)]
