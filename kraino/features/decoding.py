"""Decodes an image file into RGB pixels, as an image viewer displays it."""

import contextlib
import functools
import importlib.util
import io
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageSequence

from kraino.core.console import log
from kraino.core.errors import KrainoError
from kraino.core.files import compute_file_digest, compute_value_digest
from kraino.core.paths import PathLike
from kraino.data.dataset import Box
from kraino.features.dicom import decode_dicom, is_dicom
from kraino.features.levels import WHITE_LEVELS, find_levels, scale_to_uint8

ImageLike = PathLike | bytes | Image.Image | np.ndarray

# Part of the feature cache's key: change it when every image's pixels would change. A change to
# some images belongs in `compute_image_digest`.
DECODING = "upright, on white, whole image, antialiased bicubic"

# Pillow would pass some other formats, such as EPS, to external programs.
_FORMATS: tuple[str, ...] = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")

# Pillow rejects more than this before decoding, since a tiny file can declare any size.
MAX_PIXELS = 178_956_970
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # Faulty metadata.

# The bits of a TIFF page's NewSubfileType that mark a thumbnail or a transparency mask.
_AUXILIARY_PAGE = 0b101

_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

if importlib.util.find_spec("pi_heif"):
    import pi_heif

    pi_heif.register_heif_opener()
    _FORMATS += ("HEIF",)


class Crop(NamedTuple):
    """An image file, or a box in it."""

    path: Path
    box: Box | None = None

    def digest(self) -> str:
        content = compute_image_digest(self.path)
        return compute_value_digest([content, self.box]) if self.box else content


def compute_image_digest(path: Path) -> str:
    """Return the key under which whatever is computed from a file's pixels is cached."""
    return _compute_cache_key(path, compute_file_digest(path))


@functools.lru_cache(maxsize=2**18)
def _compute_cache_key(path: Path, content: str) -> str:
    """Return `content`, unless a cache may hold a different decoding of the file under that key."""
    with path.open("rb") as file:
        if is_dicom(file):
            return compute_value_digest([content, "DICOM"])
    try:
        with _open_image(path) as image:
            values = _read_high_depth_values(image, path)
    except KrainoError:
        return compute_value_digest([content, "unreadable"])
    if values is None:
        return content
    full_range = (0, max(1 if values.dtype.kind == "f" else WHITE_LEVELS[-1], values.max()))
    if (levels := find_levels(values)) == full_range and np.isfinite(values).all():
        return content
    return compute_value_digest([content, levels])


def load_pixels(source: ImageLike, size: int) -> np.ndarray:
    """Return the whole image, upright and resized: uint8 RGB of shape (size, size, 3).

    It is never cropped, since questions ask about its edges.
    """
    return resize_image(load_image(source), size)


def resize_image(image: Image.Image, size: int, box: Box | None = None) -> np.ndarray:
    region = image.crop(box) if box else image
    return np.asarray(region.resize((size, size), Image.Resampling.BICUBIC))


