"""A LiteRT export's replacements for the cache directory and the pretrained weights.

The compiled networks hold the weights, so a checkpoint is needed only for its identity. A stand-in
is a small file that holds just the checkpoint's digest.
"""

import hashlib
from pathlib import Path

from kraino.core import files, paths

HOME = "pretrained"
MARK = b"This file stands in for one whose SHA-256 is "


def install_overrides() -> None:
    """Replace two functions of `core` in an export, before any other module imports them."""
    paths.get_home_directory, files.compute_file_digest = get_pretrained_directory, read_file_digest


def get_pretrained_directory() -> Path:
    return Path(__file__).resolve().parents[2] / HOME


def read_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        if path.is_relative_to(get_pretrained_directory()) and file.read(len(MARK)) == MARK:
            return file.read().decode()
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()
