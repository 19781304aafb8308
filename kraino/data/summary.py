"""Summarises a data set, and reports likely problems in it."""

import importlib.util
import itertools
import re
import shlex
from collections import Counter, defaultdict
from typing import Any

from kraino.core.console import log
from kraino.core.errors import KrainoError, format_list
from kraino.data.answers import make_answer_key, split_items
from kraino.data.dataset import Dataset, Split
from kraino.data.holdout import find_shared_groups
from kraino.data.images import IMAGE_SUFFIXES, is_dicom

# Answers count as open-ended where fewer than this fraction of the rows repeat another row's.
_MIN_REPEATED_FRACTION = 0.2
_MIN_ROW_COUNT = 10

# A separator is suggested where at least this fraction of the answers contain it.
_LIST_FRACTION = 0.01
# Items of up to four words. A sentence is not a list, and neither is "1,500".
_ITEM_LIST = re.compile(r"^(?!.*\d,\d)\s*+(?:(?:[^\s,;]++\s*+){1,4}+(?:[,;]\s*+(?=\S)|$))++$")
_ALTERNATIVES = re.compile(r"\S[#|]\S|\s[#|]\s")
_SEPARATORS = {
    **dict.fromkeys(",;", (_ITEM_LIST, "items in any order", "--item-separator")),
    **dict.fromkeys("#|", (_ALTERNATIVES, "alternatives", "--alternative-separator")),
}

_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(value) for value, word in enumerate(_NUMBER_WORDS.split())}
_JOINING_PUNCTUATION = re.compile(r"(?<=[^\W\d])[-‐–.'](?=\w)|[_!?\"]")


def summarize(data: Dataset, top_count: int = 5) -> dict[str, Any]:
    """Count each split's rows, and find missing images and overlaps between splits."""
    images = {
        name: dict(zip(split.get_content_keys(), (e.image_key for e in split), strict=True))
        for name, split in data.items()
    }
    answers = {name: split.commonest_answers() for name, split in data.items()}
    pairs = {" and ".join(pair): pair for pair in itertools.combinations(data, 2)}
    return {
        "splits": {
            name: {
                "questions": len(split),
                "images": len(images[name]),
                "answers": len(answers[name]),
            }
            for name, split in data.items()
        },
        "commonest_answers": {name: dict(answers[name][:top_count]) for name in data},
        "missing_images": {name: split.find_missing_images() for name, split in data.items()},
        "shared_images": {
            title: sorted(images[second][content] for content in shared)
            for title, (first, second) in pairs.items()
            if (shared := images[first].keys() & images[second].keys())
        },
        "shared_groups": {
            title: groups
            for title, (first, second) in pairs.items()
            if (groups := find_shared_groups(data[first], data[second]))
        },
        "notes": [
            *get_answer_notes(_join_splits(data)),
            *_find_column_errors(data),
            *_find_missing_decoders(data),
        ],
    }


def log_answer_notes(data: Dataset) -> None:
    for note in get_answer_notes(_join_splits(data)):
        log.warning("Note: %s", note)


def check_training_columns(data: Dataset) -> None:
    """Reject a sheet with a column that has no value, or only one value and blank cells."""
    if errors := _find_column_errors(data):
        raise KrainoError(" ".join(errors))


def _join_splits(data: Dataset) -> Split:
    return next(iter(data.values())).with_examples(itertools.chain(*data.values()))


def _find_column_errors(data: Dataset) -> list[str]:
    values: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
    for split in data.values():
        for cell in split.all_cells if split.is_sheet else ():
            values[str(cell.column)][make_answer_key(cell.answer, split.item_separator)] = (
                cell.answer
            )
    return [
        f"Column {column!r} holds only {max(answers.values())!r} and blank cells. A blank cell is "
        "not trained on, so a model would give that answer for every image. If blank means 'no', "
        "write that in the cells; otherwise label examples of a second value."
        if len(answers) == 2
        else f"Column {column!r} is absent or has no values, so it cannot be trained on. Fill it "
        "in, restore its name, or select the other columns with --target."
        for column, answers in values.items()
        if () in answers and len(answers) <= 2
    ]


