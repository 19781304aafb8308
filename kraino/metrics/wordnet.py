"""Wu-Palmer similarity of nouns, as NLTK computes it, from a compact table of WordNet 3.0.

`scripts/build_wordnet_table.py` derives the table. A sense is a number in it.
"""

import functools
import json
import lzma
from pathlib import Path
from typing import Any

# WordNet's rules from a plural ending to a singular one.
_PLURAL_SUFFIXES = {
    "s": "",
    "ses": "s",
    "ves": "f",
    "xes": "x",
    "zes": "z",
    "ches": "ch",
    "shes": "sh",
    "men": "man",
    "ies": "y",
}


@functools.lru_cache(maxsize=2**18)
def word_similarity(first: str, second: str) -> float:
    """Return 1 for equal words, else the best Wu-Palmer value of their noun senses, else 0.

    >>> round(word_similarity("cat", "dog"), 3)
    0.857
    """
    if first == second:
        return 1.0
    return max(
        (_compute_wu_palmer(a, b) for a in _find_senses(first) for b in _find_senses(second)),
        default=0.0,
    )


def is_noun(word: str) -> bool:
    return bool(_find_senses(word))


def compute_physical_fraction(word: str) -> float:
    """Return the fraction of a word's noun senses that are physical entities; 0 if none."""
    (physical,) = _find_senses("physical_entity")
    senses = _find_senses(word)
    return sum(physical in _find_ancestors(sense) for sense in senses) / max(1, len(senses))


def is_concrete(word: str) -> bool:
    return compute_physical_fraction(word) >= 0.5


def _compute_wu_palmer(first: int, second: int) -> float:
    """Divide twice the lowest common ancestor's depth by the senses' depths through it."""
    second_ancestors = _find_ancestors(second)
    ancestor = next(sense for sense in _sort_ancestors_by_depth(first) if sense in second_ancestors)
    depth = _compute_depths(ancestor)[1] + 1
    distance = _compute_distance(first, ancestor) + _compute_distance(second, ancestor)
    return 2 * depth / (distance + 2 * depth)


@functools.cache
def _load_table() -> dict[str, Any]:
    return json.loads(
        lzma.decompress(Path(__file__).with_name("wordnet-nouns.json.xz").read_bytes())
    )


@functools.lru_cache(maxsize=2**16)
def _find_senses(word: str) -> frozenset[int]:
    word = "_".join(word.lower().split())
    regular = [
        word.removesuffix(end) + base
        for end, base in _PLURAL_SUFFIXES.items()
        if word.endswith(end)
    ]
    forms = [word, *_load_table()["irregular"].get(word, regular)]
    return frozenset(sense for form in forms for sense in _load_table()["senses"].get(form, ()))


@functools.cache
def _find_ancestors(sense: int) -> dict[int, int]:
    """Count the fewest steps up to each ancestor, the sense itself included."""
    steps = {sense: 0}
    for parent in _load_table()["parents"][sense]:
        for ancestor, count in _find_ancestors(parent).items():
            steps[ancestor] = min(count + 1, steps.get(ancestor, count + 1))
    return steps


@functools.cache
def _compute_depths(sense: int) -> tuple[int, int]:
    """Return the lengths of the shortest and of the longest path to the root."""
    parent_depths = [_compute_depths(parent) for parent in _load_table()["parents"][sense]]
    if not parent_depths:
        return 0, 0
    shortest, longest = zip(*parent_depths, strict=True)
    return 1 + min(shortest), 1 + max(longest)


@functools.cache
def _sort_ancestors_by_depth(sense: int) -> list[int]:
    # NLTK ranks by the shortest path; among equals it takes the sense itself, then sorts by name.
    return sorted(
        _find_ancestors(sense),
        key=lambda other: (-_compute_depths(other)[0], other != sense, other),
    )


@functools.cache
def _compute_distance(sense: int, ancestor: int) -> int:
    # The shortest path to an ancestor may go up another branch and come back down.
    steps = _find_ancestors(sense)
    return min(steps[common] + count for common, count in _find_ancestors(ancestor).items())
