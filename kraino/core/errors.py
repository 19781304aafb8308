"""User-facing errors, and helpers that format their messages."""

import difflib
from collections.abc import Iterable


class KrainoError(Exception):
    """Bad input or a failure that the user can fix. The message gives its location and remedy."""


class UnreadableImagesError(KrainoError):
    """All the images that could not be decoded, reported together."""

    def __init__(self, problems: Iterable[KrainoError], limit: int = 20) -> None:
        errors = list(problems)
        lines = "".join(f"\n  {problem}" for problem in errors[:limit])
        remainder = f"\n  and {len(errors) - limit:,} more" if len(errors) > limit else ""
        super().__init__(
            f"{len(errors):,} of the images cannot be read. Replace them, or leave their rows out "
            f"with --skip-bad-images; no finished work is lost.{lines}{remainder}"
        )


def format_list(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """Join the first `limit` items, and append the count of the others."""
    texts = [str(item) for item in items]
    remainder = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return separator.join(texts[:limit]) + remainder


def make_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> KrainoError:
    """Make the error for an unknown name, and suggest the closest known one."""
    names = list(known)
    matches = difflib.get_close_matches(name, names, n=1)
    hint = f"Did you mean {matches[0]!r}?" if matches else f"Choose from {format_list(names, 12)}."
    return KrainoError(f"Unknown {kind} {name!r}. {hint}")