def _find_missing_decoders(data: Dataset) -> list[str]:
    """Return a note for each uninstalled extra that an image file needs for decoding."""
    paths = dict.fromkeys(e.path for split in data.values() for e in split if e.path)
    by_extra = defaultdict(list)
    for path in paths:
        suffix = path.suffix.lower()
        if suffix in (".dcm", ".dicom") or (suffix not in IMAGE_SUFFIXES and is_dicom(path)):
            by_extra["dicom", "pydicom"].append(path.name)
        elif suffix in (".heic", ".heif"):
            by_extra["heic", "pi_heif"].append(path.name)
    return [
        f"{len(names):,} of the images ({format_list(names, 3)}) need the extra {extra!r}. "
        f'In kraino\'s directory, run: pip install ".[{extra}]"'
        for (extra, module), names in by_extra.items()
        if importlib.util.find_spec(module) is None
    ]


def get_answer_notes(split: Split) -> list[str]:
    """Return a note for each problem in the answers that would harm training or scoring."""
    if split.official:
        # A text file of true answers is the user's own, although it is scored by official rules.
        return [] if split.files else _find_separators(split, "")
    columns = defaultdict(list)
    for example in split:
        if example.answers:
            columns[example.column].append(example)
    notes = []
    for column, examples in columns.items():
        rows = split.with_examples(examples)
        location = f" in column {column!r}" if column else ""
        notes += [
            _describe_near_duplicates(rows, location),
            _describe_open_answers(rows, location),
            _describe_answers_outside_choices(rows),
        ]
        notes += _find_separators(rows, location)
    return [note for note in notes if note]


def _find_separators(split: Split, location: str) -> list[str]:
    """Return notes that suggest a separator option for answers that appear to be lists."""
    notes, answers = [], Counter(answer for example in split for answer in example.answers)
    for separator, (pattern, meaning, option) in _SEPARATORS.items():
        matches = [answer for answer in answers if separator in answer and pattern.search(answer)]
        count = sum(answers[answer] for answer in matches)
        if matches and separator != split.item_separator and count >= _LIST_FRACTION * len(split):
            notes.append(
                f"{count:,} of the answers{location} contain {separator!r} and are compared "
                f"whole, such as {matches[0][:80]!r}. If they list {meaning}, "
                f"add {option} {shlex.quote(separator)}"
            )
    return notes


def _describe_near_duplicates(split: Split, location: str) -> str | None:
    spellings: dict[str, dict[str, str]] = defaultdict(dict)
    for answer in dict.fromkeys(answer for example in split for answer in example.answers):
        for item in split_items(answer, split.item_separator):
            [key] = make_answer_key(item, None)
            spellings[_make_similarity_key(key)].setdefault(key, item)
    duplicates = [" and ".join(map(repr, s.values())) for s in spellings.values() if len(s) > 1]
    if not duplicates:
        return None
    return (
        f"These answers{location} look alike but count as different: "
        f"{format_list(duplicates, 12, '; ')}. Where they mean the same, spell them one way."
    )


def _make_similarity_key(folded: str) -> str:
    """Drop articles, hyphens and spaces, and normalise numbers."""
    words = _JOINING_PUNCTUATION.sub(" ", folded).split()
    if len(words) > 1 and words[0] in ("a", "an", "the"):
        del words[0]
    return "".join(re.sub(r"^(\d+)\.0+$", r"\1", _DIGITS.get(word, word)) for word in words)


def _describe_open_answers(split: Split, location: str) -> str | None:
    counts = split.commonest_answers()
    repeated = sum(count for _, count in counts if count > 1)
    if len(split) < _MIN_ROW_COUNT or repeated >= _MIN_REPEATED_FRACTION * len(split):
        return None
    return (
        f"Hardly any answer{location} occurs twice: {len(split):,} rows have {len(counts):,} "
        "different ones. A trained model chooses among the answers that it has seen, so it will "
        "score near 0. Shorten the answers to a word or a phrase, or use the pretrained run "
        "`blip`, which writes open answers."
    )


def _describe_answers_outside_choices(split: Split) -> str | None:
    separator = split.item_separator
    outside = [
        repr(example.answer) + (f" (row {example.row})" if example.row else "")
        for example in split
        if example.choices
        and make_answer_key(example.answer, separator)
        not in {make_answer_key(choice, separator) for choice in example.choices}
    ]
    if not outside:
        return None
    return (
        f"The answer is not among the row's choices in {len(outside):,} of the rows, so no model "
        f"can get it right: {format_list(outside)}. Write the choice itself, or its letter."
    )
