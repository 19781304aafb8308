"""Encoded images: features in named parts."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from kraino.data.dataset import Region


class Table(Protocol):
    """Rows of features that may stay on disk until they are indexed."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True)
class EncodedImage:
    """One encoded image, which answers any number of questions. `Run.look` makes it.

    Attributes:
        parts: Features by name. "whole" and "mirrored" have one row, and "regions" has a row per
            region.
        size: The upright image's width and height, if the model read an image.
        regions: The image's objects, for a model that reads them.
    """

    parts: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)
    size: tuple[int, int] | None = None
    regions: tuple[Region, ...] = ()

    @property
    def features(self) -> np.ndarray:
        """The rows of all parts in one array. With several backbones, those of the first."""
        parts = list(self.parts.values()) or [np.empty((0, 0))]
        return np.concatenate([part for part in parts if part.shape[1:] == parts[0].shape[1:]])

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts.values())


@dataclasses.dataclass(frozen=True)
class EncodedImages:
    """Many encoded images. Each part holds its rows in image order.

    Attributes:
        regions: Each image's objects, for a model that reads them.
    """

    parts: Mapping[str, Table] = dataclasses.field(default_factory=dict)
    regions: Sequence[Sequence[Region]] = ()
