"""Partitions a split into parts that share no image and no group.

Copies of one file count as one image, whatever their names. If an image were on both sides of a
partition, a model could memorise it, and the score would be optimistic.
"""

import hashlib
from collections import defaultdict
from collections.abc import Container

from kraino.core.errors import KrainoError
from kraino.data.dataset import Split


def hold_out(split: Split, fraction: float, seed: int) -> tuple[Split, Split]:
    """Partition `split` into training rows and about `fraction` of the rows for validation."""
    clusters = find_clusters(split)
    if len(clusters) < 2:
        raise KrainoError(
            "All rows share one image or group, so none can be held out for validation. "
            "Add more, or train without validation: --set validation_share=0."
        )
    target_size = fraction * len(split)
    held_out: set[int] = set()
    for rows in _shuffle_clusters(clusters, seed):
        size = len(held_out) + len(rows)
        if abs(size - target_size) < abs(len(held_out) - target_size) and size < len(split):
            held_out.update(rows)
    smallest = min(clusters, key=len)
    return _partition(split, held_out or set(smallest))


def assign_folds(split: Split, fold_count: int, seed: int) -> list[list[int]]:
    """Assign the row indices to `fold_count` sorted folds of nearly equal size."""
    clusters = find_clusters(split)
    if fold_count < 2:
        raise KrainoError(f"Cross-validation needs at least 2 folds, not {fold_count}.")
    if len(clusters) < fold_count:
        raise KrainoError(
            f"{fold_count} folds need {fold_count} separate images or groups, and the data has "
            f"{len(clusters)}. Add rows, or use fewer folds."
        )
    rows_by_fold: list[list[int]] = [[] for _ in range(fold_count)]
    for rows in sorted(_shuffle_clusters(clusters, seed), key=len, reverse=True):
        min(rows_by_fold, key=len).extend(rows)
    return [sorted(rows) for rows in rows_by_fold]


def split_into_folds(split: Split, fold_count: int, seed: int) -> list[tuple[Split, Split]]:
    """Return each fold's training rows and held-out rows. Every row is held out once."""
    return [_partition(split, set(rows)) for rows in assign_folds(split, fold_count, seed)]


def select_disjoint_rows(split: Split, other: Split) -> Split:
    """Return the rows of `split` whose image content and group do not occur in `other`."""
    contents = set(other.get_content_keys())
    groups = {example.group for example in other} - {None}
    return split.with_examples(
        example
        for example, content in zip(split, split.get_content_keys(), strict=True)
        if content not in contents and example.group not in groups
    )


def find_shared_groups(first: Split, second: Split) -> list[str]:
    return sorted(filter(None, {e.group for e in first} & {e.group for e in second}))


def _partition(split: Split, held_out: Container[int]) -> tuple[Split, Split]:
    return (
        split.with_examples(example for row, example in enumerate(split) if row not in held_out),
        split.with_examples(example for row, example in enumerate(split) if row in held_out),
    )


def _shuffle_clusters(clusters: list[list[int]], seed: int) -> list[list[int]]:
    # A hash, unlike a random generator, yields the same order under every library version.
    return sorted(clusters, key=lambda rows: hashlib.sha256(f"{seed}:{rows[0]}".encode()).digest())


def find_clusters(split: Split) -> list[list[int]]:
    """Group the row indices that shared images and groups connect, directly or transitively."""
    from scipy.cluster.hierarchy import DisjointSet

    contents = split.get_content_keys()
    components = DisjointSet(contents)
    first_of_group: dict[str, str] = {}
    for example, content in zip(split, contents, strict=True):
        if example.group is not None:
            components.merge(content, first_of_group.setdefault(example.group, content))
    clusters = defaultdict(list)
    for row, content in enumerate(contents):
        clusters[components[content]].append(row)
    return list(clusters.values())
