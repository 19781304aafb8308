"""The run directory. None of its files holds code, and it is complete once it has a manifest.

`docs/runs.md` describes the format.
"""

import dataclasses
import hashlib
import json
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from kraino.core.errors import KrainoError, format_list
from kraino.core.files import check_unpacked_size, compute_value_digest, read_json, write_bytes
from kraino.core.paths import PathLike, find_shipped_runs
from kraino.core.version import VERSION
from kraino.models.contract import Files
from kraino.models.registry import Recipe, restore_recipe
from kraino.models.stored import decode_npz, encode_json, encode_npz
from kraino.runs import migration
from kraino.runs.record import Record
from kraino.runs.seen import Seen
from kraino.selection.thresholds import Validation

FORMAT_VERSION = 3
MAX_UNPACKED_BYTES = 8 * 2**30

MANIFEST = "manifest.json"
HISTORY, SCORES, SEEN, VALIDATION = "history.json", "scores.json", "seen.npz", "validation.npz"
RECORD_FILES = (HISTORY, SCORES, SEEN, VALIDATION)
_IN_MANIFEST = ("training", "table_options", "questions", "fixed_questions", "baseline")


class StoredRun(NamedTuple):
    recipe: Recipe
    record: Record
    files: Files


def locate_run(run: PathLike) -> Path:
    """Return the directory of a finished run, given as a path or as the name of a shipped model."""
    directory = Path(run).expanduser()
    if (directory / MANIFEST).is_file():
        return directory
    shipped = find_shipped_runs()
    if run in shipped:
        return shipped[str(run)]
    if (directory / "checkpoint").is_dir():
        raise KrainoError(f"{run} is not finished. Run its `kraino train` command again to resume.")
    raise KrainoError(
        f"{run} is neither a run directory nor a shipped model ({format_list(shipped) or 'none'})."
    )


def list_run_files(directory: Path) -> list[Path]:
    """Return the paths of the run that a directory holds, if it holds one."""
    if not (directory / MANIFEST).is_file():
        return []
    manifest = read_json(directory / MANIFEST)
    names = _get_file_names(manifest) if is_manifest(manifest) else []
    return [directory / name for name in (MANIFEST, *names)]


def is_manifest(value: object) -> bool:
    """Return whether `value` is a run's manifest. Other programs use that file name too."""
    return isinstance(value, dict) and "kraino_version" in value


def write(directory: Path, run: StoredRun) -> None:
    """Write a run. An existing run stays intact until the new one is fully on disk."""
    record = run.record
    files = {
        **run.files,
        HISTORY: encode_json(record.history),
        SCORES: encode_json(record.scores),
        SEEN: encode_npz(**vars(record.seen)),
    }
    if record.validation:
        files[VALIDATION] = encode_npz(**vars(record.validation))
    manifest = {
        "format_version": FORMAT_VERSION,
        "kraino_version": VERSION,
        "model": record.name,
        "recipe": dataclasses.asdict(run.recipe),
        **{name: getattr(record, name) for name in _IN_MANIFEST},
        "files": compute_digests(files),
    }
    files[MANIFEST] = encode_json(manifest)

    staged = directory / ".staged"
    shutil.rmtree(staged, ignore_errors=True)
    for name, content in files.items():
        write_bytes(staged / name, content)
    for path in list_run_files(directory):
        path.unlink(missing_ok=True)
    for name in files:
        (directory / name).parent.mkdir(exist_ok=True)
        (staged / name).replace(directory / name)
    shutil.rmtree(staged)


def read(directory: Path) -> StoredRun:
    """Read a run of any released format into memory. The directory is never changed."""
    try:
        manifest = read_json(directory / MANIFEST)
        if manifest["format_version"] > FORMAT_VERSION:
            raise KrainoError(
                f"{directory} was written by kraino {manifest['kraino_version']}, in a format "
                f"newer than kraino {VERSION} can read. Upgrade kraino."
            )
        files = {name: _read_file(directory / name) for name in _get_file_names(manifest)}
        if manifest["format_version"] == 1:
            manifest, files = migration.migrate_format_1(manifest, files)
        elif changed := [n for n, d in compute_digests(files).items() if d != manifest["files"][n]]:
            raise ValueError(f"{changed[0]} is not the file that was saved with it")
        if manifest["format_version"] <= 2:
            files = migration.migrate_format_2(manifest, files)
            manifest["recipe"] = migration.pin_unscaled_backbone(manifest["recipe"])
        recipe = restore_recipe(manifest["model"], manifest["recipe"])
        return StoredRun(recipe, _pop_record(manifest, files), files)
    except FileNotFoundError as error:
        reason = f"{Path(error.filename).name} is missing"
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        reason = str(error).split("\n")[0][:200]
    raise KrainoError(
        f"{directory} is not a complete kraino run ({reason}). Copy or train it again."
    )


def compute_digests(files: Files) -> dict[str, str]:
    """Return each file's digest. JSON is hashed by value, since git may change line endings."""
    return {
        name: compute_value_digest(json.loads(content))
        if name.endswith(".json")
        else hashlib.sha256(content).hexdigest()
        for name, content in files.items()
    }


def _get_file_names(manifest: dict[str, Any]) -> Iterable[str]:
    names = (
        migration.list_format_1_files(manifest)
        if manifest["format_version"] == 1
        else manifest["files"]
    )
    for name in names:
        if PurePosixPath(name).is_absolute() or {":", "\\"} & set(name) or ".." in name:
            raise KrainoError(f"A run's manifest may not name {name!r}, which is outside the run.")
    return names


def _read_file(path: Path) -> bytes:
    if path.suffix in (".keras", ".npz"):
        check_unpacked_size(path, MAX_UNPACKED_BYTES)
    return path.read_bytes()


def _pop_record(manifest: dict[str, Any], files: dict[str, bytes]) -> Record:
    """Pop the record's files from `files`, which leaves the model family's files."""

    def pop_arrays(name: str) -> dict[str, np.ndarray]:
        return decode_npz(files.pop(name))

    return Record(
        name=manifest["model"],
        **{name: manifest[name] for name in _IN_MANIFEST if name in manifest},
        history=json.loads(files.pop(HISTORY, b"[]")),
        scores=json.loads(files.pop(SCORES, b"{}")),
        seen=Seen(**pop_arrays(SEEN)) if SEEN in files else Seen(),
        validation=Validation(**pop_arrays(VALIDATION)) if VALIDATION in files else None,
    )
