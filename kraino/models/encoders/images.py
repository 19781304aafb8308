"""The image encoder of a model that reads a frozen backbone's features."""

from collections.abc import Iterable
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from kraino.data.dataset import Split
from kraino.features.decoding import ImageLike, load_image, resize_image
from kraino.features.encoded import EncodedImage, EncodedImages
from kraino.features.extraction import Extractor
from kraino.models.words.inputs import ImageEncoder, RegionLike
from kraino.runtime.network import Network


class BackboneEncoder(ImageEncoder):
    """Encodes an image as the part "whole"."""

    def __init__(self, extractor: Extractor) -> None:
        self.extractor, self.identity = extractor, extractor.backbone.weights_id

    def has_identity(self, identity: str | None) -> bool:
        return self.extractor.backbone.has_weights(str(identity))

    def get_networks(self) -> list[Network]:
        return [self.extractor.network]

    def encode(self, image: ImageLike, regions: Iterable[Any] | None) -> EncodedImage:
        decoded = load_image(image)
        pixels = resize_image(decoded, self.extractor.backbone.size)
        return EncodedImage({"whole": self.extractor.encode(pixels[None])}, decoded.size)

    def encode_all(self, images: Split) -> EncodedImages:
        table = self.extractor.load_lazily(get_image_paths(images))
        # Vectors fit in memory. Grids stay in the cache's shards until a batch indexes them.
        is_grid = len(table.shape) > 2
        return EncodedImages({"whole": table if is_grid else table[np.arange(len(images))]})


class NoImage(ImageEncoder):
    """The encoder of a blind model, which never opens an image."""

    identity = None
    input_names = MappingProxyType({})

    def encode(self, image: ImageLike, regions: Iterable[RegionLike] | None) -> EncodedImage:
        return EncodedImage()

    def encode_all(self, images: Split) -> EncodedImages:
        return EncodedImages()

    def has_identity(self, identity: str | None) -> bool:
        return identity is None


def get_image_paths(images: Split) -> list[Path]:
    """Return each example's image path. Raise one error that lists all missing files."""
    images.require_images()
    return [Path(example.image_key) for example in images]
