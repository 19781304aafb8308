"""Reads labelled boxes that come with the data: a COCO `instances` file, or a table."""

import dataclasses
import json
import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from kraino.core.errors import KrainoError
from kraino.core.files import read_json
from kraino.data.columns import TableFormat
from kraino.data.dataset import Dataset, Example, Region
from kraino.data.formats import read_table
from kraino.data.formats.table import Cell, make_missing_column_error
from kraino.data.images import NameIndex

_LABEL_COLUMNS = ("label", "class", "category", "name", "object")
_CORNER_LAYOUTS = (
    ("left", "top", "right", "bottom"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
)
_SIZE_LAYOUTS = (
    ("x", "y", "width", "height"),
    ("x", "y", "w", "h"),
    ("left", "top", "width", "height"),
    ("bbox",),
    ("box",),
)


class RegionIndex:
    """The regions of each image that some files list."""

    def __init__(self, paths: Sequence[Path], encoding: str = "utf-8") -> None:
        self._regions: dict[str, list[Region]] = {}
        for path in paths:
            self._regions |= _read_regions(path, encoding)
        self._index = NameIndex(list(self._regions))

    def of(self, *names: str) -> tuple[Region, ...] | None:
        """Return the regions under the first of an image's names that is listed, or None."""
        for name in names:
            match self._index.find(name):
                case [row]:
                    return tuple(self._regions[self._index.names[row]])
                case [_, _, *_]:
                    raise KrainoError(f"The boxes list several images that could be {name!r}.")
        return None


def attach_boxes(data: Dataset, paths: Sequence[Path], encoding: str = "utf-8") -> Dataset:
    """Attach regions to each example whose image the files list."""
    index = RegionIndex(paths, encoding)
    cache: dict[str, tuple[Region, ...] | None] = {}

    def add_regions(example: Example) -> Example:
        if example.image_key not in cache:
            cache[example.image_key] = index.of(example.image_key, example.image)
        return dataclasses.replace(example, regions=cache[example.image_key])

    splits = [split.with_examples(map(add_regions, split)) for split in data.values()]
    if all(regions is None for regions in cache.values()):
        raise KrainoError(f"{paths[0]} lists none of the data's images. Compare their names.")
    return Dataset(splits)


def _read_regions(path: Path, encoding: str) -> dict[str, list[Region]]:
    if not path.is_file():
        raise KrainoError(f"The file of boxes {path} does not exist.")
    if path.suffix.lower() == ".json":
        # Segmentation polygons are most of a COCO file, and are dropped as it is parsed.
        document = read_json(path, object_hook=lambda record: record | {"segmentation": None})
        if isinstance(document, dict) and "annotations" in document:
            return _read_coco(path, document)
    regions = _read_box_table(path, encoding)
    if all(max(region.box) <= 1 for image_regions in regions.values() for region in image_regions):
        raise KrainoError(f"{path} has no box beyond pixel 1. Give boxes in pixels, not fractions.")
    return regions


def _read_coco(path: Path, document: dict[str, Any]) -> dict[str, list[Region]]:
    try:
        labels = {category["id"]: category["name"] for category in document["categories"]}
        names = {image["id"]: image["file_name"] for image in document["images"]}
        regions: dict[str, list[Region]] = {name: [] for name in names.values()}
        for annotation in document["annotations"]:
            label = labels[annotation["category_id"]]
            regions[names[annotation["image_id"]]].append(
                _make_region(label, annotation["bbox"], True)
            )
    except (KeyError, TypeError, ValueError) as error:
        raise KrainoError(f"{path} is not a COCO instances file: {error!r}") from None
    return regions


class _BoxColumns:
    sheet = None

    def select_columns(self, names: Collection[str]) -> list[str]:
        """Return the columns of the image, the label and the box."""
        image = TableFormat().find_columns("image", names)
        label = [name for name in _LABEL_COLUMNS if name in names]
        box = [
            layout
            for layout in (*_CORNER_LAYOUTS, *_SIZE_LAYOUTS)
            if all(name in names for name in layout)
        ]
        return [image[0], label[0], *box[0]] if image and label and box else []

    def make_missing_error(self, path: Path, headers: Sequence[str]) -> KrainoError:
        remedy = "Boxes need image, label, and x, y, width, height or left, top, right, bottom."
        return make_missing_column_error(
            path, headers, "for a box's image, label or coordinates", remedy
        )


def _read_box_table(path: Path, encoding: str) -> dict[str, list[Region]]:
    regions: dict[str, list[Region]] = {}
    for number, cells in read_table(path, _BoxColumns(), encoding).rows:
        image, label, *layout = cells
        image_regions = regions.setdefault(str(cells[image]), [])
        values = [cells[name] for name in layout]
        # A row with only an image means that the image has no objects.
        if any(values) and not cells[label]:
            raise KrainoError(f"{path}, row {number}: the box has no label. Fill it in.")
        if cells[label]:
            try:
                image_regions.append(
                    _make_region(
                        str(cells[label]),
                        _parse_coordinates(values),
                        tuple(layout) in _SIZE_LAYOUTS,
                    )
                )
            except TypeError, ValueError, RecursionError:
                raise KrainoError(
                    f"{path}, row {number}: a box is four plain numbers, such as 1300 or 10.5."
                ) from None
    return regions


def _parse_coordinates(cells: list[Cell]) -> Sequence[str | float]:
    if len(cells) > 1:
        row = " ".join(map(str, cells))
        if "," in row and ("." in row or re.search(r",\d{3}\b", row)):
            raise ValueError("a comma may mark decimals or thousands")
        return [str(cell).replace(",", ".") for cell in cells]
    return cells[0] if isinstance(cells[0], list) else json.loads(cells[0])


def _make_region(label: str, coordinates: Sequence[str | float], has_size: bool) -> Region:
    left, top, right, bottom = box = [float(number) for number in coordinates]
    if not all(map(math.isfinite, box)):
        raise ValueError(f"{box} is not finite")
    return Region(label, (left, top, right + left * has_size, bottom + top * has_size))
