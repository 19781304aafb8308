"""An image's regions for `fda`: from the data, a registered detector or the built-in one."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import cast

from PIL import Image

from kraino.core.errors import KrainoError, make_unknown_name_error
from kraino.data.dataset import Region, Split
from kraino.features.extraction import Extractor
from kraino.models.contract import Files
from kraino.models.encoders.images import BackboneEncoder
from kraino.models.fda.settings import BUILT_IN_DETECTOR, FdaRecipe
from kraino.models.words.inputs import RegionLike

Detector = Callable[[Image.Image], Iterable[RegionLike]]
DETECTORS: dict[str, Detector] = {}


def register_detector(name: str) -> Callable[[Detector], Detector]:
    """Register a function as `detector=name`.

    It takes an upright RGB Pillow image and returns pairs of a label and a box (left, top, right,
    bottom) in pixels, best first. Register it again before you load a run that uses it.

        @kraino.register_detector("mine")
        def detect(image):
            return [("dog", (10, 20, 200, 180))]
    """
    if name == BUILT_IN_DETECTOR:
        raise KrainoError(f"{name!r} is a built-in name. Choose another name.")

    def register(detector: Detector) -> Detector:
        DETECTORS[name] = detector
        return detector

    return register


class RegionEncoder(BackboneEncoder):
    """Encodes an image as the parts "regions", with a row per region, and "whole"."""

    def __init__(self, recipe: FdaRecipe, extractor: Extractor) -> None:
        if recipe.detector != BUILT_IN_DETECTOR and recipe.detector not in DETECTORS:
            error = make_unknown_name_error(
                "detector", recipe.detector, [BUILT_IN_DETECTOR, *DETECTORS]
            )
            raise KrainoError(
                f"{error} For a custom detector, first import the code that calls "
                f"kraino.register_detector({recipe.detector!r})."
            )
        super().__init__(extractor)
        self._max_regions, self._detector = recipe.max_regions, DETECTORS.get(recipe.detector)

    def fit_labels(self, train: Split) -> RegionEncoder:
        """Return an encoder whose labels are fitted on `train`."""
        return self

    def files(self) -> Files:
        """Return what `fit_labels` learned, as files for the run directory."""
        return {}

    def restore_labels(self, files: Files) -> RegionEncoder:
        """Return an encoder with the labels stored in `files`."""
        return self

    def get_label_names(self) -> Sequence[str]:
        """Return the labels that detected boxes can have, besides the question words."""
        return ()

    def deduplicate(self, regions: Sequence[Region], selected: list[int]) -> list[int]:
        """Return the `selected` indices without those that repeat an object."""
        return selected

    def _clip_regions(self, regions: Iterable[RegionLike], size: tuple[int, int]) -> list[Region]:
        """Round and clip `regions` to `size`, and return the first `max_regions` non-empty ones."""
        clipped = []
        try:
            for label, (left, top, right, bottom) in regions:
                left, top = max(0, math.floor(left)), max(0, math.floor(top))
                right, bottom = min(size[0], math.ceil(right)), min(size[1], math.ceil(bottom))
                if left < right and top < bottom:
                    # The subclass replaces a label of None.
                    clipped.append(Region(cast(str, label), (left, top, right, bottom)))
        except (TypeError, ValueError, OverflowError) as error:
            raise KrainoError(
                f"A region must be a label and a box (left, top, right, bottom): {error}"
            ) from None
        return clipped[: self._max_regions]
