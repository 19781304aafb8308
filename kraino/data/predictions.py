"""Writes and reads files of predicted answers: lines of text, VQA's JSON, or a table."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from kraino.core.console import log
from kraino.core.errors import KrainoError, format_list
from kraino.core.files import read_lines, write_atomically
from kraino.data.answers import fold_text
from kraino.data.columns import TableFormat
from kraino.data.dataset import Example, Split
from kraino.data.formats import read_table
from kraino.data.formats.table import make_missing_column_error, to_column_name
from kraino.data.images import IMAGE_SUFFIX_PATTERN, get_image_stem
from kraino.data.writing import (
    TABLE_SUFFIXES,
    check_suffix,
    write_lines,
    write_table,
)

SUFFIXES = (".txt", *TABLE_SUFFIXES)

_COLUMNS = ("question_id", "image", "question", "answer", "confidence")
_VQA_COLUMNS = ("question_id", "answer")
_PREDICTION_COLUMNS = frozenset({"prediction", "predicted", "predictedanswer", "pred"})
_PREDICTION_NAME = re.compile(
    r".{0,20}(pred|respon|output|generat|completion|reply|guess|modelans).{0,20}$|text$"
)
_METADATA_NAME = re.compile("(id|time|ms|tokens|length|score|confidence|prob|probability)s?$")
# A tab or a bar, a delimiter after a question or an image's name, or a JSON object.
_TABLE_ROW = re.compile(rf'[\t|]|\?"?[,;]|({IMAGE_SUFFIX_PATTERN})[,; ]|^\{{"', re.IGNORECASE)


class _Prediction(NamedTuple):
    """One row of a table of predictions. Fields that the table lacks are empty."""

    row: int
    id: str
    image: str
    question: str
    answer: str


def write_predictions(
    path: Path, split: Split, answers: Sequence[str | None], confidences: Sequence[float | None]
) -> None:
    """Write one answer per question of `split`, in the format that the extension names.

    An answer of None marks a skipped row. It is an empty line in a text file, and the other
    formats leave it out. The rows after it keep their ids.
    """
    check_suffix(path, SUFFIXES)
    if path.suffix.lower() == ".txt":
        with write_atomically(path) as temporary_path:
            write_lines(
                temporary_path, [re.sub(r"[\r\n]+", " ", answer or "") for answer in answers]
            )
        return
    records = [
        dict(zip(_COLUMNS, (id_, example.image, example.question, answer, confidence), strict=True))
        for id_, example, answer, confidence in zip(
            _get_question_ids(split), split, answers, confidences, strict=True
        )
        if answer is not None
    ]
    # An id identifies no image of a directory, so those answers get every column.
    is_vqa = path.suffix.lower() == ".json" and bool(split.files or split.has_unique_ids)
    write_table(path, records, _VQA_COLUMNS if is_vqa else _COLUMNS)


def read_predictions(
    path: Path, truth: Split, encoding: str = "utf-8", column: str | None = None
) -> list[str]:
    """Return one answer per question of `truth`, and an empty one where the file has none.

    Rows are paired by their ids, else by their images and questions. Only a file that holds
    nothing but answers is read in order.

    Args:
        column: The header of the predictions. By default exactly one column must be plausible.
    """
    if path.suffix.lower() not in (*TABLE_SUFFIXES, ".ndjson") and column is None:
        lines = read_lines(path, encoding)
        if not are_table_rows(lines) or any(_TABLE_ROW.search(e.answer) for e in truth):
            return pair_by_position(lines, truth, f"{path} holds")
    return _pair_predictions(path, _read_table(path, _PredictionColumns(column), encoding), truth)


def reject_truth_copy(path: Path, encoding: str) -> None:
    """Reject a table that scores 100 by its column "answer", if it has any other candidate."""
    if path.suffix.lower() in (*TABLE_SUFFIXES, ".ndjson"):
        columns = _PredictionColumns(matches_truth=True)
        if "answer" in read_table(path, _PredictionColumns(), encoding).headers:
            columns.select_column(path, read_table(path, columns, encoding).headers)


def are_table_rows(lines: Sequence[str]) -> bool:
    """Return whether most lines of a text file hold several cells, rather than one answer."""
    non_empty = [line for line in map(str.strip, lines) if line]
    return 2 * sum(bool(_TABLE_ROW.search(line)) for line in non_empty) > len(non_empty)


def _pair_predictions(path: Path, predictions: list[_Prediction], truth: Split) -> list[str]:
    if not any(truth_row.image for truth_row in truth):
        # A text file of true answers has no images or questions to compare.
        predictions = [prediction._replace(image="", question="") for prediction in predictions]
    if not any(p.id or p.image or p.question for p in predictions):
        return pair_by_position(
            [prediction.answer for prediction in predictions], truth, f"{path} holds"
        )
    answers = _pair_by_id(predictions, truth) or _pair_by_image_and_question(
        path, predictions, truth
    )
    if missing := [
        id_
        for row, id_ in enumerate(_get_question_ids(truth))
        if row not in answers and truth[row].answers
    ]:
        log.warning(
            "%s has no answer for %s of the questions (ids %s). They count as wrong.",
            *(path, f"{len(missing):,}", format_list(missing)),
        )
    return [answers.get(row, "") for row in range(len(truth))]


def pair_by_position(
    answers: Sequence[str], truth: Split, subject: str = "The predictions hold"
) -> list[str]:
    """Pair answers with questions by position. The questions without an answer may be left out."""
    if len(answers) == len(truth):
        return list(answers)
    if answers and len(answers) == sum(bool(example.answers) for example in truth):
        remaining = iter(answers)
        return [next(remaining) if example.answers else "" for example in truth]
    raise KrainoError(
        f"{subject} {len(answers):,} answers, but there are {len(truth):,} questions. "
        "Give one answer per question; an empty line is an empty answer."
    )


def _pair_by_id(predictions: list[_Prediction], truth: Split) -> dict[int, str] | None:
    """Return the answers by row index, or None if an id is unknown or names another question."""
    rows = {str(id_): row for row, id_ in enumerate(_get_question_ids(truth))}
    # A position, unlike an explicit id, becomes invalid when the data is sorted.
    ids_are_positions = (
        not truth.has_unique_ids or truth.is_sheet or not all(e.image for e in truth)
    )
    answers: dict[int, str] = {}
    for prediction in predictions:
        row = rows.get(prediction.id)
        if (
            row is None
            or row in answers
            or not _matches_example(prediction, truth[row], ids_are_positions)
        ):
            return None
        answers[row] = prediction.answer
    return answers


def _matches_example(prediction: _Prediction, example: Example, strict: bool) -> bool:
    if not strict:
        return not prediction.image or get_image_stem(prediction.image) == get_image_stem(
            example.image
        )
    same_question = not prediction.question or fold_text(prediction.question) == fold_text(
        example.question
    )
    return same_question and prediction.image in ("", example.image)


def _pair_by_image_and_question(
    path: Path, predictions: list[_Prediction], truth: Split
) -> dict[int, str]:
    has_images, has_questions = (
        any(p.image for p in predictions),
        any(p.question for p in predictions),
    )
    if not has_images and not has_questions:
        ids = [str(id_) for id_ in _get_question_ids(truth)]
        invalid_ids = Counter(prediction.id or "(none)" for prediction in predictions) - Counter(
            ids
        )
        raise KrainoError(
            f"{path} has question ids that are repeated, or that the data lacks: "
            f"{format_list(invalid_ids)}. The data's are {format_list(ids, 3)}. "
            "Check that both hold the same split."
        )

    def make_key(row: Example | _Prediction) -> tuple[str, str]:
        return row.image * has_images, fold_text(row.question) * has_questions

    rows = defaultdict(list)
    for row, example in enumerate(truth):
        rows[make_key(example)].append(row)
    by_key = defaultdict(list)
    for prediction in predictions:
        by_key[make_key(prediction)].append(prediction)
    is_column_subset = truth.is_sheet and not rows.keys().isdisjoint(by_key)
    answers: dict[int, str] = {}
    for name, (first, *repeats) in by_key.items():
        location = f"{path}, row {first.row} (image {first.image!r}, question {first.question!r})"
        if name not in rows:
            if is_column_subset:
                continue  # Only some of the sheet's columns are scored.
            raise KrainoError(
                f"{location} matches no row of the data. Check that it is this split's."
            )
        if len(repeats) + 1 != len(rows[name]) or any(p.answer != first.answer for p in repeats):
            raise KrainoError(
                f"{location} cannot be paired with one row of the data. "
                "Give each question a question_id, in both files."
            )
        answers |= dict.fromkeys(rows[name], first.answer)
    return answers


def _get_question_ids(split: Split) -> Sequence[int | str]:
    if not split.has_unique_ids:
        return list(range(len(split)))
    ids = [str(example.id) for example in split]
    # The VQA server requires numbers; "007" stays text, and so does what Excel would round.
    numeric = all(re.fullmatch(r"0|[1-9][0-9]{0,14}", text) for text in ids)
    return [int(text) for text in ids] if numeric else ids


@dataclasses.dataclass(frozen=True)
class _PredictionColumns:
    """Selects the columns of a table of predictions.

    Attributes:
        column: The header of the predictions, if the user named it.
        matches_truth: The column "answer" equals the truth, so any other may hold the predictions.
    """

    column: str | None = None
    matches_truth: bool = False
    sheet = None

    def find_candidates(self, names: Collection[str]) -> list[str]:
        """Return the columns that may hold the predictions."""
        if self.column is not None:
            return [name for name in names if name == to_column_name(self.column)]
        known = {"", "confidence", *_find_key_columns(names)}
        others = [name for name in names if name not in known]
        if self.matches_truth:
            return others if "answer" in names else []
        likely = [n for n in others if _PREDICTION_NAME.match(n) and not _METADATA_NAME.search(n)]
        # Result files often hold the truth as "answer". Only these names take precedence.
        is_certain = not _PREDICTION_COLUMNS.isdisjoint(likely)
        return likely + ["answer"] * ("answer" in names and not is_certain)

    def select_columns(self, names: Collection[str]) -> list[str]:
        candidates = self.find_candidates(names)
        # Without a header, nothing would say which column identifies a row.
        if not candidates or all(map(str.isdecimal, names)):
            return []
        return [*filter(None, _find_key_columns(names)), *candidates]

    def make_missing_error(self, path: Path, headers: Sequence[str]) -> KrainoError:
        description = "of predictions" if self.column is None else repr(self.column)
        remedy = "Give the table a header, and name the column with --prediction-column NAME."
        return make_missing_column_error(path, headers, description, remedy)

    def select_column(self, path: Path, headers: dict[str, str]) -> str:
        candidates = self.find_candidates(headers)
        if len(candidates) > 1:
            raise KrainoError(
                f"{path} has several columns that may hold the predictions: "
                f"{format_list(map(headers.get, candidates), 20)}. "
                "Select one with --prediction-column NAME."
            )
        return candidates[0]


def _find_key_columns(names: Collection[str]) -> list[str | None]:
    """Return the columns of the id, the image and the question."""
    matches = (TableFormat().find_columns(role, names) for role in ("id", "image", "question"))
    return [next(iter(columns), None) for columns in matches]


def _read_table(path: Path, columns: _PredictionColumns, encoding: str) -> list[_Prediction]:
    headers, rows = read_table(path, columns, encoding)
    roles = [*_find_key_columns(headers), columns.select_column(path, headers)]
    predictions = []
    for number, cells in rows:
        texts = [cells[name] if name else "" for name in roles]
        if isinstance(texts[-1], list):
            raise KrainoError(f"{path}, row {number} needs one answer, not a list.")
        predictions.append(_Prediction(number, *map(str, texts)))
    return predictions
