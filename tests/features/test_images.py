import io
import random
import struct

import cv2
import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image

from kraino import KrainoError
from kraino.core.files import compute_file_digest
from kraino.export import images
from kraino.features.decoding import Crop, load_image, load_thumbnail, read_image_size
from kraino.features.drawing import draw_heatmap
from kraino.features.levels import find_levels

COLOURS = np.random.default_rng(0).integers(0, 256, (7, 13, 4), np.uint8)
RGB, GREY = COLOURS[..., :3], COLOURS[..., 0]


def encode_image(pixels, kind, **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def encode_16_bit(pixels, bits, suffix=".png"):
    """Encode 8-bit `pixels`, scaled to `bits`, in a 16-bit file. Alpha uses all 16 bits."""
    values = np.atleast_3d(np.rint(pixels / 255 * (2**bits - 1)))
    values[..., 3:] = np.atleast_3d(pixels)[..., 3:] * 257.0
    values[..., :3] = values[..., :3][..., ::-1].copy()
    return cv2.imencode(suffix, values.astype(np.uint16))[1].tobytes()


def encode_exif(*entries, order="<"):
    """Encode EXIF data from (tag, type, count, four value bytes), without validation."""
    head = b"Exif\0\0" + (b"II*\0" if order == "<" else b"MM\0*")
    body = b"".join(struct.pack(f"{order}HHI4s", *entry) for entry in entries)
    return head + struct.pack(f"{order}IH", 8, len(entries)) + body + bytes(4)


def encode_bmp(bits, extra=b"", compression=0, height=7, header=40):
    """Encode a BMP of random pixels, after `extra`: a palette or channel masks."""
    rows = random.Random(0).randbytes((13 * bits + 31) // 32 * 4 * 7)
    info = struct.pack("<IiiHHI20x", header, 13, height, 1, bits, compression) + extra
    return struct.pack("<2s8xI", b"BM", 14 + len(info)) + info + rows


def compute_max_difference(pixels, expected):
    assert np.shape(pixels) == np.shape(expected)
    return np.abs(np.asarray(pixels, int) - np.asarray(expected, int)).max()


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "colour"])
def test_a_high_bit_depth_image_is_scaled_by_its_own_range(pixels, suffix, bits, tmp_path):
    (path := tmp_path / f"x{suffix}").write_bytes(encode_16_bit(pixels, bits, suffix))
    assert compute_max_difference(load_image(path), load_image(pixels)) <= 1
    # Caches from before this scaling are valid only for the full range.
    assert (Crop(path).digest() == compute_file_digest(path)) == (bits == 16)


@pytest.mark.parametrize(
    ("values", "expected", "keeps_cache_key"),
    [
        (np.float32([0, 0.2, 1]), [0, 51, 255], True),
        (np.float32([0, 200, 1000]), [0, 51, 255], True),
        (np.int32([0, 20_000, 100_000]), [0, 51, 255], True),
        (np.float32([np.nan, 200, 1000, np.inf]), [0, 51, 255, 255], False),
        (np.float32([-1, -0.6, 1]), [0, 51, 255], False),
        (np.int32([-1024, -205, 3071]), [0, 51, 255], False),
        (np.uint8([0, 1, 15]), [0, 1, 15], True),
    ],
)
def test_measurements_are_scaled_to_8_bits(values, expected, keeps_cache_key, tmp_path):
    (path := tmp_path / "x.tiff").write_bytes(encode_image(values[None], "TIFF"))
    assert np.asarray(load_image(path))[0, :, 0].tolist() == expected
    assert (Crop(path).digest() == compute_file_digest(path)) == keeps_cache_key


def encode_scan(outlier_count, channel_count, suffix=".png"):
    """Encode a 10-bit ramp whose last pixels have the highest 16-bit value."""
    values = np.linspace(0, 1023, 64 * 64).repeat(channel_count).reshape(-1, channel_count)
    values[len(values) - outlier_count :] = 65535
    return cv2.imencode(suffix, values.reshape(64, 64, -1).astype(np.uint16))[1].tobytes()


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_one_outlier_does_not_rescale_an_image(channel_count, suffix, tmp_path):
    (path := tmp_path / f"x{suffix}").write_bytes(encode_scan(1, channel_count, suffix))
    assert compute_max_difference(load_image(path), load_image(encode_scan(0, channel_count))) == 0
    # A cache may hold this file's nearly black decoding under its content digest.
    assert Crop(path).digest() != compute_file_digest(path)


