"""Resolves image names to files."""

import contextlib
import functools
import os
import re
import urllib.parse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from kraino.core.console import log
from kraino.core.errors import KrainoError, format_list
from kraino.data.answers import fold_case
from kraino.data.dataset import STANDARD_SPLITS, normalize_split_name

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
    | {".heif", ".pgm", ".ppm", ".dcm", ".dicom"}
)

# A table may be in a home directory, which is too large to search in full.
SEARCH_DEPTH = 3

# Only these forms number an image. The 03 that ends a date or a version does not.
_NUMBERED = re.compile(
    r"(?:(?:img|image|photo|pic|picture)[ _-]?|[a-z]+[_-](?=0[0-9]{2})|.*_(?=0[0-9]{7}))?([0-9]+)"
)
_COCO_NAME = re.compile(r"(COCO_[a-z]+[0-9]{4}_)?0[0-9]{11}")
_ABSOLUTE_PATH_OR_URL = re.compile(r"/|[a-zA-Z]:/|[a-z][a-z0-9]+://")
# Label Studio keeps an upload in its own directory, and prefixes its name with eight hex digits.
_UPLOADED = re.compile(r"/data/upload/(?:\d+/)?((?:[0-9a-f]{8}-)?([^/]+))$")
IMAGE_SUFFIX_PATTERN = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_IMAGE_SEPARATOR = re.compile(
    rf"({IMAGE_SUFFIX_PATTERN}) *[,;|\r\n]\s*|(?<![\s,;|])[\s,;|]++(?=https?://)", re.IGNORECASE
)


def list_image_files(directory: Path, depth: int | None = None) -> Iterator[Path]:
    """List the images in a directory tree, in a fixed order, without hidden ones.

    Symbolic links are followed. Without `depth`, the listing is exhaustive: it visits each
    directory once, finds DICOM files by their content, and names all other entries in a note.
    """
    skipped: list[Path] = []
    visited: set[Path] = set()
    walk = os.walk(directory, onerror=lambda e: skipped.append(Path(e.filename)), followlinks=True)
    for parent, directories, files in walk:
        base = Path(parent)
        if depth is None and base.resolve() in visited:
            skipped.append(base)
            directories.clear()
            continue
        visited.add(base.resolve())
        is_at_limit = depth is not None and len(base.relative_to(directory).parts) >= depth
        directories[:] = (
            [] if is_at_limit else sorted(n for n in directories if not n.startswith("."))
        )
        for path in (base / name for name in sorted(files) if not name.startswith(".")):
            if path.suffix.lower() in IMAGE_SUFFIXES or (depth is None and is_dicom(path)):
                yield path
            elif depth is None:
                skipped.append(path)
    if depth is None and (names := [p.relative_to(directory) for p in skipped if p != directory]):
        log.warning(
            "Note: %s: skipped as non-images, or as unreadable or already listed directories: %s.",
            *(directory, format_list(names)),
        )


def is_dicom(path: Path) -> bool:
    """Return whether a file is a DICOM image. Scanners often name these without an extension."""
    if path.name.upper() == "DICOMDIR" or not path.is_file():
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"
    return False


def split_image_names(text: str) -> list[str]:
    """Split a cell that lists several file names or URLs."""
    return [name for name in _IMAGE_SEPARATOR.sub("\\1\0", text).split("\0") if name]


