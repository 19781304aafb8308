"""Finds data that is already on this machine, in the folder that KRAINO_DATA names."""

import os
from pathlib import Path


def local_data(*patterns: str) -> Path | None:
    """The first path in KRAINO_DATA that matches a pattern, or None."""
    if not (root := os.environ.get("KRAINO_DATA")):
        return None
    return next((path for pattern in patterns for path in sorted(Path(root).glob(pattern))), None)
