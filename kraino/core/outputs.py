"""Checks that prevent a command from overwriting its inputs or other files."""

from collections.abc import Iterable
from pathlib import Path

from kraino.core.errors import KrainoError


def protect_inputs(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Reject an output that is one of the inputs, through any link or spelling of its path."""
    existing = {_get_file_id(path): path for path in outputs if path.exists()}
    if not existing:
        return
    for path in dict.fromkeys(inputs):
        if path is not None and path.exists() and (output := existing.get(_get_file_id(path))):
            raise KrainoError(
                f"Writing {output} would replace {path}, which this command reads. "
                "Choose another name for the output."
            )


def check_output(path: Path, inputs: Iterable[Path | None], overwrite: bool) -> None:
    """Reject `path` if it is one of `inputs`, or if it exists and `overwrite` is false."""
    protect_inputs([path], inputs)
    if path.is_dir():
        raise KrainoError(f"{path} is a directory. Give --out a file.")
    if path.exists() and not overwrite:
        raise KrainoError(f"{path} exists. Choose another --out, or replace it with --overwrite.")


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
