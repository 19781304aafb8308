import io
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest

from kraino import KrainoError
from kraino.core.files import compute_file_digest
from kraino.features.decoding import compute_image_digest, load_image, read_image_size

SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"


def encode_dicom(values, photometric="MONOCHROME2", dtype="int16", **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(np.array([values], dtype), photometric, min(12, np.iinfo(dtype).bits))
    dataset.update(elements)
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def make_lut(entries, first_value, bit_count):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "SS", [len(entries), first_value, bit_count])
    item.add_new("LUTData", "US", entries)
    return [item]


RESCALE = {"RescaleSlope": 2, "RescaleIntercept": -1000}
WINDOW = {"WindowCenter": [0.5, 900], "WindowWidth": [511, 20]}
MODALITY_LUT = {"ModalityLUTSequence": make_lut([500, 0, 100], 10, 16)}
VOI_LUT = {"VOILUTSequence": make_lut([index // 4 for index in range(1024)], -24, 8)}


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ([100, 120, 200], {}, [0, 51, 255]),
        ([7, 7], {}, [0, 0]),
        ([100, 120, 200], {"dtype": "uint8"}, [100, 120, 200]),
        ([100, 120, 200], {"photometric": "MONOCHROME1"}, [255, 204, 0]),
        ([0, 5], {"photometric": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}, [255, 0]),
        ([-155, 55], WINDOW, [50, 155]),
        ([0, 400, 600, 2000], RESCALE | WINDOW, [0, 28, 228, 255]),
        ([-155, 55], WINDOW | {"photometric": "MONOCHROME1"}, [205, 100]),
        ([0, 5], {"WindowCenter": 0, "WindowWidth": 0}, [0, 255]),
        ([10, 11, 12], MODALITY_LUT, [255, 0, 51]),
        ([-500, 376, 2000], VOI_LUT | WINDOW, [0, 100, 255]),
    ],
)
def test_gray_values_follow_the_luts(values, options, expected):
    pixels = np.asarray(load_image(encode_dicom(values, **options)), int)
    assert pixels[0, :, 0] == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("name", ["SC_rgb_rle_16bit", "SC_ybr_full_422_uncompressed"])
def test_color_is_converted_to_8_bit_rgb(name):
    assert load_image(SAMPLES / f"{name}.dcm").getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=3)


def test_a_palette_is_applied():
    pixels = np.asarray(load_image(SAMPLES / "examples_palette.dcm"))
    assert (pixels[..., 0] != pixels[..., 2]).any()


def test_a_tiff_preamble_is_ignored():
    path = SAMPLES / "CT_small.dcm"
    content = path.read_bytes()
    assert content.startswith(b"II*\0")
    assert load_image(path) == load_image(bytes(128) + content[128:])
    assert read_image_size(path) == (128, 128)
    assert compute_image_digest(path) != compute_file_digest(path)


@pytest.mark.parametrize(
    ("name", "max_pixels", "message"),
    [
        ("rtdose", 10**6, "it has 15 frames"),
        ("rtplan", 10**6, "without an image"),
        ("MR_truncated", 10**6, "less than expected"),
        ("MR_small", 100, "more than 100 pixels"),
        ("image_dfl", 100, "inflates to more than 400 bytes"),
    ],
)
def test_an_unusable_file_is_refused(name, max_pixels, message):
    with pytest.raises(KrainoError, match=f"{name}.dcm cannot be read: .*{message}"):
        load_image(SAMPLES / f"{name}.dcm", max_pixels)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(KrainoError, match="extra `dicom`"):
        load_image(SAMPLES / "CT_small.dcm")
