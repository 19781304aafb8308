"""Defines questions about images, and the splits that group them."""

import dataclasses
import functools
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, overload

from kraino.core.errors import KrainoError, format_list
from kraino.data.answers import make_answer_key

if TYPE_CHECKING:
    from kraino.data.columns import TableFormat

STANDARD_SPLITS = ("train", "val", "test")

_SPLIT_ALIASES = {
    "training": "train",
    "dev": "val",
    "valid": "val",
    "validate": "val",
    "validation": "val",
    "testing": "test",
}


@functools.lru_cache(maxsize=256)
def normalize_split_name(text: str) -> str:
    """Return the canonical name of a split, such as "val" for "Validation"."""
    name = unicodedata.normalize("NFKC", text).strip().rstrip(".").lower()
    return _SPLIT_ALIASES.get(name, name)


Box = tuple[float, float, float, float]


class Region(NamedTuple):
    """A label, and its box (left, top, right, bottom) in the upright image's pixels."""

    label: str
    box: Box


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """One question about one image.

    Attributes:
        image: The image's name, as written in the data.
        question: The question, as typed.
        answers: The reference answers: none, one, or one per person asked.
        path: The image's file, if it was found.
        id: The question's identifier in the data.
        group: Examples of one group are never divided between training and validation.
        choices: The candidate answers of a multiple-choice question.
        confident_answers: The references whose authors were sure of them.
        question_type: The question's category in the data, as in VQA.
        answer_type: The answer's category in the data, as in VQA.
        regions: The image's objects, if the data has their boxes.
        row: The number of the table row that holds the question, as messages give it.
        column: In a sheet with a column per attribute, the header of the answer's column.
        item_separator: The split's separator. A split sets it where it decides the majority.
    """

    image: str
    question: str
    answers: tuple[str, ...] = ()
    path: Path | None = None
    id: str | int | None = None
    group: str | None = None
    choices: tuple[str, ...] = ()
    confident_answers: tuple[str, ...] = ()
    question_type: str | None = None
    answer_type: str | None = None
    regions: tuple[Region, ...] | None = None
    row: int | None = dataclasses.field(default=None, compare=False)
    column: str | None = dataclasses.field(default=None, compare=False)
    item_separator: str | None = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def answer(self) -> str:
        """The most frequent reference (the earliest, among equals), or "" if there is none."""
        if len(self.answers) < 2:
            return "".join(self.answers)
        keys = [make_answer_key(answer, self.item_separator) for answer in self.answers]
        return self.answers[keys.index(Counter(keys).most_common(1)[0][0])]

    @property
    def image_key(self) -> str:
        """A key that is equal for all examples of one image, however its name is spelled."""
        return str(self.path or self.image)

    @property
    def content_key(self) -> str:
        """The SHA-256 of the image's file, so that copies are one image; else the image's name."""
        if self.path is None:
            return self.image
        # Imported here, because exports include this module but not `kraino.core.files`.
        from kraino.core.files import compute_file_digest

        try:
            return compute_file_digest(self.path)
        except FileNotFoundError, PermissionError:
            return self.image_key


