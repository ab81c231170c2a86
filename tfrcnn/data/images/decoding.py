"""The in-graph image decoder that training and serving share."""

from collections.abc import Callable, Mapping

import tensorflow as tf

from tfrcnn.data.images import bit_depth
from tfrcnn.data.images.bit_depth import HighBitDepth
from tfrcnn.data.images.file_bytes import FileBytes

# The magic number of each format.
JPEG, PNG, WEBP, BMP, GIF = b"\xff\xd8\xff", b"\x89PNG", b"RIFF", b"BM", b"GIF8"

_PNG_BIT_DEPTH_OFFSET = 24
_UINT16_VALUE_COUNT = 2**16

type Branch = Callable[[], tf.Tensor]


def decode_image(encoded: tf.Tensor, high_bit_depth: HighBitDepth = "stretch") -> tf.Tensor:
    """Decodes a JPEG, PNG, WebP, BMP or GIF file, or the first frame of an animation.

    Args:
        encoded: A scalar string.
        high_bit_depth: How a 16-bit PNG is converted; see `bit_depth.convert_to_uint8`.

    Returns:
        uint8 [H, W, 3]: the stored pixels. The EXIF orientation is not applied.
    """
    encoded = tf.convert_to_tensor(encoded)
    decoders = {
        # TensorFlow's default DCT is approximate; this one gives the same pixels as Pillow.
        JPEG: lambda: tf.io.decode_jpeg(encoded, channels=3, dct_method="INTEGER_ACCURATE"),
        # The WebP decoder cannot drop an alpha channel itself.
        WEBP: lambda: _decode_any_format(encoded, channels=0)[..., :3],
        BMP: lambda: _decode_bmp(encoded),
    }
    if high_bit_depth == "stretch":
        decoders[PNG] = lambda: _decode_png(encoded)
    pixels = switch_by_format(encoded, decoders, default=lambda: _decode_any_format(encoded))
    return tf.ensure_shape(pixels, [None, None, 3])


def switch_by_format(
    encoded: tf.Tensor, branches: Mapping[bytes, Branch], default: Branch
) -> tf.Tensor:
    """Runs the branch whose key is the file's magic number."""
    matches = [tf.strings.substr(encoded, 0, len(magic)) == magic for magic in branches]
    first_match = tf.argmax(tf.cast([*matches, True], tf.float32), output_type=tf.int32)
    return tf.switch_case(first_match, [*branches.values(), default])


def _decode_any_format(encoded: tf.Tensor, channels: int = 3) -> tf.Tensor:
    return tf.io.decode_image(encoded, channels=channels, expand_animations=False)


def _decode_bmp(encoded: tf.Tensor) -> tf.Tensor:
    """TensorFlow returns the palette indices of an 8-bit BMP as gray levels."""
    pixels, file = _decode_any_format(encoded), FileBytes(encoded)

    def apply_palette() -> tf.Tensor:
        entries = 14 + file.read_uint(14, 4) + 4 * tf.range(256, dtype=tf.int64)
        palette = tf.cast(file.read_uint(entries[:, None] + [2, 1, 0]), tf.uint8)
        return tf.gather(palette, tf.cast(pixels[..., 0], tf.int32))

    return tf.cond(file.read_uint(28, 2) == 8, apply_palette, lambda: pixels)


def _decode_png(encoded: tf.Tensor) -> tf.Tensor:
    header = FileBytes(tf.strings.substr(encoded, 0, _PNG_BIT_DEPTH_OFFSET + 1))
    return tf.cond(
        header.read_uint(_PNG_BIT_DEPTH_OFFSET) == 16,
        lambda: _stretch_to_uint8(tf.io.decode_png(encoded, channels=3, dtype=tf.uint16)),
        lambda: _decode_any_format(encoded),
    )


def _stretch_to_uint8(pixels: tf.Tensor) -> tf.Tensor:
    """`bit_depth.convert_to_uint8` for uint16 [H, W, 3], by a histogram and a lookup table."""
    pixels = tf.cast(pixels, tf.int32)
    histogram = tf.math.bincount(tf.reshape(pixels, [-1]), minlength=_UINT16_VALUE_COUNT)
    values = tf.range(_UINT16_VALUE_COUNT)
    is_widened = tf.reduce_all((histogram == 0) | (values % bit_depth.REPEATED_BYTE == 0))

    low, high = _compute_value_range(histogram)
    levels = (tf.cast(values, tf.float64) - low) / tf.where(high > low, high - low, 1) * 255
    levels = tf.cast(tf.round(tf.clip_by_value(levels, 0, 255)), tf.int32)
    return tf.gather(tf.cast(tf.where(is_widened, values // 256, levels), tf.uint8), pixels)


def _compute_value_range(histogram: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    last_rank = tf.reduce_sum(histogram) - 1
    outlier_count = tf.minimum(3 * (last_rank // 3 // bit_depth.PIXELS_PER_OUTLIER + 1), last_rank)
    ranks = tf.stack([0, outlier_count, last_rank - outlier_count, last_rank])
    ranked_values = tf.searchsorted(tf.cumsum(histogram), ranks, side="right")
    minimum, low, high, maximum = tf.unstack(tf.cast(ranked_values, tf.float64), 4)
    margin = tf.where(high > low, bit_depth.OUTLIER_MARGIN * (high - low), _UINT16_VALUE_COUNT)
    return tf.maximum(minimum, low - margin), tf.minimum(maximum, high + margin)