def test_the_white_level_rises_gradually_with_the_outlier_count():
    values, white_levels = np.full((128, 128), 1023, np.uint16), []
    for index in range(200):
        values.flat[index] = 1024
        white_levels.append(find_levels(values)[1])
    assert (white_levels[0], white_levels[-1]) == (1023, 4095)
    assert np.diff(np.log(white_levels)).max() < 0.011


@pytest.mark.parametrize(("dtype", "outlier"), [("f4", 1e9), ("f4", -1e9), ("i4", -32768)])
def test_one_outlier_does_not_rescale_signed_values(dtype, outlier):
    values = np.linspace(0, 1000, 64 * 64).reshape(64, 64).astype(dtype)
    expected = np.asarray(load_image(values))
    values[0, 0] = outlier
    assert compute_max_difference(np.asarray(load_image(values))[1:], expected[1:]) <= 1


def test_high_bit_depth_gray_with_alpha_keeps_its_low_bytes():
    samples = np.stack([GREY.astype(int) * 4, np.full(GREY.shape, 65535)], axis=-1)
    png = tf.io.encode_png(samples.astype(np.uint16)).numpy()
    assert compute_max_difference(load_image(png), load_image(GREY)) <= 1


def encode_frames(kind, **options):
    return encode_image(RGB, kind, save_all=True, append_images=[Image.fromarray(~RGB)], **options)


def test_a_multipage_tiff_is_rejected_even_if_its_first_page_is_cached(tmp_path):
    (path := tmp_path / "stack.tif").write_bytes(encode_frames("TIFF"))
    with pytest.raises(KrainoError, match="stack.tif cannot be read: it has several pages"):
        load_image(path)
    assert Crop(path).digest() != compute_file_digest(path)


def test_a_tiff_thumbnail_is_not_a_page():
    file = encode_frames("TIFF", tiffinfo={ExifTags.Base.NewSubfileType: 1})
    assert compute_max_difference(load_image(file), RGB) == 0


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF", "MPO"])
def test_an_animation_is_reported_once_and_keeps_its_cache_key(kind, tmp_path, caplog):
    (path := tmp_path / "x").write_bytes(encode_frames(kind))
    assert Crop(path).digest() == compute_file_digest(path)
    assert load_image(path).size == (13, 7)
    assert caplog.text.count(f"{path} has several frames") == (kind != "MPO")


@pytest.mark.parametrize("size", [(20_000, 1), (1, 20_000)])
def test_a_thin_image_has_a_heat_map_and_a_thumbnail(size, tmp_path):
    Image.new("RGB", size).save(path := tmp_path / "thin.png")
    assert sorted(draw_heatmap(path, np.ones(4)).size) == [1, 1024]
    assert sorted(load_thumbnail(path, 64).size) == [1, 64]


ROTATION_TAG = (ExifTags.Base.Orientation, 3, 1, b"\6")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "mistyped_tag", [(296, 8, 1, b"\xff\xff"), (282, 2, 3, b"72"), (34665, 4, 1, b"z")]
)
def test_a_mistyped_tag_does_not_stop_a_photo_being_rotated(kind, mistyped_tag):
    file = encode_image(RGB, kind, exif=encode_exif(ROTATION_TAG, mistyped_tag))
    image = load_image(file)
    assert compute_max_difference(image, np.rot90(load_image(encode_image(RGB, kind)), -1)) == 0
    assert read_image_size(file) == image.size == load_image(image).size


def test_a_tiff_is_rotated_once():
    file = encode_image(RGB, "TIFF", tiffinfo={ExifTags.Base.Orientation: 6})
    assert compute_max_difference(load_image(file), np.rot90(RGB, -1)) == 0


def test_corrupt_metadata_is_ignored():
    assert (
        compute_max_difference(load_image(encode_image(RGB, "PNG", exif=b"Exif\0\0nonsense")), RGB)
        == 0
    )


@pytest.mark.parametrize("kind", ["AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP"])
def test_a_corrupt_file_decodes_or_raises_a_kraino_error(kind):
    valid_file, rng, reasons = encode_image(RGB, kind), random.Random(0), []
    for _ in range(40):
        offset = rng.randrange(len(valid_file))
        try:
            load_image(
                valid_file[:offset]
                + rng.randbytes(4)
                + valid_file[offset + 4 : rng.choice([None, -9])],
                999,
            )
        except KrainoError as error:
            reasons.append(str(error))
    assert reasons
    assert all(reason.startswith("The file ") for reason in reasons)


