"""Turns one row of a user's table into examples."""

import dataclasses
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from kraino.core.errors import KrainoError, format_list
from kraino.data.answers import fold_text, split_items
from kraino.data.columns import COLUMNS, TableFormat
from kraino.data.dataset import STANDARD_SPLITS, Example, normalize_split_name
from kraino.data.folders import TableFile
from kraino.data.formats.cells import EmbeddedImage, parse_list
from kraino.data.formats.table import Cell, to_column_name
from kraino.data.images import ImageFinder, split_image_names
from kraino.data.questions import check_question

# In these columns every cell is a list, so "|" separates its values.
_LIST_COLUMNS = {to_column_name(name) for name in ("answers", *COLUMNS["choices"])}
# Roboflow names each augmented copy of an image SOURCE.rf.HASH.jpg.
_AUGMENTED_COPY = re.compile(r"([^/\\]+)\.rf\.[0-9A-Za-z]{16,}(?:\.\w+)?$")


@dataclasses.dataclass
class TableContext:
    """What the rows of one table share.

    Attributes:
        columns: The column names that have each role.
        spellings: The first spelling of each group and answer type, by role and folded text.
        notes: The numbers of the rows that each note applies to.
    """

    file: TableFile
    format: TableFormat
    is_sheet: bool
    columns: dict[str, list[str]]
    finder: ImageFinder
    spellings: dict[tuple[str, str], str]
    notes: dict[str, list[int]] = dataclasses.field(default_factory=lambda: defaultdict(list))


@dataclasses.dataclass
class TableRow:
    """One row's cells, by column name."""

    table: TableContext
    number: int
    cells: dict[str, Cell]

    def add_note(self, note: str) -> None:
        self.table.notes[note].append(self.number)

    def get_split(self) -> str:
        file_split = self.table.file.split
        if not self.table.columns["split"]:
            return file_split or self._infer_split_from_image() or "all"
        row_split = normalize_split_name(self.get_text("split"))
        if not row_split and not file_split:
            self.add_note("the split is empty, so these rows form the split 'all'")
        row_split = row_split or file_split or "all"
        # A training table may hold rows out. Any other conflict could leak test rows to training.
        if file_split in (None, row_split) or (
            file_split == "train" and row_split in STANDARD_SPLITS
        ):
            return row_split
        raise self._make_error(
            f"the split column says {row_split!r}, but the table's name says {file_split!r}. "
            "Correct or rename the column, or give one table with a split column."
        )

    def make_question(self, split: str) -> Example:
        """Return the row's example. Without an image, it has an empty `image` and no answers."""
        image, question = self._select_image(), self.get_text("question")
        if not image:
            self.add_note("the image is empty, so these questions are left out")
            return Example("", question, id=self.get_text("id") or None, row=self.number)
        if not question:
            raise self._make_error("the question is empty. Fill it in, or delete the row.")
        try:
            check_question(question)
        except KrainoError as error:
            raise self._make_error(f"{error} Reword it, or delete the row.") from None
        return self._bind_image(image, split)(
            question,
            self._read_answers(self.table.columns["answer"]),
            choices=self._read_values(self.table.columns["choices"]),
            answer_type=self._unify_spelling("answer_type", self.get_text("answer_type")),
        )

    def make_cells(self, split: str, questions: dict[str, str]) -> Iterator[tuple[Example, bool]]:
        """Return an example per question of a sheet, and whether its cell is marked for review."""
        make_example, row_id = self._bind_image(self._select_image(), split), self.get_text("id")
        marks = _split_marks(self.get_text("needs_review"))
        for position, (question, column) in enumerate(questions.items(), 1):
            answers = self._read_answers([to_column_name(column)])
            id_ = f"{row_id}-{position}" if row_id else None
            is_marked = bool(answers and marks) and _split_marks(column) <= marks
            yield make_example(question, answers, id=id_, column=column), is_marked

    def get_text(self, role: str) -> str:
        names = self.table.columns[role]
        cell = self.cells[names[0]] if names else ""
        if not isinstance(cell, list):
            return cell
        if len(cell) > 1:
            raise self._make_error(f"the {role} is a list of {len(cell)}. Give each its own row.")
        return cell[0] if cell else ""

    def _bind_image(self, image: str, split: str) -> Callable[..., Example]:
        """Return a constructor of examples that have the row's image, id and group."""
        find = self.table.finder.find
        path = image.path if isinstance(image, EmbeddedImage) else image and find(image, split)
        group = self.get_text("group")
        if not group and ".rf." in image and (copy := _AUGMENTED_COPY.search(image)):
            group = copy[1]
        return functools.partial(
            Example,
            str(image) or f"(none in row {self.number})",
            path=path or None,
            id=self.get_text("id") or None,
            group=self._unify_spelling("group", group),
            row=self.number,
        )

    def _select_image(self) -> str:
        names = self.cells[self.table.columns["image"][0]]
        if isinstance(names, list) and not self.table.is_sheet:
            # A question about several images has no answer in the first alone.
            return self.get_text("image")
        if isinstance(names, EmbeddedImage):
            return names
        if isinstance(names, str):
            items = parse_list(names, numbers=False)
            names = split_image_names(names) if items is None else items
        if len(names) > 1:
            self.add_note("the cell lists several images, and only the first is read")
        return names[0] if names else ""

    def _unify_spelling(self, role: str, text: str) -> str | None:
        return self.table.spellings.setdefault((role, fold_text(text)), text) if text else None

    def _infer_split_from_image(self) -> str | None:
        """Return the split of a name like `train/1.png` in a Hugging Face `metadata` table."""
        if self.table.file.path.stem != "metadata":
            return None
        directory, slash, _ = self.get_text("image").partition("/")
        return (
            normalize_split_name(directory)
            if slash and normalize_split_name(directory) in STANDARD_SPLITS
            else None
        )

    def _read_answers(self, names: list[str]) -> tuple[str, ...]:
        values = filter(None, self._read_values(names))
        if separator := self.table.format.alternative_separator:
            return tuple(answer for value in values for answer in split_items(value, separator))
        return tuple(values)

    def _read_values(self, names: list[str]) -> tuple[str, ...]:
        values: list[str] = []
        for name in names:
            cell = self.cells.get(name, "")
            values += cell if isinstance(cell, list) else self._parse_cell(cell, name)
        if any(isinstance(value, EmbeddedImage) for value in values):
            raise self._make_error(
                f"the column {format_list(names)} holds an image or binary data, not text."
            )
        return tuple(values)

    def _parse_cell(self, text: str, name: str) -> list[str]:
        """Read the list that a cell's text may hold."""
        is_list = name in _LIST_COLUMNS or [name] == self.table.columns["choices"]
        if (items := parse_list(text, numbers=is_list)) is not None:
            return items
        if is_list and text.startswith("["):
            raise self._make_error(f'write the list {text[:200]} as ["a", "b"] or as a|b.')
        return [value.strip() for value in text.split("|")] if is_list and "|" in text else [text]

    def _make_error(self, problem: str) -> KrainoError:
        return KrainoError(f"{self.table.file.path}, row {self.number}: {problem}")


def _split_marks(text: str) -> set[str]:
    """Return the column names in a `needs_review` cell."""
    return set(map(to_column_name, re.split("[,;]", text))) if text else set()
