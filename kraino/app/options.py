"""Arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import kraino

DataArgument = Annotated[
    str, typer.Argument(metavar="DATA", help="A table, a directory, or daquar, vqa1 or vqa2.")
]
RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A run directory, or the name of a shipped model.")
]
Images = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The images' directory, if not beside the data.")
]
SplitName = Annotated[
    str | None, typer.Option(metavar="NAME", help="The split to use; by default test, else val.")
]
ItemSeparator = Annotated[
    str | None, typer.Option(metavar="TEXT", help="What joins the items of one answer in a table.")
]
AlternativeSeparator = Annotated[
    str | None, typer.Option(metavar="TEXT", help="What joins several correct answers in a cell.")
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="ROLE=NAME", help="A column's header, or without one its number."
    ),
]
Questions = Annotated[
    list[str] | None,
    typer.Option(
        "--question",
        metavar="QUESTION=COLUMN",
        help="For a sheet with a column per attribute: a question, and the column that answers it.",
    ),
]
Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target", metavar="COLUMN", help="For a sheet with a column per attribute: one to learn."
    ),
]
Boxes = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="For fda: a COCO instances file, or a table of boxes."),
]
SkipBadImages = Annotated[
    bool, typer.Option("--skip-bad-images", help="Leave out rows of missing or unreadable images.")
]
MinConfidence = Annotated[
    float | None, typer.Option(metavar="P", help="Abstain below this confidence, from 0 to 1.")
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="A text table's encoding, if not Unicode.")
]
SheetName = Annotated[
    str | None, typer.Option("--sheet", metavar="NAME", help="The worksheet to read in a workbook.")
]
MultipleChoice = Annotated[
    bool, typer.Option("--multiple-choice", help="Read VQA's multiple-choice questions.")
]
WordVectors = Annotated[
    str | None, typer.Option(metavar="FILE", help="GloVe, word2vec or fastText vectors.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; see `kraino list MODEL`."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")]
# The keyword arguments of `load_dataset`, which `add_reading_options` supplies.
ReadingOptions = dict[str, Any]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def parse_assignments(arguments: list[str] | None) -> dict[str, str]:
    from kraino.core.settings import parse_pairs

    return parse_pairs(arguments or ())


def collect_reading_options(
    images: Images = None,
    item_separator: ItemSeparator = None,
    columns: Columns = None,
    encoding: Encoding = None,
    *,
    targets: Targets = None,
    questions: Questions = None,
    sheet: SheetName = None,
    alternative_separator: AlternativeSeparator = None,
    multiple_choice: MultipleChoice = False,
    boxes: Boxes = None,
) -> ReadingOptions:
    """Return the options of `load_dataset` that the user set."""
    options = {
        "images": images,
        "item_separator": item_separator,
        "alternative_separator": alternative_separator,
        "columns": parse_assignments(columns),
        "encoding": encoding,
        "multiple_choice": multiple_choice,
        "targets": targets,
        "questions": dict(map(_parse_question_column, questions or ())),
        "boxes": boxes,
        "sheet": sheet,
    }
    return {name: value for name, value in options.items() if value}


def add_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the parameters of `collect_reading_options` to a command.

    The command receives the result as `options`, and the parameters that it declares unchanged.
    """
    declared = dict(inspect.signature(command).parameters)
    del declared["options"]
    added = {
        n: p
        for n, p in inspect.signature(collect_reading_options).parameters.items()
        if n not in declared
    }

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        options = collect_reading_options(**{name: arguments.pop(name) for name in added})
        command(options=options, **arguments)

    # Typer reads a command's parameters from these two attributes.
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (declared | added).values()]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {p.name: p.annotation for p in parameters}
    return run_command


def _parse_question_column(argument: str) -> tuple[str, str]:
    question, _, column = argument.rpartition("=")
    if not question.strip():
        raise kraino.KrainoError(f"Expected QUESTION=COLUMN, not {argument!r}.")
    return question.strip(), column.strip()


def load_run(
    run: str | None, settings: list[str] | None, min_confidence: float | None
) -> kraino.Run:
    """Load a run, by default the one that needs no training."""
    from kraino.models.registry import DEFAULT_RUN

    flags = {} if min_confidence is None else {"min_confidence": min_confidence}
    return kraino.load(run or DEFAULT_RUN, **flags | parse_assignments(settings))
