"""Resumable downloads that are verified before use."""

import contextlib
import io
import shutil
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from kraino.core.console import log, make_progress_bar
from kraino.core.errors import KrainoError
from kraino.core.files import (
    PARTIAL_PREFIX,
    check_unpacked_size,
    compute_file_digest,
    write_atomically,
)

# COCO's largest archive unpacks to 13 GB.
MAX_UNPACKED_BYTES = 64 * 2**30
# A download stops after this many consecutive attempts that add no bytes.
MAX_ATTEMPTS = 3
_TIMEOUT_SECONDS, _RETRY_DELAY_SECONDS, _CHUNK_BYTES = 30, 1, 2**16


class WrongFileError(Exception):
    """A file is not the published one. The message completes a sentence that starts with it."""


def make_sha256_check(expected: str) -> Callable[[Path], None]:
    """Return a check for `download` that compares a file's SHA-256 with the published one."""

    def check(path: Path) -> None:
        if compute_file_digest(path) != expected:
            raise WrongFileError(f"does not have the published SHA256, {expected}")

    return check


def download(url: str, directory: Path, check: Callable[[Path], None]) -> Path:
    """Fetch `url` into `directory`, unless it exists, and return its path if `check` passes."""
    path = directory / url.rsplit("/", 1)[-1]
    with _lock_directory(directory), _ensure_download(url, path) as file:
        check(file)
        if file != path:
            file.replace(path)
    return path


def download_unpacked(url: str, directory: Path) -> None:
    """Fetch a tar or zip file and unpack it as `directory`, unless that exists."""
    archive = directory.parent / url.rsplit("/", 1)[-1]
    with _lock_directory(directory.parent):
        if not directory.exists():
            with _ensure_download(url, archive) as file:
                log.info("Unpacking %s", archive.name)
                _unpack_archive(file, directory, is_zip=archive.suffix == ".zip")
        _get_part_path(archive).unlink(missing_ok=True)


@contextlib.contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` across processes, and delete partial extractions of killed processes."""
    directory.mkdir(parents=True, exist_ok=True)
    from filelock import FileLock

    with FileLock(directory.parent / f".{directory.name}.lock"):
        for stale_path in directory.glob(f"{PARTIAL_PREFIX}*"):
            shutil.rmtree(stale_path, ignore_errors=True)
        yield


def _get_part_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.part")


@contextlib.contextmanager
def _ensure_download(url: str, path: Path) -> Iterator[Path]:
    """Yield the file at `path`, else a new download. Only a download is deleted if invalid."""
    exists, part_path = path.exists(), _get_part_path(path)
    if not exists:
        _download_with_retries(url, path)
    try:
        yield path if exists else part_path
    except WrongFileError as error:
        if exists:
            raise KrainoError(
                f"{path} {error}. Replace it, or move it away and kraino will download {url}."
            ) from None
        part_path.unlink()
        raise KrainoError(f"{url} {error}, and was discarded. Try again later.") from None
    part_path.unlink(missing_ok=True)


def _download_with_retries(url: str, path: Path) -> None:
    """Complete the partial download of `path`, resuming after each dropped connection."""
    import urllib3

    part_path = _get_part_path(path)
    part_path.touch()
    max_size, failure_count = part_path.stat().st_size, 0
    log.info("%s %s", "Resuming" if max_size else "Downloading", url)
    while True:
        try:
            return _append_remaining_bytes(url, part_path)
        except (OSError, urllib3.exceptions.HTTPError) as error:
            size = part_path.stat().st_size
            failure_count = 0 if size > max_size else failure_count + 1
            max_size = max(max_size, size)
            if failure_count == MAX_ATTEMPTS:
                if not size:
                    part_path.unlink()
                raise KrainoError(
                    f"Could not download {url}: {error}\n"
                    f"Run the command again to resume, or save the file as {path}."
                ) from None
            time.sleep(_RETRY_DELAY_SECONDS)


def _append_remaining_bytes(url: str, part_path: Path) -> None:
    import smart_open

    options = {"compression": "disable", "transport_params": {"timeout": _TIMEOUT_SECONDS}}
    with smart_open.open(url, "rb", **options) as source, part_path.open("ab") as file:
        if start := file.tell():
            try:
                start = source.seek(start)
            except io.UnsupportedOperation:  # The server does not support range requests.
                file.truncate(0)
                return _append_remaining_bytes(url, part_path)
            file.truncate(start)
        total = source.content_length if source.content_length > 0 else None
        with make_progress_bar(
            part_path.stem, initial=start, total=total, unit="B", unit_scale=True
        ) as bar:
            while chunk := source.read(_CHUNK_BYTES):
                bar.update(file.write(chunk))
    return None


def _unpack_archive(archive: Path, directory: Path, is_zip: bool) -> None:
    """Unpack an archive as the new `directory`. No member can be written outside it."""

    def filter_member(member: tarfile.TarInfo, target: str) -> tarfile.TarInfo:
        return tarfile.data_filter(member, target).replace(mode=None)  # type: ignore[arg-type]

    try:
        with write_atomically(directory) as partial:
            if is_zip:
                check_unpacked_size(archive, MAX_UNPACKED_BYTES)
                with zipfile.ZipFile(archive) as members:
                    members.extractall(partial)
            else:
                # Uncompressed only, so that the output is no larger than the archive.
                with tarfile.open(archive, "r:") as tar:
                    tar.extractall(partial, filter=filter_member)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise WrongFileError(f"is not a valid tar or zip archive ({error})") from None
