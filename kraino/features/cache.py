"""The feature cache: immutable HDF5 shards, keyed by the images' content.

A shard is written under a temporary name and renamed. So a killed process cannot corrupt one, and
any number of processes can read and write at once without locks.
"""

import contextlib
import functools
import io
import re
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kraino.backbones import Backbone
from kraino.core.console import log
from kraino.core.errors import KrainoError
from kraino.core.files import compute_value_digest, write_bytes
from kraino.core.paths import get_home_directory
from kraino.features.decoding import DECODING

if TYPE_CHECKING:
    import h5py

FORMAT_VERSION = 1

# What h5py raises for a corrupt file. It raises OSError for a failing disk too.
_READ_ERRORS = (OSError, KeyError, ValueError, RuntimeError)

# A shard's path, and a row in it.
Location = tuple[Path, int]


class Shard(NamedTuple):
    """Some of a shard's entries: their rows in its file, their digests and their features."""

    path: Path
    rows: list[int]
    digests: list[str]
    features: np.ndarray


class FeatureCache:
    """One backbone's features. Other weights, preprocessing or `view` get another directory."""

    def __init__(self, backbone: Backbone, view: str) -> None:
        def get_directory(weights_id: str) -> Path:
            key = compute_value_digest([backbone.name, weights_id, backbone.size, DECODING, view])
            label = re.sub(r"\W+", "-", backbone.name)[:40]
            return get_home_directory() / "features" / f"{label}-{key[:16]}"

        self.directory = get_directory(backbone.weights_id)
        self._fallback_directories = [
            get_directory(weights_id) for weights_id in backbone.other_ids
        ]

    def locate(self, digests: Collection[str]) -> dict[str, Location]:
        """Return the location of each cached digest in `digests`. Delete corrupt shards."""
        locations: dict[str, Location] = {}
        for directory in (self.directory, *self._fallback_directories):
            for path in sorted(directory.glob("shard-*.h5")):
                rows_by_digest = _find_verified_rows(path, digests, locations)
                locations.update({digest: (path, row) for digest, row in rows_by_digest.items()})
        return locations

    def read(self, digests: Collection[str]) -> Iterator[Shard]:
        """Yield the stored digests among `digests` with their features, a shard at a time."""
        by_shard: dict[Path, dict[str, int]] = defaultdict(dict)
        for digest, (path, row) in self.locate(digests).items():
            by_shard[path][digest] = row
        for path, rows_by_digest in by_shard.items():
            rows = list(rows_by_digest.values())
            with _open_features(path) as features:
                table = np.stack([features[row] for row in rows])
            yield Shard(path, rows, list(rows_by_digest), table)

    def write(self, digests: Sequence[str], features: np.ndarray) -> Shard:
        path = self.directory / f"shard-{uuid.uuid4().hex}.h5"
        # In memory first: HDF5 does not survive a failed write, such as on a full disk.
        with _open_shard(buffer := io.BytesIO(), "w") as shard:
            shard.attrs["format_version"] = FORMAT_VERSION
            # Checksums turn a corrupt byte into an error rather than a wrong feature.
            shard.create_dataset("digests", data=np.array(digests, "S64"), fletcher32=True)
            chunk = (min(16, len(features)) if features.ndim == 2 else 1, *features.shape[1:])
            shard.create_dataset("features", data=features, chunks=chunk, fletcher32=True)
        write_bytes(path, buffer.getbuffer())
        return Shard(path, list(range(len(digests))), list(digests), features)


class StoredFeatures:
    """Features that are read from their shards on demand, since they may not fit in memory."""

    def __init__(self, locations: Sequence[Location]) -> None:
        first_row = np.empty(0, np.float32)
        if locations:
            with _open_features(locations[0][0]) as features:
                first_row = features[locations[0][1]]
        self._locations, self._dtype = locations, first_row.dtype
        self.shape: tuple[int, ...] = (len(locations), *first_row.shape)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        table = np.empty((len(rows), *self.shape[1:]), self._dtype)
        by_shard = defaultdict(list)
        for index, row in enumerate(rows):
            path, stored_row = self._locations[row]
            by_shard[path].append((index, stored_row))
        for path, pairs in by_shard.items():
            with _open_features(path) as features:
                for index, stored_row in pairs:
                    table[index] = features[stored_row]
        return table


def _open_shard(file: Path | io.BytesIO, mode: str = "r") -> h5py.File:
    # Answering one question reads no cache, and should not wait for this import.
    import h5py

    return h5py.File(file, mode, locking=False)


def _get_feature_table(shard: h5py.File) -> np.ndarray | h5py.Dataset:
    # Vectors are small, and one bulk read is faster than a read per row.
    return shard["features"][:] if shard["features"].ndim == 2 else shard["features"]


@contextlib.contextmanager
def _open_features(path: Path) -> Iterator[np.ndarray | h5py.Dataset]:
    """Yield the features of a verified shard, indexable by row."""
    try:
        with _open_shard(path) as shard:
            yield _get_feature_table(shard)
    except _READ_ERRORS as error:
        raise _make_read_error(path, error) from None


def _make_read_error(path: Path, error: Exception) -> KrainoError:
    if isinstance(error, FileNotFoundError):
        problem = "was deleted while it was in use"
    else:
        problem = f"cannot be read ({error})"
    return KrainoError(
        f"The cache file {path} {problem}. Run the command again: it encodes what is missing."
    )


class _ShardIndex:
    """A shard's digests and verified rows, cached so that each is read and verified once."""

    def __init__(self) -> None:
        self.digests: list[str] | None = None
        self.verified_rows: set[int] = set()


@functools.lru_cache(maxsize=2**14)
def _get_shard_index(path: Path, *stat_key: int) -> _ShardIndex:
    return _ShardIndex()


def _find_verified_rows(
    path: Path, digests: Collection[str], excluded: Collection[str]
) -> dict[str, int]:
    """Return the rows of the `digests` that are not in `excluded`, and verify their checksums."""

    # Imported here, or a failure to import it would count as corruption.
    import h5py  # noqa: F401

    def verify_rows(file: Path | io.BytesIO) -> dict[str, int]:
        if index.digests is None:
            index.digests = _read_digests(file, path)
        rows = {d: row for row, d in enumerate(index.digests) if d in digests and d not in excluded}
        if unverified := sorted(set(rows.values()) - index.verified_rows):
            with _open_shard(file) as shard:
                features = _get_feature_table(shard)
                for row in unverified:
                    _ = features[row]
            index.verified_rows.update(unverified)
        return rows

    try:
        status = path.stat()
        index = _get_shard_index(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        with contextlib.suppress(*_READ_ERRORS):
            return verify_rows(path)
        # A file is corrupt only if its bytes can be read and still fail to parse.
        content = path.read_bytes()
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise _make_read_error(path, error) from None
    with contextlib.suppress(*_READ_ERRORS, OverflowError):
        return verify_rows(io.BytesIO(content))
    log.warning("The cache file %s is damaged; its images will be encoded again.", path)
    path.unlink(missing_ok=True)
    return {}


def _read_digests(file: Path | io.BytesIO, path: Path) -> list[str]:
    with _open_shard(file) as shard:
        if shard.attrs["format_version"] > FORMAT_VERSION:
            raise KrainoError(
                f"{path} was written by a newer kraino. Upgrade, or change KRAINO_HOME."
            )
        return shard["digests"][:].astype(str).tolist()
