"""`kraino fill`: fills in a sheet's blank cells."""

from pathlib import Path
from typing import Annotated

import typer

from kraino.app import output
from kraino.app.options import (
    Json,
    Overwrite,
    ReadingOptions,
    RunArgument,
    Settings,
    SkipBadImages,
    add_reading_options,
    load_run,
)


@add_reading_options
def fill(
    run: RunArgument,
    source: Annotated[Path, typer.Argument(metavar="SHEET", help="A table with a row per image.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The filled copy, in the same format.")],
    accuracy: Annotated[
        float, typer.Option(metavar="P", help="The target accuracy of unmarked cells, from 0 to 1.")
    ] = 0.9,
    min_confidence: Annotated[
        float | None,
        typer.Option(metavar="P", help="Mark the cells below this confidence instead."),
    ] = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    skip_bad_images: SkipBadImages = False,
    as_json: Json = False,
    *,
    options: ReadingOptions,
) -> None:
    """Copy a sheet with its blank cells filled in, and the uncertain ones marked for review."""
    result = load_run(run, settings, min_confidence).fill(
        source,
        out,
        accuracy=accuracy,
        overwrite=overwrite,
        skip_bad_images=skip_bad_images,
        **options,
    )
    output.print_result(result | {"out": str(out)}, as_json, _print_fill_result)


def _print_fill_result(result: dict[str, object]) -> None:
    output.print_line(
        f"Filled {result['filled']:,} cells in {result['out']}, "
        f"and marked {result['marked']:,} of them for review."
    )
    output.print_line(str(result["rule"]))