def has_image_suffix(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in IMAGE_SUFFIXES


def get_image_stem(name: str) -> str:
    """Return an image's name without its directory, extension or case."""
    path = PurePosixPath(fold_case(name.replace("\\", "/")))
    return path.stem if path.suffix in IMAGE_SUFFIXES else path.name


def parse_image_number(stem: str) -> str | None:
    """Return the number that a name stands for: 42 for "COCO_val2014_000000000042"."""
    match = _NUMBERED.fullmatch(stem)
    return match[1].lstrip("0") or "0" if match else None


class NameIndex:
    """Looks up an image among the names that another file lists, however either spells it."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._exact, self._stems, self._numbers = (defaultdict(list) for _ in range(3))
        for row, name in enumerate(names):
            self._exact[name].append(row)
            self._stems[get_image_stem(name)].append(row)
            self._numbers[parse_image_number(get_image_stem(name))].append(row)

    def find(self, name: str) -> list[int]:
        """Return the matching rows: by exact name, else by stem, else as a bare number."""
        stem = get_image_stem(name)
        by_number = (
            self._numbers.get(parse_image_number(stem) or "", []) if stem.isdecimal() else []
        )
        matches = self._exact.get(name) or self._stems.get(stem) or by_number
        return [row for row in matches if _have_matching_parents(name, self.names[row])]


def _have_matching_parents(first: str, second: str) -> bool:
    """Return whether two names agree on all the trailing directories that both have."""
    directories = (
        PurePosixPath(name.replace("\\", "/")).parent.parts[::-1] for name in (first, second)
    )
    return all(left == right for left, right in zip(*directories, strict=False))


class ImageFinder:
    """Resolves names under one directory: a path, a name with or without extension, or a number."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._cache: dict[tuple[str, str], Path | None] = {}
        self._reference_by_path: dict[Path, str] = {}

    def find(self, name: str, split: str) -> Path | None:
        """Return the file, or None. A directory that is named after `split` breaks ties."""
        if (name, split) not in self._cache:
            reference = name.replace("\\", "/")
            resolved = self._resolve_exact_path(reference) or self._search(reference, split)
            if resolved is None and _ABSOLUTE_PATH_OR_URL.match(reference):
                resolved = self._resolve_foreign_path(reference, split)
            self._cache[name, split] = resolved
        return self._cache[name, split]

    def _resolve_exact_path(self, reference: str) -> Path | None:
        path = os.path.normpath(self._root / reference)
        # Unlike Path.is_file, this returns False for a name that exceeds the length limit.
        return Path(path) if os.path.isfile(path) else None  # noqa: PTH113

    def _search(self, reference: str, split: str) -> Path | None:
        query, stem = PurePosixPath(fold_case(reference)), get_image_stem(reference)
        by_stem, by_number = self._index
        matches = by_stem.get(stem, [])
        if not matches and query.name.isdecimal():
            matches = by_number.get(parse_image_number(stem) or "", [])
        if query.suffix in IMAGE_SUFFIXES:
            matches = [path for path in matches if path.suffix.lower() == query.suffix]
        if query.parent.name:
            parent_suffix = "/" + str(query.parent).lstrip("/")
            matches = [
                path
                for path in matches
                if fold_case(path.parent.as_posix()).endswith(parent_suffix)
            ]
        else:
            matches = [path for path in matches if not self._belongs_to_other_split(path, split)]
        if len(matches) > 1:
            matches = [
                path for path in matches if split in self._get_split_names(path.parent)
            ] or matches
        if len(matches) > 1:
            raise KrainoError(
                f"The image {reference!r} could be any of {format_list(matches)}. "
                "Give its path in the data, or name the right directory with --images."
            )
        return matches[0] if matches else None

    def _resolve_foreign_path(self, reference: str, split: str) -> Path | None:
        """Resolve another machine's path or a URL by its trailing components."""
        if "://" in reference or "?d=" in reference:
            reference = urllib.parse.unquote(reference.replace("?d=", "").partition("?")[0])
        if upload := _UPLOADED.search(reference):
            resolved = self._search(upload[1], split) or self._search(upload[2], split)
        else:
            parts = [part for part in reference.split("/") if part not in ("", "..")][-20:]
            endings = ("/".join(parts[start:]) for start in range(len(parts)))
            resolved = next(filter(None, map(self._resolve_exact_path, endings)), None)
            if resolved is None and len(parts) > 1:
                resolved = self._search("/".join(parts[-2:]), split)
            # Downloads rarely keep a server's directories. If they do, the directory must match.
            is_url = "://" in reference and len(parts) > 2
            if not resolved and is_url and fold_case(parts[-2]) not in self._directory_names:
                resolved = self._search(parts[-1], split)
        if resolved and self._reference_by_path.setdefault(resolved, reference) != reference:
            raise KrainoError(
                f"{resolved} could be {self._reference_by_path[resolved]!r} or {reference!r}. "
                "Keep the images in directories as those paths have them, or correct the paths."
            )
        return resolved

    def _belongs_to_other_split(self, path: Path, split: str) -> bool:
        """Return whether `path` is in another split's directory, though `split` has its own."""
        path_splits = self._get_split_names(path.parent)
        # COCO's names and numbers mean one image each, and data sets split them anew.
        if not path_splits or split in path_splits or _COCO_NAME.fullmatch(path.stem):
            return False
        return split in self._splits_with_directories

    def _get_split_names(self, directory: Path) -> set[str]:
        """Return the splits that a directory's path names, such as val for `images/val2014`."""
        parts = [part.lower() for part in directory.parts[len(self._root.parts) :]]
        words = {normalize_split_name(word) for word in re.findall("[a-z]+", " ".join(parts))}
        return words.intersection(STANDARD_SPLITS)

    @functools.cached_property
    def _directory_names(self) -> set[str]:
        return {fold_case(path.parent.name) for paths in self._index[0].values() for path in paths}

    @functools.cached_property
    def _splits_with_directories(self) -> set[str]:
        directories = {path.parent for paths in self._index[0].values() for path in paths}
        # A split's directory counts even where all of its images are missing.
        parents = {
            directory.parent for directory in directories if self._get_split_names(directory)
        }
        siblings = {path for parent in parents for path in parent.iterdir() if path.is_dir()}
        return {
            name
            for directory in directories | siblings
            for name in self._get_split_names(directory)
        }

    @functools.cached_property
    def _index(self) -> tuple[dict[str, list[Path]], dict[str, list[Path]]]:
        by_stem, by_number = defaultdict(list), defaultdict(list)
        for path in list_image_files(self._root, SEARCH_DEPTH):
            stem = get_image_stem(path.name)
            by_stem[stem].append(path)
            if number := parse_image_number(stem):
                by_number[number].append(path)
        return dict(by_stem), dict(by_number)
