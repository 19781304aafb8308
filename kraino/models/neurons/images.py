"""The image encoders specific to this family: imported features, and raw pixels."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from kraino.core.errors import KrainoError, UnreadableImagesError
from kraino.data.dataset import Split
from kraino.features.decoding import Crop, ImageLike, load_image, load_pixels, resize_image
from kraino.features.encoded import EncodedImage, EncodedImages
from kraino.features.extraction import SHARD_SIZE, decode_crops
from kraino.features.imported import ImportedFeatures
from kraino.models.encoders.images import get_image_paths
from kraino.models.words.inputs import ImageEncoder, RegionLike


class ImportedEncoder(ImageEncoder):
    """Looks each image's name up in a file of features."""

    identity = "imported"

    def __init__(self, path: Path) -> None:
        self._imported = ImportedFeatures(path)

    def encode(self, image: ImageLike, regions: Iterable[RegionLike] | None) -> EncodedImage:
        if isinstance(image, np.ndarray) and image.ndim == 1:
            return EncodedImage({"whole": image[None].astype(np.float32)})
        if not isinstance(image, str | Path):
            raise KrainoError("This run uses imported features: pass an image's name, or a vector.")
        return EncodedImage({"whole": self._imported.features([str(image)])})

    def encode_all(self, images: Split) -> EncodedImages:
        return EncodedImages({"whole": self._imported.table([example.image for example in images])})


class PixelEncoder(ImageEncoder):
    """Return raw pixels, for a model that contains its own trained backbone."""

    def __init__(self, size: int) -> None:
        self.size, self.identity = size, f"pixels-{size}"

    @classmethod
    def from_identity(cls, identity: str) -> PixelEncoder:
        return cls(int(identity.removeprefix("pixels-")))

    def encode(self, image: ImageLike, regions: Iterable[RegionLike] | None) -> EncodedImage:
        decoded = load_image(image)
        pixels = resize_image(decoded, self.size)[None].astype(np.float32)
        return EncodedImage({"whole": pixels}, decoded.size)

    def encode_all(self, images: Split) -> EncodedImages:
        paths = get_image_paths(images)
        errors = [
            result
            for start in range(0, len(paths), SHARD_SIZE)
            for result in decode_crops([*map(Crop, paths[start : start + SHARD_SIZE])], self.size)
            if isinstance(result, KrainoError)
        ]
        if errors:
            raise UnreadableImagesError(errors)
        return EncodedImages({"whole": _PixelFiles(paths, self.size)})


class _PixelFiles:
    """Decodes images as batches need them, so that memory does not grow with the data."""

    def __init__(self, paths: Sequence[Path], size: int) -> None:
        self._paths = paths
        self.shape: tuple[int, ...] = (len(paths), size, size, 3)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        pixels = [load_pixels(self._paths[row], self.shape[1]) for row in rows]
        return np.stack(pixels).astype(np.float32)
