"""Finds the tables of a data set in a directory."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from kraino.core.console import log
from kraino.core.errors import KrainoError, format_list
from kraino.data.dataset import STANDARD_SPLITS, normalize_split_name
from kraino.data.formats import TABLE_SUFFIXES
from kraino.data.questions import humanize_header

_SHARD = re.compile(r"(?P<split>.+?)-(?P<index>\d{5})-of-(?P<count>\d{5})(?:-[0-9a-f]+)?")
# Hugging Face describes a data set in these files, which hold no rows.
_METADATA_FILES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json")


class TableFile(NamedTuple):
    """A table or a directory of classes, and the split that its path implies, if any."""

    path: Path
    split: str | None = None


def list_visible_entries(directory: Path) -> list[Path]:
    """List a directory without hidden files, such as macOS's `._q.csv`, or Excel's lock files."""
    return sorted(path for path in directory.iterdir() if not path.name.startswith((".", "~$")))


def find_tables(directory: Path, excluded_paths: Collection[Path] = ()) -> list[TableFile]:
    """Return a directory's tables, or in their absence its directories of classes.

    Precedence: tables named exactly after splits, the only table, tables with a split's name in
    their own or their directory's, class directories.

    Args:
        excluded_paths: Files that are known not to be tables of questions.
    """
    excluded = {path.resolve() for path in excluded_paths}
    tables = [path for path in _list_tables(directory) if path.resolve() not in excluded]
    table_files = _find_split_tables(directory) or _find_split_tables(directory / "data")
    if not table_files and len(tables) == 1:
        return [TableFile(tables[0])]
    table_files = (
        table_files
        or _infer_splits(directory, excluded)
        or _infer_splits(directory / "data", excluded)
    )
    if not table_files and not tables and (directories := _find_class_directories(directory)):
        return directories
    if not table_files:
        contents = f" It holds {format_list((path.name for path in tables), 12)}." if tables else ""
        raise KrainoError(
            f"{directory} holds neither DAQUAR, nor VQA, nor tables named train, val and test, "
            f"nor a directory per class.{contents} Give the table's file."
        )
    used = {table.path for table in table_files}
    siblings = {path for parent in {path.parent for path in used} for path in _list_tables(parent)}
    if unused := sorted(p for p in siblings.union(tables) - used if p.resolve() not in excluded):
        log.warning(
            "These tables are not read, as they are not named train, val or test: %s.",
            format_list((path.relative_to(directory) for path in unused), 20),
        )
    return table_files


def has_tables(directory: Path) -> bool:
    """Return whether a directory has a table at any path where `find_tables` looks for one."""
    roots = [root for root in (directory, directory / "data") if root.is_dir()]
    split_directories = [
        path for root in roots for path in list_visible_entries(root) if _is_split_directory(path)
    ]
    return any(map(_list_tables, [*roots, *split_directories]))


def _list_tables(directory: Path) -> list[Path]:
    return [
        path
        for path in list_visible_entries(directory)
        if path.suffix.lower() in TABLE_SUFFIXES
        and path.name not in _METADATA_FILES
        and path.is_file()
    ]


def _find_split_tables(directory: Path) -> list[TableFile]:
    """Find `train.csv`, shards such as `train-00000-of-00002.parquet`, or `train/metadata.csv`."""
    if not directory.is_dir():
        return []
    splits = defaultdict(list)
    for path in _list_tables(directory):
        if shard := _SHARD.fullmatch(path.stem):
            splits[normalize_split_name(shard["split"])].append(path)
        elif normalize_split_name(path.stem) in STANDARD_SPLITS:
            splits[normalize_split_name(path.stem)].append(path)
    named = set(splits)
    for entry in list_visible_entries(directory):
        name = normalize_split_name(entry.name)
        if name not in named and _is_split_directory(entry):
            splits[name] += [
                path
                for path in _list_tables(entry)
                if path.stem.lower() == "metadata" or path.suffix == ".parquet"
            ]
    for name, paths in splits.items():
        _check_shards(name, paths)
    return [TableFile(path, name) for name, paths in splits.items() for path in paths]


def _infer_splits(directory: Path, excluded: set[Path]) -> list[TableFile]:
    """Find `data_train.csv`, `trainset.json` or `train/questions.json`."""
    if not directory.is_dir():
        return []
    splits = defaultdict(list)
    for path in _list_tables(directory):
        words = re.findall("[a-z]+", humanize_header(path.stem))
        names = {normalize_split_name(word.removesuffix("set")) for word in words}.intersection(
            STANDARD_SPLITS
        )
        if len(names) == 1 and path.resolve() not in excluded:
            splits[names.pop()].append(path)
    for subdirectory in filter(_is_split_directory, list_visible_entries(directory)):
        tables = [path for path in _list_tables(subdirectory) if path.resolve() not in excluded]
        splits[normalize_split_name(subdirectory.name)] += tables
    for name, paths in splits.items():
        _check_shards(name, paths)
    return [TableFile(path, name) for name, paths in splits.items() for path in paths]


def _find_class_directories(directory: Path) -> list[TableFile]:
    """Return the directories whose subdirectories are classes: one per split, or `directory`."""

    def list_classes(parent: Path) -> set[str]:
        return {path.name for path in list_visible_entries(parent) if path.is_dir()}

    splits = list(filter(_is_split_directory, list_visible_entries(directory)))
    # "train" can also be a class, beside "car".
    if not any(map(list_classes, splits)) and len(splits) < len(list_classes(directory)):
        return [TableFile(directory)] if len(list_classes(directory)) > 1 else []
    if len(set().union(*map(list_classes, splits))) < 2:
        return []
    if unused := [path.name for path in list_visible_entries(directory) if path not in splits]:
        log.warning(
            "These entries are not read, as they are not splits: %s.", format_list(unused, 20)
        )
    return [TableFile(path, normalize_split_name(path.name)) for path in splits]


def _is_split_directory(path: Path) -> bool:
    return normalize_split_name(path.name) in STANDARD_SPLITS and path.is_dir()


def _check_shards(split: str, paths: list[Path]) -> None:
    """Reject two copies of a split, and warn of missing shards."""
    shards = [shard for path in paths if (shard := _SHARD.fullmatch(path.stem))]
    counts = {int(shard["count"]) for shard in shards}
    is_one_series = len(counts) == 1 and len({shard["index"] for shard in shards}) == len(paths)
    are_numbered = all(re.fullmatch(r"(part-)?\d+\.parquet", path.name) for path in paths)
    if len(paths) > 1 and not is_one_series and not are_numbered:
        raise KrainoError(f"Several tables hold split {split!r}: {format_list(paths)}. Keep one.")
    if is_one_series and len(paths) < max(counts):
        log.warning("Only %s of the %s shards of split %r are here.", len(paths), *counts, split)
