"""Pools a grid of patches into the few vectors that a linear or kernel model reads."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kraino.features.cache import FeatureCache
from kraino.features.decoding import Crop
from kraino.features.extraction import SHARD_SIZE, Extractor
from kraino.runtime.arrays import Array, cast, get_namespace, l2_normalize
from kraino.runtime.precision import get_precision_key

# The quarters encode position. Most questions do not depend on it, so they get a lower weight.
QUARTERS_WEIGHT = 0.5
_GRIDS_PER_BATCH = 64


def pool_grids(grids: Array) -> Array:
    """Map grids (images, 1 + patches, width) to (images, 5, width).

    The rows are the whole image and the mean patch of each quarter.
    """
    side = math.isqrt(grids.shape[1] - 1)
    y, x = np.mgrid[:side, :side].reshape(2, -1) * 2 // side
    quarters = (2 * y + x == np.arange(4)[:, None]).astype(np.float32)
    grids = l2_normalize(cast(grids, "float32"))
    xp = get_namespace(grids)
    means = xp.matmul(quarters / quarters.sum(axis=1, keepdims=True), grids[:, 1:])
    return xp.concatenate([grids[:, :1], means], axis=1)


def load_pooled(extractor: Extractor, paths: Sequence[Path]) -> np.ndarray:
    """Return `pool_grids` of each image. It is cached, at a twentieth of the size of a grid."""
    view = f"{get_precision_key(extractor.network.precision)}, whole image and mean of each quarter"
    cache, digests = FeatureCache(extractor.backbone, view), [Crop(p).digest() for p in paths]
    paths_by_digest = dict(zip(digests, paths, strict=True))
    pooled: dict[str, np.ndarray] = {}
    for shard in cache.read(paths_by_digest):
        pooled.update(zip(shard.digests, shard.features, strict=True))
    missing = [digest for digest in paths_by_digest if digest not in pooled]
    grids = extractor.load_lazily([paths_by_digest[digest] for digest in missing])
    for rows in itertools.batched(range(len(missing)), SHARD_SIZE, strict=False):
        batches = itertools.batched(rows, _GRIDS_PER_BATCH, strict=False)
        features = np.concatenate([pool_grids(grids[np.array(batch)]) for batch in batches])
        shard = cache.write([missing[row] for row in rows], features)
        pooled.update(zip(shard.digests, features, strict=True))
    return np.stack([pooled[digest] for digest in digests])


def flatten_pooled(pooled: Array, mean: np.ndarray) -> Array:
    """Centre and normalise pooled images: (images, 5 * width). The whole image comes first."""
    xp, centred = get_namespace(pooled), pooled - mean
    quarters = xp.reshape(centred[:, 1:], [-1, mean[1:].size])
    return xp.concatenate(
        [l2_normalize(centred[:, 0]), QUARTERS_WEIGHT * l2_normalize(quarters)], axis=1
    )
