"""Drops the rows of missing and unreadable images, for `--skip-bad-images`."""

import itertools
from pathlib import Path

from kraino.core.console import log
from kraino.core.errors import KrainoError, format_list
from kraino.data.dataset import Split
from kraino.features.decoding import load_image
from kraino.features.extraction import map_in_threads


def drop_unreadable_images(split: Split) -> Split:
    return split.with_examples(split[row] for row in find_readable_rows(split))


def find_readable_rows(split: Split) -> list[int]:
    """Return the indices of the rows whose image can be read, and log the other images."""
    paths = list({example.path for example in split if example.path})
    readable = set(itertools.compress(paths, map_in_threads(_is_readable, paths)))
    indices = [row for row, example in enumerate(split) if example.path in readable]
    if not indices:
        raise KrainoError(f"No image of split {split.name!r} can be read. Check --images.")
    if unreadable := dict.fromkeys(
        example.image for example in split if example.path not in readable
    ):
        log.warning(
            "Leaving out %s of the %s questions of split %r, for the images %s.",
            *(
                f"{len(split) - len(indices):,}",
                f"{len(split):,}",
                split.name,
                format_list(unreadable),
            ),
        )
    return indices


def _is_readable(path: Path) -> bool:
    try:
        load_image(path)
    except KrainoError:
        return False
    return True
