"""Maps the columns of a user's table to roles."""

import dataclasses
import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from kraino.core.console import log
from kraino.core.errors import KrainoError, format_list, make_unknown_name_error
from kraino.data.formats.table import make_missing_column_error, to_column_name
from kraino.data.questions import check_question, humanize_header, make_column_question

INDEX_COLUMN = "index"
# In Shopify's export, a product's first row has its attributes, and later rows its other images.
PRODUCT_COLUMNS = ("handle", "urlhandle")
_PRODUCT_IMAGE_COLUMNS = frozenset({"imagesrc", "productimageurl"})

# Each role's default column names. The first that a table has is used.
COLUMNS = {
    "image": (
        *("image", "image_path", "image_file", "image_name", "image_filename", "file_name"),
        *("img", "img_name", "img_path", "photo", "picture", "file", "path", "image_id", "img_id"),
        *("images", "image_url", "image_src", "product_image_url"),
    ),
    "question": ("question", "questions", "query"),
    "answer": (
        *("answers", "answer", "label", "correct_answer", "ground_truth", "gt_answer"),
        *("correct_choice_idx", "direct_answers"),
    ),
    "answer_type": ("answer_type",),
    "split": ("split",),
    "id": ("question_id", "qid", "qa_id", "id", "question_index", INDEX_COLUMN),
    "group": ("group", "group_id"),
    "choices": ("choices", "multiple_choices", "options", "distractors"),
    "needs_review": ("needs_review",),
}

# These roles can also span several columns, such as answer_1 and answer_2.
_MULTI_COLUMN_ROLES = {
    "answer": re.compile(r"answer\d+"),
    "choices": re.compile(r"(choice|option)(\d+|[a-j])"),
}
_ROW_ROLES = ("image", "split", "id", "group", "needs_review")
_CHOICE_LETTERS = "abcdefghij"


class StoredColumns(dict[str, str]):
    """Column names stored with a run. Unlike names that a user passes, they may be absent."""