@dataclasses.dataclass(frozen=True)
class Split(Sequence[Example]):
    """A sequence of examples. A slice of a split is a split.

    Attributes:
        item_separator: What joins the items of an answer; None if an answer is one phrase.
        table_options: The options that the table was read with. A run reuses them for others.
        table_format: Every option that reads the same table again. A run does not store it.
        files: The tables and other files, but not the images, that the data set was read from.
        official: The split is DAQUAR's or VQA's, whose answers are scored by their own rules.
        all_cells: For a whole table, its examples and those that were left out: a sheet's blank
            and marked cells, or questions without an image. These have no answers.
    """

    name: str
    examples: Sequence[Example] = dataclasses.field(repr=False)
    item_separator: str | None = None
    table_options: Mapping[str, object] = dataclasses.field(
        default_factory=dict, repr=False, compare=False
    )
    files: tuple[Path, ...] = dataclasses.field(default=(), repr=False, compare=False)
    official: bool = dataclasses.field(default=False, repr=False, compare=False)
    all_cells: Sequence[Example] = dataclasses.field(default=(), repr=False, compare=False)
    table_format: TableFormat | None = dataclasses.field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        separator = self.item_separator
        if any(len(e.answers) > 2 and e.item_separator != separator for e in self.examples):
            examples = [dataclasses.replace(e, item_separator=separator) for e in self.examples]
            object.__setattr__(self, "examples", examples)

    def __len__(self) -> int:
        return len(self.examples)

    def __iter__(self) -> Iterator[Example]:
        return iter(self.examples)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> Split: ...
    def __getitem__(self, index: int | slice) -> Example | Split:
        if isinstance(index, slice):
            return self.with_examples(self.examples[index])
        return self.examples[index]

    def with_examples(self, examples: Iterable[Example]) -> Split:
        """Return a copy of this split with `examples` as its rows."""
        return dataclasses.replace(self, examples=list(examples), all_cells=())

    @property
    def is_sheet(self) -> bool:
        """Whether the examples are the cells of a sheet with a column per attribute."""
        return bool(self.examples) and self.examples[0].column is not None

    @property
    def has_unique_ids(self) -> bool:
        """Whether every example has an id, and no two have the same."""
        ids = {example.id for example in self}
        return None not in ids and len(ids) == len(self)

    def get_distinct_images(self) -> tuple[list[Example], list[int]]:
        """Return the first example of each image, and each row's index in that list."""
        first_examples: list[Example] = []
        index_by_key: dict[str, int] = {}
        indices = []
        for example in self:
            indices.append(index_by_key.setdefault(example.image_key, len(first_examples)))
            if indices[-1] == len(first_examples):
                first_examples.append(example)
        return first_examples, indices

    def get_content_keys(self) -> list[str]:
        """Return each row's `content_key`, hashing each file only once."""
        first_examples, indices = self.get_distinct_images()
        keys = [example.content_key for example in first_examples]
        return [keys[index] for index in indices]

    def commonest_answers(self) -> list[tuple[str, int]]:
        """Count each distinct answer under its first spelling, commonest first."""
        spellings: dict[tuple[str, ...], str] = {}
        return Counter(
            spellings.setdefault(make_answer_key(answer, self.item_separator), answer)
            for answer in (example.answer for example in self if example.answers)
        ).most_common()

    def find_missing_images(self) -> list[str]:
        return list(dict.fromkeys(example.image for example in self if example.path is None))

    def require_images(self) -> None:
        if missing := self.find_missing_images():
            raise KrainoError(
                f"{len(missing):,} of the images of split {self.name!r} were not found: "
                f"{format_list(missing)}. Name their directory with --images."
            )

    def require_answers(self) -> None:
        unanswered = [
            repr(example.question) + (f" (row {example.row})" if example.row else "")
            for example in self
            if not example.answers
        ]
        if unanswered:
            raise KrainoError(
                f"{len(unanswered):,} of the {len(self):,} questions of split {self.name!r} have "
                f"no answer: {format_list(unanswered, 2)}. Only `predict` works without answers."
            )


class Dataset(Mapping[str, Split]):
    """Splits by name: "train", "val" and "test", or "all" for a file without splits."""

    def __init__(self, splits: Iterable[Split]) -> None:
        order = {"train": 0, "val": 1, "test": 2}
        ordered = sorted(splits, key=lambda split: order.get(split.name, len(order)))
        self._splits = {split.name: split for split in ordered}

    def __getitem__(self, name: str) -> Split:
        return self._splits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._splits)

    def __len__(self) -> int:
        return len(self._splits)

    def __repr__(self) -> str:
        return f"Dataset({', '.join(f'{name}: {len(split):,}' for name, split in self.items())})"

    def get_training_split(self) -> Split:
        return self._get_first_split("train", "all")

    def get_scoring_split(self, name: str | None = None) -> Split:
        """Return the split `name`; by default test, else val, else the only split."""
        if name is not None:
            return self._get_first_split(normalize_split_name(name))
        return (
            self._get_first_split(*self) if len(self) == 1 else self._get_first_split("test", "val")
        )

    def _get_first_split(self, *names: str) -> Split:
        for name in names:
            if name in self:
                return self[name]
        raise KrainoError(
            f"The data has no split {names[0]!r}, only {format_list(map(repr, self))}."
        )
