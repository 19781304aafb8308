"""Text decoding, file hashing and atomic writes."""

import codecs
import errno
import functools
import hashlib
import json
import os
import shutil
import time
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kraino.core.errors import KrainoError

if TYPE_CHECKING:
    import webencodings

PARTIAL_PREFIX = ".partial-"
# No write takes this long, so an older partial file was left by a killed process.
_STALE_SECONDS = 24 * 3600
_UNWRITABLE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a directory, and rename it to `path` on success."""
    # The suffix stays, because some writers choose their format by it.
    partial = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_stale_partials(path.parent)
        yield partial
        if partial.is_file():
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno not in _UNWRITABLE_ERRNOS:
            raise
        raise KrainoError(
            f"Cannot write {path}: {error.strerror}. Free some space or choose another directory, "
            "and run the command again; no stored file was changed."
        ) from None
    finally:
        _remove_path(partial)


@functools.cache
def _remove_stale_partials(directory: Path) -> None:
    for path in directory.glob(f"{PARTIAL_PREFIX}*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _STALE_SECONDS:
                _remove_path(path)


def _remove_path(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    with write_atomically(path) as partial:
        partial.write_bytes(data)


def check_unpacked_size(path: Path, limit: int) -> None:
    """Reject a zip file that declares more than `limit` bytes. `zipfile` reads no further."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.filelist)
    if size > limit:
        raise KrainoError(
            f"{path} unpacks to {size / 2**30:,.1f} GB, and the limit is {limit / 2**30:,.0f} GB."
        )


def lookup_encoding(name: str) -> webencodings.Encoding:
    """Look up an encoding by any name that the web or Python has for it."""
    import webencodings

    if encoding := webencodings.lookup(name):
        return encoding
    try:
        "a".encode(name)  # This rejects codecs that are not for text, such as hex.
        return webencodings.Encoding(name, codecs.lookup(name))
    except LookupError, ValueError:
        raise KrainoError(f"Unknown encoding {name!r}. Try windows-1252 or gbk.") from None


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """Decode a file by its byte-order mark, else as `encoding`."""
    import webencodings

    try:
        return webencodings.decode(path.read_bytes(), lookup_encoding(encoding), errors="strict")[0]
    except UnicodeDecodeError as error:
        raise KrainoError(
            f"{path} is not {encoding} text ({error.reason}), and a guess could corrupt it. "
            "Save it as UTF-8, or name its encoding, as in --encoding windows-1252."
        ) from None


def read_lines(path: Path, encoding: str = "utf-8") -> list[str]:
    """Return a file's lines. Unlike `str.splitlines`, split only at CR, LF and CRLF."""
    text = read_text(path, encoding).replace("\r\n", "\n").replace("\r", "\n")
    return text.removesuffix("\n").split("\n") if text else []


def read_json(path: Path, **options: Any) -> Any:
    try:
        return json.loads(path.read_bytes(), **options)
    except (ValueError, RecursionError) as error:
        raise KrainoError(f"{path} is not valid JSON: {error}") from None


def write_json(path: Path, value: object) -> None:
    text = json.dumps(value, ensure_ascii=False, indent=1) + "\n"
    write_bytes(path, text.encode(errors="backslashreplace"))


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content, cached while the file is unchanged."""
    status = path.stat()
    identity = (status.st_dev, status.st_ino, status.st_size)
    return _compute_sha256(str(path), *identity, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(maxsize=2**18)
def _compute_sha256(path: str, *stat_key: int) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_value_digest(value: object) -> str:
    """Return the SHA-256 of a JSON-serialisable value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
