"""An export's directory: written atomically, and never over unrelated files."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kraino.core.console import log
from kraino.core.errors import KrainoError
from kraino.core.files import compute_file_digest, read_json, write_atomically, write_json

MANIFEST = "kraino-export.json"


def write_export(out: Path, source: str, overwrite: bool, write: Callable[[Path], None]) -> None:
    """Call `write` on a new directory and rename it to `out`, unless `out` is up to date.

    Args:
        source: A digest of everything that determines the export: its format, settings and weights.
    """
    if out.is_file():
        raise KrainoError(f"{out} is a file. Give --out a directory.")
    if existing := _list_files(out):
        manifest: Any = read_json(out / MANIFEST) if (out / MANIFEST).is_file() else None
        exported = manifest["files"] if isinstance(manifest, dict) else {}
        if unrelated := [name for name in existing if name not in exported]:
            raise KrainoError(
                f"{out} holds other files, such as {unrelated[0]}. Give --out a new directory."
            )
        is_same_source = manifest["source"] == source
        if not is_same_source and not overwrite:
            raise KrainoError(f"{out} holds another export. Choose another --out, or --overwrite.")
        if is_same_source and not overwrite and exported == _compute_digests(out):
            log.info("%s already holds this export.", out)
            return

    log.info("Exporting to %s", out)
    with write_atomically(out.resolve()) as partial:
        write(partial)
        write_json(partial / MANIFEST, {"source": source, "files": _compute_digests(partial)})
        if out.exists():
            # Rename first: a rename is atomic, whereas a deletion can be interrupted.
            shutil.rmtree(out.resolve().rename(partial.with_name(f"{partial.name}-old")))


def _list_files(directory: Path) -> list[str]:
    """List the files in `directory`, except the manifest and Python's and Finder's caches."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if not path.is_dir())
    ignored = {MANIFEST, "__pycache__", ".DS_Store"}
    return sorted(path.as_posix() for path in paths if ignored.isdisjoint(path.parts))


def _compute_digests(directory: Path) -> dict[str, str]:
    return {name: compute_file_digest(directory / name) for name in _list_files(directory)}
