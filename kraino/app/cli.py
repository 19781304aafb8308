"""The `kraino` command."""

import contextlib
import functools
import inspect
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import kraino
from kraino.app import output
from kraino.app.commands import answering, data, delivery, listing, sheets, training
from kraino.core.console import escape_control_characters
from kraino.core.errors import KrainoError
from kraino.core.user_code import convert_exceptions
from kraino.runtime.backend import start_backend

app = typer.Typer(
    help="Train, score and run models that answer questions about images.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(requested: bool) -> None:
    if requested:
        output.print_line(f"kraino {kraino.__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _add_import_option(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that it first executes the files that `--import` names."""

    @functools.wraps(command)
    def run_command(import_paths: list[Path] | None, **arguments: object) -> None:
        for path in import_paths or ():
            # The file imports Keras, whose start-up log this suppresses, and perhaps its siblings.
            start_backend()
            sys.path.append(str(path.resolve().parent))
            with contextlib.redirect_stdout(sys.stderr), convert_exceptions(str(path), "--import"):
                runpy.run_path(str(path))
        command(**arguments)

    help_text = "Execute a Python file that registers models or layers."
    option = typer.Option(
        "--import", metavar="FILE.py", exists=True, dir_okay=False, help=help_text
    )
    parameter = inspect.Parameter(
        "import_paths",
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[list[Path] | None, option],
    )
    parameters = [*inspect.signature(command).parameters.values(), parameter]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_command


for _command in (
    *(training.demo, data.fetch, data.info, data.features, training.train),
    *(answering.evaluate, answering.predict, data.score, data.baselines, answering.ask),
    *(sheets.fill, training.audit),
    *(delivery.export, delivery.serve, delivery.report),
):
    app.command()(_add_import_option(_command))
app.command("list")(_add_import_option(listing.list_))


def main() -> None:
    # An answer that the terminal's encoding cannot represent must not raise.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="kraino")
    except KrainoError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}." if error.filename else str(error))


def _exit_with_error(message: str) -> None:
    print(f"Error: {escape_control_characters(message)}", file=sys.stderr)
    sys.exit(2)
