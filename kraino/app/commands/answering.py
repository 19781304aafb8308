"""The commands that run inference: `evaluate`, `predict` and `ask`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from kraino.app import output
from kraino.app.options import (
    Boxes,
    DataArgument,
    Json,
    MinConfidence,
    Overwrite,
    Questions,
    ReadingOptions,
    RunArgument,
    Settings,
    SkipBadImages,
    SplitName,
    add_reading_options,
    collect_reading_options,
    load_run,
)
from kraino.core.console import log
from kraino.core.errors import KrainoError, format_list


@add_reading_options
def evaluate(
    run: RunArgument,
    data: DataArgument,
    split: SplitName = None,
    min_confidence: MinConfidence = None,
    settings: Settings = None,
    skip_bad_images: SkipBadImages = False,
    as_json: Json = False,
    *,
    options: ReadingOptions,
) -> None:
    """Score a run on a split."""
    from kraino.data.summary import log_answer_notes

    loaded_run = load_run(run, settings, min_confidence)
    dataset = loaded_run.load_dataset(data, **options)
    log_answer_notes(dataset)
    scores = loaded_run.evaluate(dataset, split=split, skip_bad_images=skip_bad_images)
    output.print_result(scores, as_json, output.print_scores)


@add_reading_options
def predict(
    run: RunArgument,
    data: DataArgument,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help=".txt, .json (VQA server), or a table format.")
    ],
    split: SplitName = None,
    min_confidence: MinConfidence = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    questions: Questions = None,
    skip_bad_images: SkipBadImages = False,
    as_json: Json = False,
    *,
    options: ReadingOptions,
) -> None:
    """Write a run's answers to a file. The data needs no answers.

    DATA may also be a directory of images, with a --question TEXT for each question to ask of all.
    """
    from kraino.data.loading import Data, questions_about

    source: Data = data
    if questions and _is_image_source(Path(data).expanduser(), questions):
        source = questions_about(data, questions)
    else:
        options |= collect_reading_options(questions=questions)
    replies = load_run(run, settings, min_confidence).predict(
        source,
        split=split,
        out=out,
        overwrite=overwrite,
        skip_bad_images=skip_bad_images,
        **options,
    )
    result = {"questions": len(replies), "out": str(out)}
    output.print_result(
        result, as_json, lambda _: output.print_line(f"{len(replies):,} answers in {out}")
    )


def _is_image_source(path: Path, questions: list[str]) -> bool:
    """Return whether the questions are about images, rather than QUESTION=COLUMN for tables."""
    from kraino.data.folders import has_tables
    from kraino.data.formats import TABLE_SUFFIXES

    if not path.is_dir():
        return path.suffix.lower() not in (*TABLE_SUFFIXES, ".txt")
    # "is 2+2=4?" names no column, and "is it new?=New?" does.
    has_column_names = all("?=" in q or ("=" in q and not q.endswith("?")) for q in questions)
    return not (has_column_names and (has_tables(path) or all("?=" in q for q in questions)))


def ask(
    image: Annotated[str, typer.Argument(help="An image file.")],
    questions: Annotated[list[str], typer.Argument(metavar="QUESTION...", help="Each in quotes.")],
    run: Annotated[
        str | None,
        typer.Option("--run", metavar="RUN", help="A run directory, or a shipped model."),
    ] = None,
    top: Annotated[
        int, typer.Option(metavar="K", min=1, help="The number of answers to list.")
    ] = 3,
    choices: Annotated[str, typer.Option(metavar="A,B,...", help="Answer with one of these.")] = "",
    heatmap: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Draw where the model looked; numbered if there are several questions.",
        ),
    ] = None,
    overwrite: Overwrite = False,
    boxes: Boxes = None,
    min_confidence: MinConfidence = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Answer questions about an image."""
    from kraino.core.outputs import protect_inputs
    from kraino.data.answers import split_items
    from kraino.data.regions import RegionIndex
    from kraino.features.drawing import make_heatmap_paths, save_images

    # Validate the input first, because loading the model is slow.
    for question in questions:
        _check_question(question)
    regions = RegionIndex(boxes).of(image) if boxes else None
    if boxes and regions is None:
        raise KrainoError(f"{format_list(boxes)} does not list the image {image}.")
    loaded_run = load_run(run, settings, min_confidence)
    paths = make_heatmap_paths(heatmap, len(questions)) if heatmap else []
    protect_inputs(
        paths, [Path(image).expanduser(), *(boxes or ()), *loaded_run.iter_input_files()]
    )

    loaded_run.use_litert()
    encoded = loaded_run.look(image, regions)
    replies = loaded_run.ask(encoded, questions, top=top, choices=split_items(choices, ","))
    if paths:
        save_images([loaded_run.heatmap(image, q, encoded) for q in questions], paths, overwrite)
    if unknown := dict.fromkeys(word for reply in replies for word in reply.unknown_words):
        log.warning("The model does not know these words: %s.", format_list(unknown, 10))
    output.print_result([reply.to_json() for reply in replies], as_json, output.print_answers)


def _check_question(question: str) -> None:
    from kraino.data.images import IMAGE_SUFFIXES
    from kraino.text.tokens import tokenize

    tokenize(question)
    has_image_suffix = Path(question).suffix.lower() in IMAGE_SUFFIXES
    if has_image_suffix and (" " not in question or os.path.isfile(question)):  # noqa: PTH113
        raise KrainoError(
            f"{question} is an image's name, not a question. `ask` takes one image; for several, "
            "use `kraino predict RUN DIR --question TEXT --out answers.csv`."
        )
