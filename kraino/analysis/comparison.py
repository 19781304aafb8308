"""Distinct names for runs, and groups of runs that differ only in seed."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kraino.runs.run import Run


def make_distinct_names(runs: Sequence[Run]) -> list[str]:
    """Name each run by the shortest suffix of its path that no other run's path has."""
    paths = [run.folder.absolute().parts if run.folder else (run.name,) for run in runs]
    names, name_counts = [], Counter[str]()
    for path in paths:
        others = [other for other in paths if other != path]
        suffixes = (path[-size:] for size in range(1, len(path)))
        suffix = next((e for e in suffixes if all(other[-len(e) :] != e for other in others)), path)
        name_counts[name := Path(*suffix).as_posix()] += 1
        names.append(name if name_counts[name] == 1 else f"{name} ({name_counts[name]})")
    return names


def group_runs_by_recipe(runs: Sequence[Run]) -> list[list[int]]:
    """Group the indices of runs that were trained on the same rows and differ only in seed."""

    def differ_only_in_seed(first: Run, second: Run) -> bool:
        left, right = _get_requested_settings(first), _get_requested_settings(second)
        changed = {name for name in left | right if left.get(name) != right.get(name)}
        return changed == {"seed"} and first.name == second.name and _have_same_rows(first, second)

    groups: list[list[int]] = []
    for index, run in enumerate(runs):
        for group in groups:
            if all(differ_only_in_seed(run, runs[member]) for member in group):
                group.append(index)
                break
        else:
            groups.append([index])
    return groups


def _get_requested_settings(run: Run) -> dict[str, object]:
    # The recipe holds what validation chose for an "auto", and seeds may choose differently.
    return dataclasses.asdict(run.recipe) | run.record.training.get("settings", {})


def _have_same_rows(first: Run, second: Run) -> bool:
    # The seed decides which of the rows are held out for validation.
    first_rows, second_rows = (
        np.union1d(s.trained, s.validated) for s in (first.record.seen, second.record.seen)
    )
    return np.array_equal(first_rows, second_rows)
