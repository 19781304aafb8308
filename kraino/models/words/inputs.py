"""Questions as word ids, each pointing at its image's features."""

import abc
import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType

import numpy as np

from kraino.data.dataset import Region, Split
from kraino.features.decoding import ImageLike
from kraino.features.encoded import EncodedImage, EncodedImages, Table
from kraino.runtime.backend import pad_length
from kraino.runtime.network import Network
from kraino.text.vocabulary import PADDING

MIN_PADDED_WORDS = 8

# A label, or None, and a box (left, top, right, bottom) in pixels.
type RegionLike = tuple[str | None, Sequence[float]]


class ImageEncoder(abc.ABC):
    """Computes the image features of a model.

    Attributes:
        identity: Differs whenever the features of an image would. A run stores it.
        input_names: The network's input for each part that it reads.
    """

    identity: str | None
    input_names: Mapping[str, str] = MappingProxyType({"whole": "image"})

    @abc.abstractmethod
    def encode(self, image: ImageLike, regions: Iterable[RegionLike] | None) -> EncodedImage:
        """Encode one image, without the cache."""

    @abc.abstractmethod
    def encode_all(self, images: Split) -> EncodedImages:
        """Encode the image of each example, through the cache."""

    def has_identity(self, identity: str | None) -> bool:
        """Return whether this encoder computes the features of a run that stored `identity`."""
        return True

    def get_networks(self) -> list[Network]:
        return []


@dataclasses.dataclass(frozen=True)
class WordInputs:
    """Encoded questions. Each points at its image's row, so no image is held twice.

    Attributes:
        words: Word ids of shape (questions, longest), padded on the right.
        image_rows: Each question's row in the tables.
        tables: The image inputs of the network by name; none for a blind model.
        regions: The regions that each question selected, if the model reads regions.
    """

    words: np.ndarray
    image_rows: np.ndarray
    tables: Mapping[str, Table]
    regions: Sequence[tuple[Region, ...]] = ()

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        return (self.words != PADDING).sum(axis=1)

    def batch(
        self, rows: np.ndarray, per_image: int = 1, tables: Iterable[str] | None = None
    ) -> dict[str, np.ndarray]:
        """Return the network's inputs for `rows`, padded to the longest by `pad_length`.

        Args:
            per_image: The rows come in groups of this many about one image, which is read once.
            tables: The image inputs to read; by default all.
        """
        image_rows = self.image_rows[rows[::per_image]]
        images = {name: self.tables[name][image_rows] for name in tables or self.tables}
        question = self.words[rows, : self.lengths[rows].max()]
        return {"question": pad_length(question, MIN_PADDED_WORDS), **images}

    def sort_by_length(self, rows: np.ndarray) -> np.ndarray:
        """Return `rows` sorted by ascending question length."""
        return rows[np.argsort(self.lengths[rows], kind="stable")]

    def groups(self, rows: np.ndarray, max_size: int) -> dict[int, np.ndarray]:
        """Group `rows` by image, and return an array (groups, size) for each group size."""
        rows = rows[np.argsort(self.image_rows[rows], kind="stable")]
        by_size = defaultdict(list)
        for same_image in np.split(rows, 1 + np.flatnonzero(np.diff(self.image_rows[rows]))):
            for group in np.array_split(same_image, math.ceil(len(same_image) / max_size)):
                by_size[len(group)].append(group)
        return {size: np.stack(groups) for size, groups in sorted(by_size.items())}

    def get_group_size(self, rows: np.ndarray) -> int:
        """Return the largest `per_image` that `batch` accepts for `rows`."""
        changes = 1 + np.flatnonzero(np.diff(self.image_rows[rows]))
        return int(np.gcd.reduce([*changes, len(rows)]))
