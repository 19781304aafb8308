"""Regions as the paper has them: proposed boxes, ImageNet's labels, and each crop encoded."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from kraino.backbones import Backbone
from kraino.core.console import log, make_progress_bar
from kraino.core.errors import KrainoError
from kraino.data.dataset import Region, Split
from kraino.features.cache import FeatureCache
from kraino.features.decoding import (
    Crop,
    ImageLike,
    compute_image_digest,
    load_image,
    read_image_size,
    resize_image,
)
from kraino.features.encoded import EncodedImage, EncodedImages, Table
from kraino.features.extraction import SHARD_SIZE, Extractor, map_in_threads
from kraino.models.fda import proposals
from kraino.models.fda.regions import RegionEncoder
from kraino.models.fda.settings import FdaRecipe
from kraino.models.words.inputs import RegionLike
from kraino.runtime.network import Network


class CropEncoder(RegionEncoder):
    def __init__(self, recipe: FdaRecipe, backbone: Backbone) -> None:
        super().__init__(recipe, Extractor(backbone, precision=recipe.precision))
        self._backbone = backbone
        crop_backbone = backbone.at_size(recipe.crop_size) if backbone.at_size else backbone
        self.crops = Extractor(crop_backbone, precision=recipe.precision)
        self._box_cache = FeatureCache(backbone, f"{self._max_regions} boxes: {proposals.METHOD}")

    def get_networks(self) -> list[Network]:
        return [*super().get_networks(), self.crops.network]

    def get_label_names(self) -> Sequence[str]:
        return self._backbone.labeller.names if self._backbone.labeller else ()

    def encode(self, image: ImageLike, regions: Iterable[RegionLike] | None) -> EncodedImage:
        decoded = load_image(image)
        clipped = self._clip_regions(
            self._detect(decoded) if regions is None else regions, decoded.size
        )
        whole = super().encode(decoded, None).parts["whole"]
        crops = whole[:0]
        if clipped:
            size = self.crops.backbone.size
            crops = self.crops.encode(
                np.stack([resize_image(decoded, size, r.box) for r in clipped])
            )
            clipped = self._fill_labels([clipped], crops)[0]
        return EncodedImage({"regions": crops, "whole": whole}, decoded.size, tuple(clipped))

    def encode_all(self, images: Split) -> EncodedImages:
        whole = super().encode_all(images).parts["whole"]
        paths = [Path(example.image_key) for example in images]
        paths_without_boxes = [
            path for path, e in zip(paths, images, strict=True) if e.regions is None
        ]
        detections = dict(
            zip(paths_without_boxes, self._detect_all(paths_without_boxes), strict=True)
        )
        regions = [
            self._clip_regions(
                detections[path] if e.regions is None else e.regions, read_image_size(path)
            )
            for path, e in zip(paths, images, strict=True)
        ]
        crops = self.crops.load_lazily(
            [
                Crop(path, r.box)
                for path, image_regions in zip(paths, regions, strict=True)
                for r in image_regions
            ]
        )
        return EncodedImages({"regions": crops, "whole": whole}, self._fill_labels(regions, crops))

    def _detect(self, image: Image.Image) -> Iterable[RegionLike]:
        if not self._max_regions:
            return []
        if self._detector is not None:
            return self._detector(image)
        self._require_labeller()
        return [(None, box) for box in proposals.propose_boxes(image, self._max_regions)]

    def _detect_all(self, paths: Sequence[Path]) -> list[Iterable[RegionLike]]:
        # A user's function may have changed since the last call, so only proposals are cached.
        if self._detector is not None or not self._max_regions or not paths:
            return [self._detect(load_image(path)) if self._max_regions else [] for path in paths]
        self._require_labeller()
        paths_by_digest = {compute_image_digest(path): path for path in paths}
        boxes: dict[str, np.ndarray] = {}
        for shard in self._box_cache.read(paths_by_digest):
            boxes.update(zip(shard.digests, shard.features, strict=True))
        if pending := [digest for digest in paths_by_digest if digest not in boxes]:
            log.info("Finding regions in %s images", f"{len(pending):,}")
        for start in make_progress_bar("Regions", iterable=range(0, len(pending), SHARD_SIZE)):
            digests = pending[start : start + SHARD_SIZE]
            proposed = np.stack(
                map_in_threads(self._propose_padded, [paths_by_digest[d] for d in digests])
            )
            self._box_cache.write(digests, proposed)
            boxes.update(zip(digests, proposed, strict=True))
        return [[(None, box) for box in boxes[compute_image_digest(path)]] for path in paths]

    def _propose_padded(self, path: Path) -> np.ndarray:
        boxes = proposals.propose_boxes(load_image(path), self._max_regions)
        return np.pad(boxes, ((0, self._max_regions - len(boxes)), (0, 0)))

    def _require_labeller(self) -> None:
        if self._backbone.labeller is None:
            raise KrainoError(
                f"The backbone {self._backbone.name} has no classifier to label detected boxes. "
                "Use siglip or resnet50, give --boxes for every image, or register a detector."
            )

    def _fill_labels(self, regions: list[list[Region]], crops: Table) -> list[list[Region]]:
        """Return `regions` with missing labels predicted by the backbone."""
        flat = [region for image_regions in regions for region in image_regions]
        rows = np.flatnonzero([region.label is None for region in flat])
        if not len(rows) or (labeller := self._backbone.labeller) is None:
            return regions
        chunks = np.array_split(rows, math.ceil(len(rows) / 4096))
        labels = (label for chunk in chunks for label in labeller.label(crops[chunk]))
        return [
            [r._replace(label=next(labels)) if r.label is None else r for r in image_regions]
            for image_regions in regions
        ]
