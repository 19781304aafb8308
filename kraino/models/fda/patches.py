"""Regions from one pass of a backbone whose patches lie in the space of its words, such as SigLIP.

The labels are the things that the training questions name. Each label gets one box, around the
patches that resemble it most, and a box's features are the mean of the patches under it.
"""

import copy
import dataclasses
import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from kraino.backbones import Backbone
from kraino.core.console import make_progress_bar
from kraino.data.dataset import Region, Split
from kraino.features.decoding import ImageLike, load_image, read_image_size, resize_image
from kraino.features.encoded import EncodedImage, EncodedImages, Table
from kraino.features.extraction import Extractor
from kraino.metrics.wordnet import compute_physical_fraction
from kraino.models.contract import Files
from kraino.models.encoders.images import get_image_paths
from kraino.models.encoders.text import TextSpace
from kraino.models.fda.matching import extract_nouns
from kraino.models.fda.proposals import compute_iou
from kraino.models.fda.regions import RegionEncoder
from kraino.models.fda.settings import FdaRecipe
from kraino.models.stored import decode_npz, encode_npz
from kraino.models.words.inputs import RegionLike
from kraino.runtime.arrays import Array, cast, get_namespace, l2_normalize
from kraino.text.tokens import tokenize

LABELS_FILE = "labels.npz"
MAX_LABELS = 800
# Enough for a stable mean, whatever the data's size.
_CENTERING_IMAGE_COUNT = 200
# A general word, such as "person", matches weakly even where it fits. So the labels that questions
# often use rank higher, by this much times the logarithm of their count.
_FREQUENCY_BONUS = 0.03
# A box contains the patches that match its label by more than this fraction of the best match.
_PATCH_THRESHOLD = 0.5
# Labels whose boxes overlap by more than this, such as "man" and "player", name one object.
_SAME_OBJECT_IOU = 0.6


@dataclasses.dataclass(frozen=True)
class Labels:
    """The label statistics that a run learns from its training questions and images.

    Attributes:
        names: The labels.
        vectors: Each label's centred unit vector.
        bonuses: What is added to each label's best cosine when the labels are ranked.
        means: The mean whole image and the mean patch, which would dominate the cosines.
    """

    names: np.ndarray
    vectors: np.ndarray
    bonuses: np.ndarray
    means: np.ndarray


class PatchEncoder(RegionEncoder):
    """Pools regions from a patch grid. Call `fit_labels` or `restore_labels` before encoding."""

    labels: Labels

    def __init__(self, recipe: FdaRecipe, backbone: Backbone) -> None:
        super().__init__(recipe, Extractor(backbone, grid=True, precision=recipe.precision))
        self._text = TextSpace(backbone, recipe.precision)

    def fit_labels(self, train: Split) -> PatchEncoder:
        grids = self.extractor.load_lazily(
            get_image_paths(train.with_examples(train.get_distinct_images()[0]))
        )
        rows = np.arange(0, grids.shape[0], math.ceil(grids.shape[0] / _CENTERING_IMAGE_COUNT))
        sample = l2_normalize(grids[rows].astype(np.float32))
        means = np.stack([sample[:, 0].mean(axis=0), sample[:, 1:].mean(axis=(0, 1))])
        counts = Counter(noun for e in train for noun in extract_nouns(tokenize(e.question)))
        names = [word for word, _ in counts.most_common() if compute_physical_fraction(word)][
            :MAX_LABELS
        ]
        if not (names and self._max_regions):
            return self._with_labels(Labels(np.array([], str), means[:0], np.zeros(0), means))
        # Prompts share a large common component. "thing" lets it be removed from a single label.
        vectors = self._text.embed([*names, "thing"])
        vectors = l2_normalize(vectors - vectors.mean(axis=0))[:-1]
        bonuses = _FREQUENCY_BONUS * np.log([counts[name] for name in names])
        return self._with_labels(Labels(np.array(names), vectors, bonuses, means))

    def files(self) -> Files:
        return {LABELS_FILE: encode_npz(**vars(self.labels))}

    def restore_labels(self, files: Files) -> PatchEncoder:
        return self._with_labels(Labels(**decode_npz(files[LABELS_FILE])))

    def deduplicate(self, regions: Sequence[Region], selected: list[int]) -> list[int]:
        """Keep the first of the `selected` indices for each box, which may have several labels."""
        first: dict[Sequence[float], int] = {}
        for index in selected:
            first.setdefault(regions[index].box, index)
        return list(first.values())

    def encode(self, image: ImageLike, regions: Iterable[RegionLike] | None) -> EncodedImage:
        decoded = load_image(image)
        grid = self.extractor.encode(resize_image(decoded, self.extractor.backbone.size)[None])[0]
        if regions is None and self._detector and self._max_regions:
            regions = self._detector(decoded)
        whole, patches = self.center_grid(grid)
        clipped = self._resolve_regions(patches, regions, decoded.size)
        parts = {
            "regions": pool_patches(patches, _normalize_boxes(clipped, decoded.size)),
            "whole": whole[None],
        }
        return EncodedImage(parts, decoded.size, tuple(clipped))

    def encode_all(self, images: Split) -> EncodedImages:
        paths = get_image_paths(images)
        grids, wholes, regions, boxes = self.extractor.load_lazily(paths), [], [], []
        for row in make_progress_bar(
            "Regions", iterable=range(len(paths)), unit=" images", delay=2
        ):
            input_regions, size = images[row].regions, read_image_size(paths[row])
            if input_regions is None and self._detector and self._max_regions:
                input_regions = tuple(self._detector(load_image(paths[row])))
            whole, patches = self.center_grid(grids[np.array([row])][0])
            wholes.append(whole)
            regions.append(self._resolve_regions(patches, input_regions, size))
            boxes.append(_normalize_boxes(regions[-1], size))
        parts: dict[str, Table] = {"regions": _PooledRegions(self, grids, boxes)}
        return EncodedImages(parts | {"whole": np.stack(wholes)}, regions)

    def center_grid(self, grid: Array) -> tuple[Array, Array]:
        """Return centred unit vectors of the image and its patches from (1 + patches, width)."""
        grid = l2_normalize(cast(grid, "float32"))
        return l2_normalize(grid[0] - self.labels.means[0]), l2_normalize(
            grid[1:] - self.labels.means[1]
        )

    def _resolve_regions(
        self, patches: np.ndarray, input_regions: Iterable[RegionLike] | None, size: tuple[int, int]
    ) -> list[Region]:
        names, vectors = self.labels.names.tolist(), self.labels.vectors
        if input_regions is None:
            labels, boxes = find_boxes(patches @ vectors.T, self.labels.bonuses, self._max_regions)
            input_regions = zip(
                [names[index] for index in labels], (boxes * (2 * size)).tolist(), strict=True
            )
        regions = self._clip_regions(input_regions, size)
        for index, region in enumerate(regions):
            if region.label is None:
                cosines = pool_patches(patches, _normalize_boxes([region], size)) @ vectors.T
                regions[index] = region._replace(label=names[cosines.argmax()] if names else "")
        return regions

    def _with_labels(self, labels: Labels) -> PatchEncoder:
        encoder = copy.copy(self)
        encoder.labels = labels
        return encoder