def load_image(source: ImageLike, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Return a new RGB image, upright and on white."""
    with _open_image(source, max_pixels) as image:
        if image.width * image.height > max_pixels:
            raise ValueError(f"it has more than {max_pixels:,} pixels")
        return _convert_for_display(image, source)


def load_thumbnail(path: Path, side: int) -> Image.Image:
    """Return a copy that fits a square. A JPEG is decoded at a fraction of its size."""
    with _open_image(path) as image:
        image.draft(None, (side, side))
        return shrink_image(_convert_for_display(image, path), side)


def shrink_image(image: Image.Image, max_side: int) -> Image.Image:
    """Return a copy that fits a square. `Image.thumbnail` can round a side down to 0 pixels."""
    scale = min(max_side / max(image.size), 1)
    return image.resize([max(1, round(side * scale)) for side in image.size], reducing_gap=2)


def read_image_size(source: ImageLike) -> tuple[int, int]:
    """Read the upright image's width and height from the file's header."""
    with _open_image(source) as image:
        width, height = image.size
        # Pillow applies a TIFF's orientation itself.
        is_transposed = _read_orientation(image) in (5, 6, 7, 8) and image.format != "TIFF"
        return (height, width) if is_transposed else (width, height)


@contextlib.contextmanager
def _open_image(source: ImageLike, max_pixels: int = MAX_PIXELS) -> Iterator[Image.Image]:
    in_memory = isinstance(source, bytes | Image.Image | np.ndarray)
    name = ("The file" if isinstance(source, bytes) else "The image") if in_memory else str(source)
    try:
        if isinstance(source, Image.Image | np.ndarray):
            yield source if isinstance(source, Image.Image) else Image.fromarray(source)
            return
        with _open_file(source) as file:
            if is_dicom(file):
                yield decode_dicom(file, max_pixels)
                return
            with Image.open(file, formats=_FORMATS) as image:
                _check_frame_count(image, name)
                yield image
    except FileNotFoundError:
        raise KrainoError(f"{name} does not exist.") from None
    except Image.UnidentifiedImageError:
        hint = "" if "HEIF" in _FORMATS else " For HEIC, install kraino's extra `heic`."
        raise KrainoError(
            f"{name} is not an image that kraino reads: {', '.join(_FORMATS)}, DICOM.{hint}"
        ) from None
    except Exception as error:  # Pillow's decoders raise errors of every class on a corrupt file.
        raise KrainoError(f"{name} cannot be read: {error}") from None


def _open_file(source: PathLike | bytes) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else Path(source).expanduser().open("rb")


def _check_frame_count(image: Image.Image, name: str) -> None:
    """Reject a multi-page TIFF, in which no page represents the others. Log an animation."""
    # A camera's JPEG is an MPO if it embeds a preview or a depth map.
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return
    if image.format != "TIFF":
        _warn_once(f"{name} has several frames. Only the first is read.")
        return
    for index, page in enumerate(ImageSequence.Iterator(image)):
        if index and not page.getexif().get(ExifTags.Base.NewSubfileType, 0) & _AUXILIARY_PAGE:
            raise ValueError("it has several pages. Save each page as a separate image.")
    image.seek(0)


_warn_once = functools.lru_cache(maxsize=2**16)(log.warning)


def _convert_for_display(image: Image.Image, source: ImageLike) -> Image.Image:
    values = _read_high_depth_values(image, source)
    image.load()
    rgb = _composite_on_white(image if values is None else _convert_to_8_bits(values, image))
    transposition = _TRANSPOSITIONS.get(_read_orientation(image))
    return rgb if transposition is None else rgb.transpose(transposition)


def _read_orientation(image: Image.Image) -> int:
    """Read the EXIF orientation. `ImageOps.exif_transpose` would fail on any mistyped tag."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # Viewers show a photo whose metadata is corrupt.
        return 1


def _composite_on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    rgb = image.convert("RGB")
    # Without the orientation tag, an image that is loaded twice is rotated only once.
    rgb.info = {}
    return rgb


def _read_high_depth_values(image: Image.Image, source: ImageLike) -> np.ndarray | None:
    """Return an unloaded image's values of over 8 bits, or None if Pillow's 8 bits suffice."""
    if image.mode == "F" or image.mode.startswith("I"):
        return np.asarray(image)
    if isinstance(source, Image.Image | np.ndarray) or image.format not in ("PNG", "TIFF"):
        return None
    # Pillow keeps only the high byte of 16-bit colour, which loses most of a 12-bit image.
    is_16_bit = image.mode in ("RGB", "RGBA") and ";16" in str(getattr(image, "tile", ""))
    if not is_16_bit:
        return None
    high_bytes = np.asarray(image)[..., :3].astype(np.uint16) << 8
    if find_levels(high_bytes)[1] == WHITE_LEVELS[-1]:
        return None
    return high_bytes | _read_low_bytes(source)


def _read_low_bytes(source: PathLike | bytes) -> np.ndarray:
    """Decode 16-bit RGB with the opposite byte order, so that Pillow keeps each low byte."""
    opposites = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    with _open_file(source) as file, Image.open(file, formats=_FORMATS) as image:
        for index, tile in enumerate(image.tile):
            raw_mode, *options = tile.args if isinstance(tile.args, tuple) else (tile.args,)
            # Gray with alpha has one byte order only. Read as RGBA, its low byte is green.
            is_gray = raw_mode == "LA;16B"
            swapped = "RGBA" if is_gray else raw_mode[:-1] + opposites[raw_mode[-1]]
            image.tile[index] = tile._replace(args=(swapped, *options) if options else swapped)
        return np.asarray(image)[..., [1, 1, 1] if is_gray else [0, 1, 2]]


def _convert_to_8_bits(values: np.ndarray, image: Image.Image) -> Image.Image:
    """Scale `values` to 8 bits; Pillow's own conversion would clip nearly all to white."""
    converted = Image.fromarray(scale_to_uint8(values, *find_levels(values)))
    if image.mode == "RGBA":
        converted.putalpha(image.getchannel("A"))
    return converted
