"""The output directory during training: locking, overwrite checks and resumption."""

import contextlib
import dataclasses
import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from kraino.core.console import log
from kraino.core.errors import KrainoError, format_list
from kraino.core.files import compute_value_digest, read_json, write_json
from kraino.data.dataset import Split
from kraino.models.recipe import Recipe, get_setting_fields
from kraino.runs import storage
from kraino.runs.seen import hash_rows

_KEY_FILE = "kraino-training.json"


@dataclasses.dataclass(frozen=True)
class TrainingKey:
    """The inputs that determine the trained weights: the recipe and a digest of the data."""

    recipe: Recipe
    data: str

    @classmethod
    def from_splits(cls, recipe: Recipe, splits: Sequence[Split], identity: object) -> TrainingKey:
        """Hash `splits` and `identity`, which `Family.prepare` derives from file contents."""
        digest = hashlib.sha256(compute_value_digest([identity, splits[0].item_separator]).encode())
        for split in splits:
            digest.update(hash_rows(split).tobytes())
            for e in split:
                digest.update(
                    ascii((e.answers, e.confident_answers, e.choices, e.regions)).encode()
                )
        return cls(recipe, digest.hexdigest())

    def to_json(self) -> dict[str, Any]:
        fields = get_setting_fields(self.recipe).items()
        settings = {n: getattr(self.recipe, n) for n, f in fields if not f.metadata["file"]}
        return {"settings": settings, "data": self.data}

    def find_differences(self, stored: object) -> list[str]:
        """Return what differs from `stored`. A setting that it lacks counts as its default."""
        if not isinstance(stored, dict) or not stored:
            return ["the version of kraino"]
        fields, stored_settings = get_setting_fields(self.recipe), stored["settings"]
        settings = self.to_json()["settings"].items()
        changed = [
            name
            for name, value in settings
            if stored_settings.get(name, fields[name].default) != value
        ]
        if "architecture" in changed:
            return ["the model"]
        return changed + ["the data, the pretrained weights or the model's code"] * (
            stored["data"] != self.data
        )


def check_output_directory(out: Path, overwrite: bool) -> None:
    """Reject a directory that contains anything but a run, finished or not."""
    if out.is_file():
        raise KrainoError(f"{out} is a file. Give --out a directory.")
    is_run = _has_run(out) or (out / "checkpoint" / _KEY_FILE).exists()
    has_files = out.is_dir() and any(
        path.is_file() and not path.name.startswith(".") for path in out.rglob("*")
    )
    if has_files and not is_run and not overwrite:
        raise KrainoError(
            f"{out} holds other files. Choose another --out, or write there with --overwrite."
        )


def is_finished(out: Path, key: TrainingKey, overwrite: bool) -> bool:
    """Return whether `out` already holds the run of `key`. Raise if it holds another."""
    if overwrite or not _has_run(out):
        return False
    if differences := key.find_differences(storage.read(out).record.training):
        raise KrainoError(
            f"{out} holds a finished run that differs in {format_list(differences)}. "
            "Choose another --out, or replace it with --overwrite."
        )
    return True


@contextlib.contextmanager
def open_checkpoint_directory(
    out: Path | None, key: TrainingKey, overwrite: bool
) -> Iterator[Path]:
    """Lock `out`, and yield a directory with only this training's checkpoints."""
    if out is None:
        with tempfile.TemporaryDirectory(prefix="kraino-") as temporary_directory:
            yield Path(temporary_directory)
        return
    directory = out / "checkpoint"
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / ".lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise KrainoError(f"Another process is training into {out}.") from None
    epochs, stamp = directory / "epochs", directory / _KEY_FILE
    try:
        if conflicts := _find_resume_conflicts(
            epochs, read_json(stamp) if stamp.exists() else None, key
        ):
            if not overwrite:
                raise KrainoError(
                    f"{out} holds an unfinished training that differs in {format_list(conflicts)}. "
                    "Run its own command again to finish it, choose another --out, or discard it "
                    "with --overwrite."
                )
            log.info("Discarding the unfinished training in %s.", out)
            shutil.rmtree(epochs)
        write_json(stamp, key.to_json())
        yield epochs
        shutil.rmtree(epochs, ignore_errors=True)
        stamp.unlink()
    finally:
        lock.release()
    (directory / ".lock").unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        directory.rmdir()


def _find_resume_conflicts(checkpoints: Path, stored: object, key: TrainingKey) -> list[str]:
    """Return the differences that prevent resuming from `checkpoints`."""
    completed_epochs = [
        int(path.stem.removeprefix("epoch-")) for path in checkpoints.rglob("epoch-*.h5")
    ]
    if not completed_epochs:
        return []
    # An epoch does not depend on how many follow it.
    resumable = {
        "min_confidence",
        *["epochs"] * (max(completed_epochs) <= getattr(key.recipe, "epochs", 0)),
    }
    return [name for name in key.find_differences(stored) if name not in resumable]


def _has_run(out: Path) -> bool:
    manifest = out / storage.MANIFEST
    return manifest.is_file() and storage.is_manifest(read_json(manifest))
