"""Decodes a DICOM image as a viewer displays it (DICOM PS3.3, C.11), with pydicom."""

import importlib.util
import warnings
import zlib
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from PIL import Image

from kraino.features.levels import find_range, scale_to_uint8

if TYPE_CHECKING:
    from pydicom import Dataset

warnings.filterwarnings("ignore", module="pydicom")  # Nonconforming metadata.


def is_dicom(file: BinaryIO) -> bool:
    """Check the signature. The 128 bytes before it may hold another format's, such as TIFF's."""
    header = file.read(132)
    file.seek(0)
    return header[128:] == b"DICM"


def decode_dicom(file: BinaryIO, max_pixels: int) -> Image.Image:
    """Return the 8-bit image of a single-frame file. Raise a ValueError for any other."""
    if not importlib.util.find_spec("pydicom"):
        raise ValueError("it is a DICOM file. Install kraino's extra `dicom`.")
    from pydicom.pixels import apply_color_lut

    dataset = _read_dataset(file, max_bytes=4 * max_pixels)
    if "Rows" not in dataset:
        raise ValueError("it is a DICOM file without an image.")
    if (frame_count := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise ValueError(f"it has {frame_count} frames. Save each frame as a separate image.")
    if dataset.Rows * dataset.Columns > max_pixels:
        raise ValueError(f"it has more than {max_pixels:,} pixels")
    values = dataset.pixel_array  # pydicom converts YCbCr to RGB.
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colors = apply_color_lut(values, dataset)
        return Image.fromarray(scale_to_uint8(colors, 0, np.iinfo(colors.dtype).max))
    if dataset.SamplesPerPixel > 1:
        return Image.fromarray(scale_to_uint8(values, 0, 2**dataset.BitsStored - 1))
    gray = _apply_luts(values, dataset)
    is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
    is_inverted |= dataset.get("PresentationLUTShape") == "INVERSE"
    return Image.fromarray(255 - gray if is_inverted else gray)


def _read_dataset(file: BinaryIO, max_bytes: int) -> Dataset:
    import pydicom

    # pydicom inflates a deflated file with no limit on its size.
    file.seek(132)
    meta = pydicom.filereader.read_dataset(file, False, True, stop_when=lambda t, *_: t.group != 2)
    if meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian:
        inflated = zlib.decompressobj(-zlib.MAX_WBITS).decompress(file.read(), max_bytes)
        if len(inflated) == max_bytes:
            raise ValueError(f"it inflates to more than {max_bytes:,} bytes")
    file.seek(0)
    return pydicom.dcmread(file)


def _apply_luts(values: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Apply the modality LUT, and then the first VOI LUT or window. Return uint8."""
    from pydicom.pixels import apply_modality_lut, apply_voi, apply_windowing

    values = apply_modality_lut(values, dataset)
    if dataset.get("VOILUTSequence"):
        descriptor = dataset.VOILUTSequence[0].LUTDescriptor
        # pydicom indexes the LUT in its entries' data type, which overflows with 8 bits.
        bit_count, descriptor[2] = descriptor[2], 16
        indices = np.rint(values).astype(np.int64).clip(max=descriptor[1] + 2**16 - 1)
        return scale_to_uint8(apply_voi(indices, dataset), 0, 2**bit_count - 1)
    if dataset.get("WindowWidth") and dataset.get("WindowCenter") is not None:
        black, white = apply_windowing(np.array([-np.inf, np.inf]), dataset)
        return scale_to_uint8((apply_windowing(values, dataset) - black) / (white - black), 0, 1)
    if values.dtype == np.uint8 and dataset.BitsStored == 8:
        return values
    black, white = find_range(values)
    return scale_to_uint8(values, black, white if white > black else black + 1)
