"""The encoded images that the server holds between requests."""

import threading
from collections import OrderedDict
from typing import NamedTuple

from PIL import Image

from kraino.features.encoded import EncodedImage

MAX_IMAGES = 128
MAX_BYTES = 512 * 2**20


class StoredImage(NamedTuple):
    id: str
    encoded: EncodedImage
    preview: Image.Image

    @property
    def nbytes(self) -> int:
        # Pillow keeps four bytes for an RGB pixel.
        return self.encoded.nbytes + 4 * self.preview.width * self.preview.height


class ImageStore:
    """A thread-safe LRU cache, bounded by `MAX_IMAGES` and `MAX_BYTES`."""

    def __init__(self) -> None:
        self._images: OrderedDict[str, StoredImage] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, image_id: str) -> StoredImage | None:
        with self._lock:
            if image_id in self._images:
                self._images.move_to_end(image_id)
            return self._images.get(image_id)

    def add(self, image: StoredImage) -> StoredImage:
        with self._lock:
            self._images[image.id] = image
            while len(self._images) > 1 and self._exceeds_limits():
                self._images.popitem(last=False)
        return image

    def _exceeds_limits(self) -> bool:
        size = sum(image.nbytes for image in self._images.values())
        return len(self._images) > MAX_IMAGES or size > MAX_BYTES
