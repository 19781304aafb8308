"""An image as grids of patches."""

from collections.abc import Iterable

import numpy as np

from kraino.data.dataset import Split
from kraino.features.decoding import ImageLike, load_image, resize_image
from kraino.features.encoded import EncodedImage, EncodedImages
from kraino.features.extraction import Extractor
from kraino.models.encoders.images import BackboneEncoder, get_image_paths
from kraino.runtime.arrays import Array, get_namespace


class GridEncoder(BackboneEncoder):
    """Encodes an image as the part "whole" and, with `mirror`, "mirrored".

    Each is a float16 grid of shape (1 + patches, width): the whole image, then its patches.
    """

    def __init__(self, extractor: Extractor, mirror: bool) -> None:
        super().__init__(extractor)
        self.mirror = mirror
        self.input_names = {"whole": "image"} | ({"mirrored": "mirrored"} if mirror else {})

    def encode(self, image: ImageLike, regions: Iterable[object] | None) -> EncodedImage:
        decoded = load_image(image)
        grids = self.encode_grids(resize_image(decoded, self.extractor.backbone.size))
        return EncodedImage({name: grid[np.newaxis] for name, grid in grids.items()}, decoded.size)

    def encode_grids(self, pixels: Array) -> dict[str, Array]:
        """Encode one image's pixels (size, size, 3) into its named parts."""
        views = {"whole": pixels} | ({"mirrored": pixels[:, ::-1]} if self.mirror else {})
        grids = self.extractor.encode(get_namespace(pixels).stack(list(views.values())))
        return {name: grids[row] for row, name in enumerate(views)}

    def encode_all(self, images: Split) -> EncodedImages:
        paths = get_image_paths(images)
        parts = {"whole": self.extractor.load_lazily(paths)}
        if self.mirror:
            parts["mirrored"] = self.extractor.make_mirrored().load_lazily(paths)
        return EncodedImages(parts)
