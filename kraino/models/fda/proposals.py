"""Object proposals from OpenCV's selective search (Uijlings et al. 2013)."""

import numpy as np
from PIL import Image

from kraino.core.errors import KrainoError

# Part of the cache key: change it whenever the proposed boxes would change.
METHOD = "selective search at 128 pixels, by votes"

_IMAGE_SIZE, _SCALE = 128, 50
_MIN_AREA, _MAX_AREA, _MAX_ASPECT_RATIO = 0.015, 0.9, 5
_VOTE_IOU, _SUPPRESSION_IOU = 0.7, 0.4


def propose_boxes(image: Image.Image, count: int) -> np.ndarray:
    """Return up to `count` boxes (left, top, right, bottom) in pixels, most likely first.

    OpenCV orders its boxes partly at random. Here a box ranks by how many others nearly equal
    it, since an object's outline comes up again under each way of grouping the pixels.
    """
    try:
        from cv2 import ximgproc
    except ImportError:
        raise KrainoError(
            "fda with regions=crops finds boxes with OpenCV's selective search. "
            "Install kraino's extra `opencv`, or give --boxes for every image."
        ) from None

    resized = image.resize((_IMAGE_SIZE, _IMAGE_SIZE), Image.Resampling.BICUBIC)
    search = ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(np.ascontiguousarray(np.asarray(resized)[..., ::-1]))
    search.switchToSelectiveSearchFast(_SCALE, _SCALE)
    candidates = np.unique(np.reshape(search.process(), (-1, 4)), axis=0) / _IMAGE_SIZE
    sides = candidates[:, 2:]
    area = sides.prod(axis=1)
    is_compact = sides.max(axis=1) < _MAX_ASPECT_RATIO * sides.min(axis=1)
    boxes = np.hstack([candidates[:, :2], candidates[:, :2] + sides])
    boxes = boxes[is_compact & (area > _MIN_AREA) & (area < _MAX_AREA)]

    iou = compute_iou(boxes, boxes)
    votes = (iou > _VOTE_IOU).sum(axis=1)
    kept: list[int] = []
    while votes.any() and len(kept) < count:
        kept.append(int(votes.argmax()))
        votes[iou[kept[-1]] > _SUPPRESSION_IOU] = 0
    return boxes[kept] * (2 * image.size)


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union of each pair of boxes: (len(first), len(second))."""
    top_left = np.maximum(first[:, None, :2], second[:, :2])
    bottom_right = np.minimum(first[:, None, 2:], second[:, 2:])
    intersection = (bottom_right - top_left).clip(0).prod(axis=-1)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=-1) for boxes in (first, second)]
    return intersection / (areas[0][:, None] + areas[1] - intersection)
