"""`kraino.image_features`: a backbone's cached features, for a model or a loop of your own."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from kraino.backbones.catalog import get_backbone, get_grid_backbone
from kraino.core.errors import KrainoError, format_list
from kraino.core.paths import PathLike
from kraino.data.dataset import Split
from kraino.features.extraction import Extractor


def image_features(
    images: Split | Iterable[PathLike] | PathLike,
    backbone: str = "resnet50",
    *,
    grid: bool = False,
    backbone_weights: PathLike | None = None,
    precision: str = "auto",
) -> np.ndarray:
    """Return a frozen backbone's features, one row per image, through the cache that training uses.

    Args:
        images: Image files, or a split, which gets a row for each of its examples.
        backbone: Any backbone that `kraino list` shows.
        grid: Return each image's global vector and then its patches, row by row.
        backbone_weights: A file or directory with the backbone's weights.
        precision: The backbone's compute precision.

    Returns:
        A float32 array (images, width) or, with `grid`, a float16 one (images, 1 + patches, width).
    """
    network = (get_grid_backbone if grid else get_backbone)(backbone, backbone_weights)
    if isinstance(images, Split):
        images.require_images()
        images = [example.image_key for example in images]
    files = [images] if isinstance(images, str | os.PathLike) else images
    if not (paths := [Path(file).expanduser() for file in files]):
        raise KrainoError("There are no images to encode.")
    if invalid := [str(path) for path in paths if not path.is_file()]:
        raise KrainoError(
            f"Expected image files, not missing paths or directories: {format_list(invalid)}."
        )
    return Extractor(network, grid=grid, precision=precision).features(paths)
