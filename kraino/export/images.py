"""Decodes image files in a TensorFlow graph, to the pixels that `features.decoding` gives."""

from contextlib import AbstractContextManager

import tensorflow as tf

from kraino.features.levels import RAMP_END, WHITE_LEVELS, count_outliers

_ORIENTATION_TAG = 0x0112
# By orientation tag: whether to transpose, and then to flip top to bottom, and left to right.
_BITS = ("000", "000", "001", "011", "010", "100", "101", "111", "110")
_TRANSFORMS = [[bit == "1" for bit in bits] for bits in _BITS]


def decode(file: tf.Tensor) -> tf.Tensor:
    """Return uint8 RGB of shape (height, width, 3), upright and on white.

    The op fails on a file that it cannot decode correctly, such as a TIFF or a compressed BMP.
    """
    data = tf.io.decode_raw(file, tf.uint8)

    def has_signature(signature: bytes) -> tf.Tensor:
        return tf.strings.substr(file, 0, len(signature)) == signature

    pixels = tf.case(
        [
            # TensorFlow's default is a faster, less accurate transform than Pillow's.
            (
                has_signature(b"\xff\xd8"),
                lambda: tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE"),
            ),
            (has_signature(b"\x89PNG"), lambda: _decode_png(file, data)),
            (has_signature(b"GIF8"), lambda: tf.io.decode_gif(_make_gif_opaque(file, data))[0]),
            (has_signature(b"BM"), lambda: _decode_bmp(data)),
        ],
        default=lambda: _composite_on_white(tf.io.decode_image(file, expand_animations=False)),
    )
    pixels = tf.ensure_shape(pixels, (None, None, 3))
    exif_orientation = _read_exif_orientation(data)
    orientation = tf.cond(
        exif_orientation >= 0, lambda: exif_orientation, lambda: _read_xmp_orientation(file)
    )
    transforms = tf.gather(_TRANSFORMS, tf.where(orientation <= 8, orientation, 0))
    upright = tf.cond(transforms[0], lambda: tf.transpose(pixels, (1, 0, 2)), lambda: pixels)
    return tf.reverse(upright, tf.where(transforms[1:])[:, 0])