@dataclasses.dataclass(frozen=True)
class TableFormat:
    """Options for reading a table. `kraino.load_dataset` describes the fields."""

    item_separator: str | None = None
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    encoding: str = "utf-8"
    questions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    keep_blanks: bool = False
    targets: Sequence[str] = ()
    sheet: str | None = None
    alternative_separator: str | None = None

    def __post_init__(self) -> None:
        for role in self.columns:
            if role not in COLUMNS:
                raise make_unknown_name_error("column role", role, COLUMNS)
        for question in self.questions:
            check_question(question)

    def find_columns(self, role: str, names: Collection[str]) -> list[str]:
        """Return the columns among `names` that have `role`."""
        if role in self.columns and to_column_name(self.columns[role]) in names:
            return [to_column_name(self.columns[role])]
        # A target column that is named "group", for example, does not also have that role.
        reserved = [*self.targets, *self.questions.values()] if role in _ROW_ROLES else []
        if role not in ("image", "question"):
            reserved += self.columns.values()
        available = set(names).difference(map(to_column_name, reserved))
        matches = [name for name in map(to_column_name, COLUMNS[role]) if name in available][:1]
        if role in _MULTI_COLUMN_ROLES:
            matches += sorted(
                filter(_MULTI_COLUMN_ROLES[role].fullmatch, available), key=lambda n: (len(n), n)
            )
        if role == "group" and not matches and not _PRODUCT_IMAGE_COLUMNS.isdisjoint(names):
            return [name for name in PRODUCT_COLUMNS if name in available][:1]
        if role == "choices" and not matches and {"a", "b"} <= available:
            return [letter for letter in _CHOICE_LETTERS if letter in available]
        return matches

    def is_sheet(self, names: Collection[str]) -> bool:
        """Return whether a table has a column per attribute, rather than a question per row."""
        if isinstance(self.questions, StoredColumns) and not self.targets:
            return bool(self.questions) and not self.find_columns("question", names)
        return bool(self.questions or self.targets)

    def get_sheet_questions(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Map each question of a sheet to the header of the column that answers it."""
        questions = dict(self.questions)
        targets = [to_column_name(target) for target in self.targets]
        if targets and isinstance(self.questions, StoredColumns):
            questions = {q: c for q, c in questions.items() if to_column_name(c) in targets}
        covered = set(map(to_column_name, questions.values()))
        for name, target in zip(targets, self.targets, strict=True):
            if name not in covered:
                header = headers.get(name, target)
                # BASECOLOUR does not show where its words end, and the user's baseColour does.
                spelling = max(header, target, key=lambda text: len(humanize_header(text)))
                questions[make_column_question(spelling)] = header
        return questions

    def select_columns(self, names: Collection[str]) -> list[str]:
        if self._find_missing_roles(names) or self._find_missing_names(names):
            return []
        roles = _ROW_ROLES if self.is_sheet(names) else COLUMNS
        selected = [name for role in roles for name in self.find_columns(role, names)]
        if self.is_sheet(names):
            selected += map(to_column_name, self.get_sheet_questions({}).values())
            selected += filter(None, self._find_absent_columns(names).values())
        return [name for name in dict.fromkeys([*selected, INDEX_COLUMN]) if name in names]

    def check_known_columns(self, path: Path, headers: Mapping[str, str]) -> None:
        """Warn of a run's columns that a sheet lacks. Raise if one appears to be renamed."""
        absent = self._find_absent_columns(headers)
        for column, similar in absent.items():
            if similar:
                raise KrainoError(
                    f"{path} has no column {column!r}, which the run knows, but has "
                    f"{headers[similar]!r}. Rename it to {column!r}, or if it is another "
                    f"attribute, add an empty column {column!r}."
                )
        if absent:
            columns = format_list(map(repr, absent), 20)
            log.warning("Note: %s lacks the run's columns %s. They count as blank.", path, columns)

    def _find_absent_columns(self, names: Collection[str]) -> dict[str, str]:
        """Map each sheet column that is not in `names` to a similar unused name, or to ""."""
        columns = {to_column_name(c): c for c in self.get_sheet_questions({}).values()}
        unused = [name for name in names if name not in columns]
        return {
            column: "".join(difflib.get_close_matches(name, unused, n=1, cutoff=0.8))
            for name, column in columns.items()
            if name not in names
        }

    def make_missing_error(self, path: Path, headers: Sequence[str]) -> KrainoError:
        names = [to_column_name(header) for header in headers]
        role_remedies = {
            "image": "Name the column of images, as in --column image=NAME.",
            "question": "Name the columns to learn, as in --target NAME, "
            "or the column of questions, as in --column question=NAME.",
        }
        roles, misnamed = self._find_missing_roles(names), self._find_missing_names(names)
        descriptions = [*map(repr, misnamed), *(f"for the {role}" for role in roles)]
        remedies = [role_remedies[role] for role in roles] + ["Check the spelling."] * bool(
            misnamed
        )
        if not set(misnamed).isdisjoint(self.questions.values()):
            remedies.append("--question takes QUESTION=COLUMN, and splits at the last '='.")
        if "image" in roles:
            remedies.append(
                "If the table has no header, number its columns from 1, as in "
                "--column image=1 --column question=2 --column answer=3."
            )
        return make_missing_column_error(
            path, headers, format_list(descriptions, 50, " or "), " ".join(remedies)
        )

    def _find_missing_roles(self, names: Collection[str]) -> list[str]:
        required = ["image"] if self.is_sheet(names) else ["image", "question"]
        explicit = {} if isinstance(self.columns, StoredColumns) else self.columns
        return [
            role for role in required if role not in explicit and not self.find_columns(role, names)
        ]

    def _find_missing_names(self, names: Collection[str]) -> list[str]:
        """Return the columns that the user named and that the table lacks."""
        named = list(self.targets)
        for mapping in (self.columns, self.questions):
            if not isinstance(mapping, StoredColumns):
                named += mapping.values()
        return [name for name in dict.fromkeys(named) if to_column_name(name) not in names]
