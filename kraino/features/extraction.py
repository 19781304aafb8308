"""Encodes each image, and each crop of an image, only once."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from kraino.backbones import Backbone
from kraino.core.console import ProgressBar, log, make_progress_bar
from kraino.core.errors import KrainoError, UnreadableImagesError
from kraino.features.cache import FeatureCache, Shard, StoredFeatures
from kraino.features.decoding import Crop, load_image, resize_image
from kraino.runtime.arrays import Array
from kraino.runtime.devices import get_core_count
from kraino.runtime.precision import get_precision_key

BATCH_SIZE = 8
# Images per cache shard. A killed process loses at most one shard.
SHARD_SIZE = 256


class Extractor:
    """Turns images into a frozen backbone's features.

    Args:
        grid: Return a float16 grid per image, not a float32 vector.
        mirrored: Flip each image from left to right first.
        precision: The network's compute precision, if it is configurable.

    Attributes:
        network: Maps float32 pixels in [0, 255] to float32 features.
    """

    def __init__(
        self,
        backbone: Backbone,
        *,
        grid: bool = False,
        mirrored: bool = False,
        precision: str = "auto",
    ) -> None:
        self.backbone, self._grid, self._mirrored = backbone, grid, mirrored
        self.network = backbone.network(grid=grid, precision=precision)
        view = ", kept as a float16 grid" * grid + ", mirrored" * mirrored
        self.cache = FeatureCache(backbone, get_precision_key(self.network.precision) + view)

    def make_mirrored(self) -> Extractor:
        """Return an extractor of the flipped images, which shares this one's network."""
        precision = self.network.precision
        extractor = Extractor(
            self.backbone, grid=self._grid, mirrored=not self._mirrored, precision=precision
        )
        extractor.network = self.network
        return extractor

    def encode(self, pixels: Array) -> Array:
        """Return the features of pixels of shape (batch, size, size, 3), without the cache.

        A traced float32 tensor gives a float32 tensor.
        """
        pixels = pixels[:, :, ::-1] if self._mirrored else pixels
        if not isinstance(pixels, np.ndarray):
            return self.network(pixels)
        features = self.network(pixels.astype(np.float32))
        return features.astype(np.float16) if self._grid else features

    def features(self, images: Sequence[Path | Crop]) -> np.ndarray:
        """Return one row per image. Cache misses are computed and cached."""
        return self.load_lazily(images)[np.arange(len(images))]

    def load_lazily(self, images: Sequence[Path | Crop]) -> StoredFeatures:
        """Return the same rows as `features`, left on disk until they are indexed."""
        crops = [image if isinstance(image, Crop) else Crop(image) for image in images]
        digests = [crop.digest() for crop in crops]
        by_digest = dict(zip(digests, crops, strict=True))
        locations = self.cache.locate(by_digest)
        if missing := {
            digest: crop for digest, crop in by_digest.items() if digest not in locations
        }:
            for shard in self._encode_into_cache(missing):
                for digest, row in zip(shard.digests, shard.rows, strict=True):
                    locations[digest] = shard.path, row
        return StoredFeatures([locations[digest] for digest in digests])

    def _encode_into_cache(self, by_digest: dict[str, Crop]) -> Iterator[Shard]:
        kind = (
            "crops"
            if next(iter(by_digest.values())).box
            else "mirrored " * self._mirrored + "images"
        )
        log.info("Encoding %s %s with %s", f"{len(by_digest):,}", kind, self.backbone.name)
        pending, errors = list(by_digest), {}
        with make_progress_bar(kind.capitalize(), total=len(pending), unit=" images") as bar:
            for start in range(0, len(pending), SHARD_SIZE):
                digests = pending[start : start + SHARD_SIZE]
                decoded = decode_crops(
                    [by_digest[digest] for digest in digests], self.backbone.size
                )
                pixels_by_digest = {}
                for digest, result in zip(digests, decoded, strict=True):
                    if isinstance(result, KrainoError):
                        errors[by_digest[digest].path] = result
                    else:
                        pixels_by_digest[digest] = result
                if pixels_by_digest:
                    yield self.cache.write(
                        list(pixels_by_digest),
                        self._encode_in_batches([*pixels_by_digest.values()], bar),
                    )
        if errors:
            raise UnreadableImagesError(errors.values())

    def _encode_in_batches(self, pixels: list[np.ndarray], bar: ProgressBar) -> np.ndarray:
        # TensorFlow gets full batches: another shape is recompiled, and may round differently.
        padding = 0 if self.network.on_litert else -len(pixels) % BATCH_SIZE
        padded = np.stack(pixels + pixels[-1:] * padding)
        batches = []
        for start in range(0, len(pixels), BATCH_SIZE):
            batches.append(self.encode(padded[start : start + BATCH_SIZE])[: len(pixels) - start])
            bar.update(len(batches[-1]))
        return np.concatenate(batches)


def decode_crops(crops: Sequence[Crop], size: int) -> list[np.ndarray | KrainoError]:
    """Return each crop's pixels or its file's error. Consecutive crops share one decoding."""

    def decode_file(same_file: list[Crop]) -> Sequence[np.ndarray | KrainoError]:
        try:
            image = load_image(same_file[0].path)
        except KrainoError as error:
            return [error] * len(same_file)
        return [resize_image(image, size, crop.box) for crop in same_file]

    groups = [list(group) for _, group in itertools.groupby(crops, lambda crop: crop.path)]
    return [result for results in map_in_threads(decode_file, groups) for result in results]


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    with ThreadPoolExecutor(min(8, get_core_count())) as pool:
        return list(pool.map(function, items))
