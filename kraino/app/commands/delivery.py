"""The commands that deliver a run: `export`, `serve` and `report`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import kraino
from kraino.app import output
from kraino.app.options import (
    Json,
    MinConfidence,
    Overwrite,
    ReadingOptions,
    RunArgument,
    Settings,
    SkipBadImages,
    SplitName,
    add_reading_options,
    load_run,
)
from kraino.core.errors import KrainoError


def export(
    run: RunArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory for the export.")],
    format: Annotated[
        Literal["savedmodel", "litert"],
        typer.Option(help="savedmodel needs TensorFlow; litert is small and needs none."),
    ] = "savedmodel",
    min_confidence: MinConfidence = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a directory that answers without kraino."""
    directory = load_run(run, settings, min_confidence).export(
        out, format=format, overwrite=overwrite
    )
    message = f"The export in {directory} answers as the run does."
    output.print_result({"out": str(directory)}, as_json, lambda _: output.print_line(message))


def serve(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run directory, or a shipped model.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535)] = 8000,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A Host that a reverse proxy sends.")
    ] = None,
    min_confidence: MinConfidence = None,
    settings: Settings = None,
) -> None:
    """Serve a web page and a JSON API."""
    try:
        from kraino.app.server.api import create_listener, serve_run
    except ModuleNotFoundError as error:
        raise KrainoError(
            f'Serving needs {error.name}. In kraino\'s directory, run: pip install ".[serve]"'
        ) from None
    with create_listener(host, port) as listener:
        loaded_run = load_run(run, settings, min_confidence)
        loaded_run.use_litert()
        serve_run(loaded_run, listener, allowed_hosts=allow_host or ())


@add_reading_options
def report(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Run directories or shipped models.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file to write.")],
    data: Annotated[
        str | None, typer.Option("--data", metavar="DATA", help="What to score the runs on.")
    ] = None,
    split: SplitName = None,
    min_confidence: MinConfidence = None,
    overwrite: Overwrite = False,
    skip_bad_images: SkipBadImages = False,
    as_json: Json = False,
    *,
    options: ReadingOptions,
) -> None:
    """Write one HTML file that shows how good runs are, and whether they use the image."""
    kraino.report(
        runs,
        out,
        data=data,
        split=split,
        min_confidence=min_confidence,
        overwrite=overwrite,
        skip_bad_images=skip_bad_images,
        **options,
    )
    output.print_result(
        {"out": str(out)}, as_json, lambda _: output.print_line(f"The report is in {out}")
    )