def find_boxes(
    cosines: np.ndarray, bonuses: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` best-matching label indices, and a box for each, normalized to [0, 1].

    Args:
        cosines: Of each patch with each label, (patches, labels).
        bonuses: What is added to each label's best cosine to rank it.
    """
    side = math.isqrt(len(cosines))
    positions = np.arange(side, dtype=np.float32)
    # One patch alone is noisy, so each is blurred with its neighbours.
    blur = np.exp(-((positions[:, None] - positions) ** 2))
    blur /= blur.sum(axis=1, keepdims=True)
    maps = blur @ cosines.T.reshape(-1, side, side) @ blur.T
    peaks = maps.max(axis=(1, 2))
    labels = np.argsort(-(peaks + bonuses), kind="stable")[:count]
    # Every span of rows, with every span of columns, is a candidate.
    starts, ends = np.triu_indices(side + 1, 1)
    spans = ((starts[:, None] <= positions) & (positions < ends[:, None])).astype(np.float32)
    sums = spans @ (maps[labels] - _PATCH_THRESHOLD * peaks[labels, None, None]) @ spans.T
    rows, columns = np.divmod(sums.reshape(-1, len(spans) ** 2).argmax(axis=1), len(spans))
    boxes = np.stack([starts[columns], starts[rows], ends[columns], ends[rows]], axis=1) / side
    for index, is_duplicate in enumerate(compute_iou(boxes, boxes) > _SAME_OBJECT_IOU):
        boxes[index] = boxes[is_duplicate.argmax()]
    return labels, boxes


def pool_patches(patches: Array, boxes: Array) -> Array:
    """Return the area-weighted mean of `patches` under each of `boxes`, normalized to [0, 1]."""
    xp, side = get_namespace(patches), math.isqrt(patches.shape[0])
    edges = np.linspace(0, 1, side + 1, dtype=np.float32)

    def measure_overlap(start: Array, end: Array) -> Array:
        return xp.maximum(xp.minimum(end, edges[1:]) - xp.maximum(start, edges[:-1]), 0)

    heights, widths = (
        measure_overlap(boxes[:, 1:2], boxes[:, 3:4]),
        measure_overlap(boxes[:, 0:1], boxes[:, 2:3]),
    )
    weights = xp.reshape(heights[:, :, None] * widths[:, None], (-1, side * side))
    return xp.matmul(weights / xp.sum(weights, axis=1, keepdims=True), patches)


def _normalize_boxes(regions: Sequence[Region], size: tuple[int, int]) -> np.ndarray:
    return (np.reshape([region.box for region in regions], (-1, 4)) / (2 * size)).astype(np.float32)


class _PooledRegions:
    """A row per region, image after image. Rows are pooled lazily, when indexed."""

    def __init__(self, encoder: PatchEncoder, grids: Table, boxes: Sequence[np.ndarray]) -> None:
        self._encoder, self._grids, self._boxes = encoder, grids, np.concatenate(boxes)
        self._images = np.repeat(np.arange(len(boxes)), list(map(len, boxes)))
        self.shape: tuple[int, ...] = (len(self._boxes), grids.shape[-1])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        spans = np.split(rows, 1 + np.flatnonzero(np.diff(self._images[rows])))
        return np.concatenate([self._pool_image(span) for span in spans])

    def _pool_image(self, rows: np.ndarray) -> np.ndarray:
        _, patches = self._encoder.center_grid(self._grids[self._images[rows[:1]]][0])
        return pool_patches(patches, self._boxes[rows])