def decode_or_blank(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return `decode`'s pixels and True, or one white pixel and False. The op never fails."""
    # Only tf.data can catch an op's error inside a graph.
    decode_file = tf.autograph.experimental.do_not_convert(lambda file: (decode(file), True))
    decoded = tf.data.Dataset.from_tensors(file).map(decode_file).ignore_errors()
    blank = tf.data.Dataset.from_tensors((tf.fill((1, 1, 3), tf.constant(255, "uint8")), False))
    return decoded.concatenate(blank).take(1).get_single_element()


def resize(pixels: tf.Tensor, size: int) -> tf.Tensor:
    """Resize as Pillow does: horizontally, then vertically, rounding after each pass."""
    for shape in ((tf.shape(pixels)[0], size), (size, size)):
        pixels = tf.image.resize(pixels, shape, "bicubic", antialias=True)
        pixels = tf.floor(tf.clip_by_value(pixels, 0, 255) + 0.5)
    return tf.ensure_shape(pixels, (size, size, 3))


def _decode_png(file: tf.Tensor, data: tf.Tensor) -> tf.Tensor:
    has_alpha = data[25] >= 4
    has_transparent_color = tf.reduce_min(_find_pattern(data, b"tRNS")) < tf.reduce_min(
        _find_pattern(data, b"IDAT")
    )

    def decode_16_bit() -> tf.Tensor:
        with _require(~has_transparent_color, "A 16-bit PNG with a transparent colour"):
            values = tf.cast(tf.io.decode_png(file, 4, "uint16"), "float32")
        white = _find_white_level(tf.reshape(tf.reduce_max(values[..., :3], axis=2), (-1, 1)))
        scaled = tf.minimum(values * (255 / tf.stack([white, white, white, WHITE_LEVELS[-1]])), 255)
        return _composite_on_white(tf.cast(tf.round(scaled), "uint8"))

    return tf.case(
        [
            (data[24] == 16, decode_16_bit),
            (
                has_alpha | has_transparent_color,
                lambda: _composite_on_white(tf.io.decode_png(file, 4)),
            ),
        ],
        # The alpha that TensorFlow adds to an opaque file of under 8 bits is not opaque.
        default=lambda: tf.io.decode_png(file, 3),
    )


def _find_white_level(brightness: tf.Tensor) -> tf.Tensor:
    """Compute `levels.find_levels`' white level from `brightness` of shape (pixels, 1)."""
    counts = tf.math.count_nonzero(brightness > WHITE_LEVELS[:-1], axis=0, dtype="int32")
    outlier_count = count_outliers(tf.size(brightness))
    ramp = (counts - outlier_count) / tf.maximum((RAMP_END - 1) * outlier_count, 1)
    steps = tf.cast(tf.reduce_sum(tf.clip_by_value(ramp, 0, 1)), "float32")
    return tf.round((WHITE_LEVELS[0] + 1) * 4**steps) - 1


def _decode_bmp(data: tf.Tensor) -> tf.Tensor:
    """Read an uncompressed BMP. TensorFlow's decoder ignores palettes and channel masks."""
    start, header_size, width, height, compression = (
        _read_little_endian(data[position : position + 4]) for position in (10, 14, 18, 22, 30)
    )
    bits, has_masks, top_down = _read_little_endian(data[28:30]), compression == 3, height >= 2**31
    height = tf.where(top_down, 2**32 - height, height)
    is_supported = (header_size >= 40) & tf.reduce_any(bits == [1, 4, 8, 16, 24, 32])
    is_uncompressed = (compression == 0) | (has_masks & (bits > 8))
    with _require(is_supported & is_uncompressed & (width > 0) & (height > 0), "This kind of BMP"):
        stride = (width * bits + 31) // 32 * 4
        rows = tf.reshape(data[start : start + height * stride], (height, stride))

    def decode_with_palette() -> tf.Tensor:
        palette = tf.reshape(data[14 + header_size : start - (start - 14) % 4], (-1, 4))
        shifts = tf.cast(tf.range(8 - bits, -1, -bits), "uint8")
        fields = tf.bitwise.right_shift(rows[..., None], shifts)
        indices = tf.reshape(tf.cast(fields, "int64") % 2**bits, (height, -1))[:, :width]
        return tf.gather(palette[:, 2::-1], indices)

    def decode_with_masks() -> tf.Tensor:
        file_masks = _read_little_endian(tf.reshape(_gather_bytes(data, tf.range(54, 70)), (4, 4)))
        file_masks *= tf.cast(tf.stack([True, True, True, header_size >= 56]), "int64")
        default_masks = tf.constant(
            [[0xFF0000, 0xFF00, 0xFF, 0], [0x7C00, 0x3E0, 0x1F, 0]], "int64"
        )
        masks = tf.where(has_masks, file_masks, default_masks[tf.cast(bits == 16, "int32")])
        values = _read_little_endian(tf.reshape(rows[:, : width * bits // 8], (height, width, -1)))
        with _require(tf.reduce_all(masks[:3] > 0), "This kind of BMP"):
            channels = tf.bitwise.bitwise_and(values[..., None], masks[masks > 0])
        return _composite_on_white(tf.cast(channels * 255 // masks[masks > 0], "uint8"))

    pixels = tf.cond(bits <= 8, decode_with_palette, decode_with_masks)
    return tf.cond(top_down, lambda: pixels, lambda: pixels[::-1])


def _make_gif_opaque(file: tf.Tensor, data: tf.Tensor) -> tf.Tensor:
    """Paint the first frame's transparent colour white; TensorFlow would make it black."""

    def read_byte(offset: tf.Tensor | int) -> tf.Tensor:
        return tf.cast(data[offset], "int32")

    def count_colors(flags: tf.Tensor) -> tf.Tensor:
        return tf.where(flags >= 128, tf.bitwise.left_shift(2, flags % 8), 0)

    def skip_extension(offset: tf.Tensor, control: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        (end,) = tf.while_loop(
            lambda position: read_byte(position) > 0,
            lambda position: [position + read_byte(position) + 1],
            [offset + 2],
        )
        return end + 1, tf.where(read_byte(offset + 1) == 0xF9, offset + 3, control)

    frame, control = tf.while_loop(
        lambda offset, _: read_byte(offset) == ord("!"),
        skip_extension,
        (13 + 3 * count_colors(read_byte(10)), 0),
    )
    has_local_palette = read_byte(frame + 9) >= 128
    index = read_byte(control + 3)

    def repaint() -> tf.Tensor:
        color_offset = tf.where(has_local_palette, frame + 10, 13) + 3 * index
        offsets = tf.stack([control, color_offset, color_offset + 1, color_offset + 2])[:, None]
        values = tf.stack([read_byte(control) - 1, 255, 255, 255])
        patched = tf.tensor_scatter_nd_update(tf.cast(data, "int32"), offsets, values)
        return tf.strings.reduce_join(tf.gather([bytes([n]) for n in range(256)], patched))

    in_palette = index < count_colors(read_byte(tf.where(has_local_palette, frame + 9, 10)))
    transparent = (control > 0) & (read_byte(control) % 2 == 1) & in_palette
    fills_canvas = tf.reduce_all(data[frame + 5 : frame + 9] == data[6:10])
    with _require(fills_canvas, "A GIF whose first frame is not the size of its canvas"):
        return tf.cond(transparent, repaint, lambda: tf.identity(file))


def _composite_on_white(pixels: tf.Tensor) -> tf.Tensor:
    def composite() -> tf.Tensor:
        values = tf.cast(pixels, "float32")
        return tf.cast(tf.round(255 - (255 - values[..., :3]) * values[..., 3:] / 255), "uint8")

    return tf.cond(tf.shape(pixels)[2] == 4, composite, lambda: pixels)


def _read_exif_orientation(data: tf.Tensor) -> tf.Tensor:
    """Read the EXIF orientation of a JPEG, PNG or WebP file; it is negative if there is none."""

    def follows_marker(marker: bytes, distance: int) -> tf.Tensor:
        before = _gather_bytes(data, headers[:, None] - distance + tf.range(4))
        return tf.reduce_all(before == list(marker), axis=1)

    headers = tf.concat([_find_pattern(data, b"II*\0"), _find_pattern(data, b"MM\0*")], axis=0)
    is_exif = follows_marker(b"Exif", 6) | follows_marker(b"eXIf", 4) | follows_marker(b"EXIF", 8)
    start = tf.reduce_min(tf.boolean_mask(headers, is_exif))

    def read_orientation() -> tf.Tensor:
        little_endian = _gather_bytes(data, start) == ord("I")
        # EXIF data is shorter than 64 kB, so only the low half of a long number counts.
        low_half = tf.where(little_endian, 0, 2)

        def read_short(offset: tf.Tensor) -> tf.Tensor:
            first = _gather_bytes(data, start + offset)
            second = _gather_bytes(data, start + offset + 1)
            return tf.where(little_endian, first + 256 * second, 256 * first + second)

        directory = read_short(4 + low_half)
        entries = directory + 2 + 12 * tf.range(read_short(directory))
        entries = entries[read_short(entries) == _ORIENTATION_TAG]
        is_short, is_long = (
            tf.reduce_any(read_short(entries + 2)[:, None] == types, axis=1)
            for types in ([3, 8], [4, 9])
        )
        values = read_short(entries + 8 + tf.where(is_long, low_half, 0))
        return tf.reduce_max(tf.where(is_short | is_long, values, 0))

    return tf.cond(tf.reduce_any(is_exif), read_orientation, lambda: tf.constant(-1))


def _read_xmp_orientation(file: tf.Tensor) -> tf.Tensor:
    """Read the orientation that photo editors write as XML; it is 0 if there is none."""
    parts = tf.strings.split(file, "tiff:Orientation", maxsplit=1)
    value = tf.strings.substr(tf.strings.reduce_join(parts[1:]), 0, 3)
    matches = value == [[f'="{n}', f">{n}<"] for n in range(9)]
    return tf.argmax(tf.reduce_any(matches, axis=1), output_type="int32")


def _require(condition: tf.Tensor, kind: str) -> AbstractContextManager:
    """Make the ops of a `with` block fail unless the condition holds."""
    message = f"{kind} cannot be read here. Send it as a JPEG or an 8-bit PNG."
    return tf.control_dependencies([tf.debugging.Assert(condition, [message])])


def _gather_bytes(data: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    """Return the bytes at `offsets` as int32; an offset past the end gives the last byte."""
    return tf.cast(tf.gather(data, tf.clip_by_value(offsets, 0, tf.size(data) - 1)), "int32")


def _read_little_endian(data: tf.Tensor) -> tf.Tensor:
    """Read the last axis as the bytes of a little-endian int64."""
    weights = 256 ** tf.range(tf.shape(data, "int64")[-1])
    return tf.reduce_sum(tf.cast(data, "int64") * weights, axis=-1)


def _find_pattern(data: tf.Tensor, pattern: bytes) -> tf.Tensor:
    """Return every offset at which `pattern` starts."""
    starts = tf.cast(tf.where(data[: 1 - len(pattern)] == pattern[0]), "int32")
    windows = tf.cast(tf.gather(data, starts + tf.range(len(pattern))), "int32")
    return tf.boolean_mask(starts[:, 0], tf.reduce_all(windows == list(pattern), axis=1))
