"""Features that were computed elsewhere, in HDF5 or NumPy files."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kraino.core.errors import KrainoError, format_list
from kraino.core.files import check_unpacked_size, read_lines
from kraino.data.images import NameIndex

MAX_BYTES = 16 * 2**30
_BLOCK_ROWS = 1024
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error)


class ImportedFeatures:
    """One vector per image name, from one of three layouts. Only the requested rows are read.

    - HDF5 or `.npz` with the arrays `names` and `features`, a row per image.
    - HDF5 or `.npz` with one array per image, under its name.
    - `.npy` with a row per image, beside a `.txt` of the same stem with a name per line.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with _open_arrays(path) as arrays:
            self._mtime = path.stat().st_mtime_ns
            # An HDF5 file can declare arrays of any size, and store nothing for them.
            if path.suffix.lower() not in (".npy", ".npz") and (
                sum(getattr(array, "nbytes", 0) for array in arrays.values()) > MAX_BYTES
            ):
                raise ValueError(f"it declares more than {MAX_BYTES >> 30} GB")
            self._is_table = "names" in arrays and "features" in arrays
            names = arrays["names"][:] if self._is_table else arrays
            self._index = NameIndex([n.decode() if isinstance(n, bytes) else str(n) for n in names])
            shape = _open_table(arrays).shape if self._is_table else (len(names), 0)
            if len(shape) != 2 or shape[0] != len(names):
                raise KrainoError(
                    f"{path} must hold one vector for each of its {len(names):,} names, "
                    f"not an array of shape {shape}."
                )

    def features(self, names: Sequence[str]) -> np.ndarray:
        return self.table(names)[np.arange(len(names))]

    def table(self, names: Sequence[str]) -> _Selection:
        """Return one row per name. Names match exactly, else by stem, else as a bare number."""
        rows = [self._index.find(name) for name in names]
        pairs = list(zip(names, rows, strict=True))
        for problem, affected in (
            ("no features", [name for name, matches in pairs if not matches]),
            ("several vectors", [name for name, matches in pairs if matches[1:]]),
        ):
            if affected:
                raise KrainoError(
                    f"{self.path} has {problem} for the images {format_list(affected)}."
                )
        selection = self._read_rows(np.array([matches[0] for matches in rows], int))
        parts = np.array_split(np.arange(len(names)), 1 + len(names) // _BLOCK_ROWS)
        finite = np.concatenate([np.isfinite(selection[part]).all(axis=1) for part in parts])
        if non_finite := [names[row] for row in np.flatnonzero(~finite).tolist()]:
            raise KrainoError(
                f"{self.path} has NaN or infinite features for {format_list(non_finite)}."
            )
        return selection

    def _read_rows(self, rows: np.ndarray) -> _Selection:
        distinct, inverse = np.unique(rows, return_inverse=True)
        with _open_arrays(self.path) as arrays:
            if self.path.stat().st_mtime_ns != self._mtime:
                raise KrainoError(f"{self.path} has changed since it was opened. Load it again.")
            if not self._is_table:
                vectors = [np.squeeze(arrays[self._index.names[row]]) for row in distinct]
                if (stacked := np.array(vectors, np.float32)).ndim > 2:
                    raise ValueError(f"an image has the shape {stacked.shape[1:]}, not a vector")
                return _Selection(stacked.reshape(len(distinct), -1), inverse)
            if isinstance(table := _open_table(arrays), np.memmap):
                return _Selection(table, rows)
            selected = np.empty((len(distinct), table.shape[1]), np.float32)
            # One slice per block, so that a compressed chunk is not inflated for each of its rows.
            starts = np.unique(distinct // _BLOCK_ROWS, return_index=True)[1]
            for start, block in zip(starts, np.split(distinct, starts[1:]), strict=False):
                span = table[block[0] : block[-1] + 1]
                selected[start : start + len(block)] = span[block - block[0]]
            return _Selection(selected, inverse)


class _Selection:
    """A view of selected rows of a table."""

    def __init__(self, table: np.ndarray, rows: np.ndarray) -> None:
        self._table, self._rows = table, rows
        self.shape: tuple[int, ...] = (len(rows), table.shape[1])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._table[self._rows[rows]], np.float32)


class _NpzTable:
    """Reads row slices of an `.npz` file's `features`, which NumPy can only load whole."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._file = archive.open("features.npy")
        np.lib.format.read_magic(self._file)
        self.shape, self.is_fortran, self._dtype = np.lib.format.read_array_header_1_0(self._file)
        self._offset = self._file.tell()

    def __getitem__(self, rows: slice) -> np.ndarray:
        row_bytes = self.shape[1] * self._dtype.itemsize
        self._file.seek(self._offset + int(rows.start) * row_bytes)
        content = self._file.read(int(rows.stop - rows.start) * row_bytes)
        return np.frombuffer(content, self._dtype).reshape(rows.stop - rows.start, -1)


def _open_table(arrays: Mapping[str, Any]) -> Any:
    archive = arrays.zip if isinstance(arrays, np.lib.npyio.NpzFile) else None
    if archive and not (table := _NpzTable(archive)).is_fortran:
        return table
    return arrays["features"]


@contextlib.contextmanager
def _open_arrays(path: Path) -> Iterator[Mapping[str, Any]]:
    """Yield the file's arrays by name, and convert read errors to KrainoError."""
    try:
        if path.suffix.lower() == ".npy":
            table = np.load(path, mmap_mode="r", allow_pickle=False)
            names = [name.strip() for name in read_lines(path.with_suffix(".txt"))]
            yield {"names": names, "features": table}
        elif path.suffix.lower() == ".npz":
            check_unpacked_size(path, MAX_BYTES)
            with np.load(path, allow_pickle=False) as arrays:
                yield arrays
        else:
            import h5py

            with h5py.File(path, "r", locking=False) as arrays:
                yield arrays
    except FileNotFoundError as error:
        raise KrainoError(f"Imported features need the file {error.filename or path}.") from None
    except (OSError, ValueError, TypeError, EOFError, MemoryError, *_ZIP_ERRORS) as error:
        raise KrainoError(f"{path} holds no features that kraino can read: {error}") from None