PALETTE = random.Random(1).randbytes(1024)
INDEXED = Image.fromarray(RGB).quantize(16)
GIF = encode_image(INDEXED, "GIF")
READABLE = {
    **{f"{n}-bit bmp": encode_bmp(n, PALETTE[: 4 * 2**n]) for n in (1, 4, 8)},
    **{f"{n}-bit bmp": encode_bmp(n) for n in (16, 24, 32)},
    **{f"{mode} bmp": encode_image(INDEXED.convert(mode), "BMP") for mode in ("1", "L", "P")},
    "top-down bmp": encode_bmp(4, PALETTE[:64], height=-7),
    "565 bmp": encode_bmp(16, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), 3),
    "alpha bmp": encode_bmp(
        32, struct.pack("<4I68x", 0xFF, 0xFF00, 0xFF0000, 0xFF << 24), 3, header=124
    ),
    **{
        f"{bits}-bit {name} png": encode_16_bit(pixels, bits)
        for bits in (12, 16)
        for name, pixels in (("grey", GREY), ("colour", RGB), ("alpha", COLOURS))
    },
    **{f"{count} outliers": encode_scan(count, 3) for count in (1, 4, 5, 20, 60)},
    "gray outlier": encode_scan(1, 1),
    "animated gif": encode_frames("GIF"),
    "animated png": encode_frames("PNG"),
    "png that ends in tRNS": encode_image(INDEXED.convert("1"), "PNG") + b"tRNS",
    "local palette": encode_image(
        INDEXED, "GIF", transparency=3, include_color_table=True, comment="hi"
    ),
    "mistyped tag": encode_image(RGB, "JPEG", exif=encode_exif(ROTATION_TAG, (282, 2, 3, b"72"))),
    "long tag": encode_image(RGB, "JPEG", exif=encode_exif((274, 4, 1, b"\0\0\0\6"), order=">")),
    "byte tag": encode_image(RGB, "JPEG", exif=encode_exif((274, 1, 1, b"\6"))),
    "xmp": encode_image(RGB, "JPEG", xmp=b'<x tiff:Orientation="8"/>'),
    "xmp and exif": encode_image(
        RGB, "JPEG", xmp=b'<x tiff:Orientation="8"/>', exif=encode_exif(ROTATION_TAG)
    ),
    "webp": encode_image(RGB, "WEBP", lossless=True, exif=encode_exif(ROTATION_TAG)),
}
UNREADABLE = {
    "empty": b"",
    "text": b"<html>",
    "tiff": encode_image(RGB, "TIFF"),
    "compressed bmp": encode_bmp(8, PALETTE, compression=1),
    "gif on a larger canvas": GIF[:6] + b"\x40" + GIF[7:],
    "16-bit transparent colour": encode_image(GREY.astype(np.uint16), "PNG", transparency=3),
    **{f"half a {kind}": encode_image(RGB, kind)[:-150] for kind in ("BMP", "GIF", "JPEG", "PNG")},
}


@pytest.fixture(scope="module")
def decode_in_a_saved_model(tmp_path_factory):
    def check_readable(files):
        return tf.map_fn(
            lambda file: images.decode_or_blank(file)[1], files, fn_output_signature=tf.bool
        )

    module, directory = tf.Module(), str(tmp_path_factory.mktemp("decoder"))
    module.one = tf.function(images.decode_or_blank, [tf.TensorSpec((), "string")], autograph=False)
    module.each = tf.function(check_readable, [tf.TensorSpec([None], "string")], autograph=False)
    tf.saved_model.save(module, directory)
    return tf.saved_model.load(directory)


@pytest.mark.parametrize("name", READABLE)
def test_a_saved_model_decodes_the_same_pixels_as_pillow(decode_in_a_saved_model, name):
    pixels, readable = decode_in_a_saved_model.one(READABLE[name])
    assert readable
    assert compute_max_difference(pixels, load_image(READABLE[name])) <= 2


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_file_fails_only_its_own_row(decode_in_a_saved_model, name):
    with pytest.raises(tf.errors.InvalidArgumentError):
        images.decode(tf.constant(UNREADABLE[name]))
    readable = decode_in_a_saved_model.each([GIF, UNREADABLE[name], GIF])
    assert readable.numpy().tolist() == [True, False, True]
