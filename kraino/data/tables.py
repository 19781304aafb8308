"""Turns a user's own tables into splits."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from kraino.core.console import log
from kraino.core.errors import KrainoError, format_list
from kraino.data.answers import fold_text
from kraino.data.choices import resolve_choice_labels
from kraino.data.columns import COLUMNS, INDEX_COLUMN, PRODUCT_COLUMNS, StoredColumns, TableFormat
from kraino.data.dataset import Example, Split
from kraino.data.folders import TableFile
from kraino.data.formats import class_labels, read_table
from kraino.data.formats.cells import EmbeddedImage
from kraino.data.formats.table import Row, Table, to_column_name
from kraino.data.images import ImageFinder
from kraino.data.rows import TableContext, TableRow


def read_splits(
    files: Sequence[TableFile],
    get_finder: Callable[[TableFile], ImageFinder],
    table_format: TableFormat,
) -> list[Split]:
    """Read tables into splits. Rows that nothing assigns to a split form the split "all"."""
    examples: dict[str, list[Example]] = defaultdict(list)
    marked: dict[str, set[int]] = defaultdict(set)
    questions: dict[str, str] = {}
    spellings: dict[tuple[str, str], str] = {}
    may_list_distractors = False
    for file in files:
        table_format, (headers, rows) = _open_table(file.path, table_format)
        columns = {role: table_format.find_columns(role, headers) for role in COLUMNS}
        context = TableContext(
            file, table_format, table_format.is_sheet(headers), columns, get_finder(file), spellings
        )
        may_list_distractors |= columns["choices"] in (["multiplechoices"], ["distractors"])
        if INDEX_COLUMN in headers:
            rows = _resolve_image_references(list(rows), columns["image"][0])
        table_rows = (TableRow(context, number, cells) for number, cells in rows)
        if context.is_sheet:
            if table_format.keep_blanks and all(map(str.isdecimal, headers)):
                raise KrainoError(f"{file.path} needs a header row before its cells are answered.")
            table_format.check_known_columns(file.path, headers)
            questions = questions or table_format.get_sheet_questions(headers)
            for name, cell, is_marked in _read_cells(table_rows, context, questions):
                if is_marked:
                    marked[name].add(len(examples[name]))
                examples[name].append(cell)
        else:
            for row in table_rows:
                name = row.get_split()
                examples[name].append(row.make_question(name))
        for note, numbers in context.notes.items():
            log.warning("Note: %s, %s: %s.", file.path, _format_rows(numbers), note)
    paths = tuple(file.path for file in files)
    if not any(example.image for rows in examples.values() for example in rows):
        raise KrainoError(f"{format_list(paths)} holds no questions about an image.")
    if any(example.choices for rows in examples.values() for example in rows):
        resolved = _resolve_choices([*itertools.chain(*examples.values())], may_list_distractors)
        examples = {name: [next(resolved) for _ in rows] for name, rows in examples.items()}
    options = {
        "item_separator": table_format.item_separator,
        "columns": dict(table_format.columns),
        "questions": questions or dict(table_format.questions),
    }
    if table_format.alternative_separator:
        options["alternative_separator"] = table_format.alternative_separator
    is_stored = isinstance(table_format.questions, StoredColumns)
    table_format = dataclasses.replace(
        table_format, questions=StoredColumns(questions) if is_stored else questions
    )
    template = Split("", [], table_format.item_separator, options, paths, table_format=table_format)
    splits = [
        _select_examples(
            dataclasses.replace(template, name=name, examples=rows),
            marked[name],
            table_format.keep_blanks,
        )
        for name, rows in examples.items()
    ]
    if not any(splits):
        raise KrainoError(
            f"{format_list(paths)} has no answers in {format_list(questions.values())}."
        )
    return [split for split in splits if split]


def _open_table(path: Path, table_format: TableFormat) -> tuple[TableFormat, Table]:
    """Open a table. Class labels form a sheet, so they get a default target."""
    target_names = set(
        map(to_column_name, [*table_format.targets, *table_format.questions.values()])
    )
    label = class_labels.LABEL_COLUMN
    if not path.is_dir() and not (
        path.name.lower() == class_labels.ONE_HOT_FILE and target_names <= {label}
    ):
        return table_format, read_table(path, table_format, table_format.encoding)
    table_format = (
        table_format if target_names else dataclasses.replace(table_format, targets=[label])
    )
    return table_format, class_labels.read(path, table_format, table_format.encoding)


def _resolve_image_references(rows: list[Row], column: str) -> Iterator[Row]:
    """Resolve image cells that hold the index of a row with an embedded image (VLMEvalKit)."""
    images = {
        str(cells[INDEX_COLUMN]): cells[column]
        for _, cells in rows
        if isinstance(cells[column], EmbeddedImage) and cells[INDEX_COLUMN]
    }
    for number, cells in rows:
        if not isinstance(cells[column], EmbeddedImage):
            cells[column] = images.get(str(cells[column]), cells[column])
        yield number, cells


def _read_cells(
    rows: Iterable[TableRow], context: TableContext, questions: dict[str, str]
) -> Iterator[tuple[str, Example, bool]]:
    """Yield each cell of a sheet with its split, and whether it is marked for review."""
    has_products = not set(context.columns["group"]).isdisjoint(PRODUCT_COLUMNS)
    products: set[str] = set()
    marked_count = 0
    for row in rows:
        split, product = row.get_split(), row.get_text("group") if has_products else ""
        cells = list(row.make_cells(split, questions))
        if product and product in products and not all(cell.answers for cell, _ in cells):
            row.add_note("these rows continue a product, so their blank cells are left out")
            cells = [(cell, is_marked) for cell, is_marked in cells if cell.answers]
        products.add(product)
        marked_count += sum(is_marked for _, is_marked in cells)
        yield from ((split, cell, is_marked) for cell, is_marked in cells)
    if context.columns["needs_review"] and not context.format.keep_blanks:
        log.warning(
            "Note: %s has a needs_review column, so its unmarked cells may be a model's guesses, "
            "and a score on them may be too high. Its %s marked cells are neither trained on nor "
            "scored; to use one, check it and delete its mark.",
            *(context.file.path, f"{marked_count:,}"),
        )


def _format_rows(numbers: list[int]) -> str:
    distinct = list(dict.fromkeys(numbers))
    count = f"{len(distinct):,} rows" if len(distinct) > 1 else "1 row"
    return f"{count} (number {format_list(distinct, 3)})"


def _select_examples(split: Split, marked: set[int], keep_blanks: bool) -> Split:
    """Drop questions without an image, and a sheet's blank and marked cells.

    They stay in `all_cells` without answers, so that `score` can pair predictions for them.
    """
    rows = list(split)
    if not split.is_sheet and all(row.image for row in rows):
        return split
    if not split.has_unique_ids:
        # A cell has one id whether or not blanks are kept. Rows without an image come last.
        order = sorted(range(len(rows)), key=lambda index: not rows[index].image)
        for id_, index in enumerate(order):
            rows[index] = dataclasses.replace(rows[index], id=id_)
    truth = [dataclasses.replace(e, answers=()) if i in marked else e for i, e in enumerate(rows)]
    # With keep_blanks a marked cell keeps its value, so that `fill` does not treat it as blank.
    keep_all = keep_blanks or not split.is_sheet
    kept = [row for row in rows if row.image] if keep_all else [row for row in truth if row.answers]
    return dataclasses.replace(split, examples=kept, all_cells=truth)


def _resolve_choices(examples: list[Example], may_list_distractors: bool) -> Iterator[Example]:
    """Replace letters and indices by choices, and add the answer if the choices are distractors."""
    answers = [answer for example in examples for answer in example.answers]
    choices = [example.choices for example in examples for _ in example.answers]
    answers = resolve_choice_labels(answers, choices)
    pairs = zip(answers, choices, strict=True)
    has_match = any(fold_text(answer) in map(fold_text, options) for answer, options in pairs)
    if are_distractors := may_list_distractors and bool(answers) and not has_match:
        log.warning("Note: no answer is among its row's choices, so each is added to them.")
    remaining = iter(answers)
    for example in examples:
        references = tuple(next(remaining) for _ in example.answers)
        options = tuple(filter(None, example.choices))
        if are_distractors and options:
            # Sorted, so that its position does not identify the answer.
            options = tuple(sorted((*options, *references[:1]), key=fold_text))
        yield dataclasses.replace(example, answers=references, choices=options)
