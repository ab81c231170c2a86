"""Decoding for a server. The header is checked first, since a small file can declare gigapixels."""

import tensorflow as tf

from tfrcnn.data.images.bit_depth import HighBitDepth
from tfrcnn.data.images.decoding import BMP, GIF, JPEG, PNG, WEBP, decode_image, switch_by_format
from tfrcnn.data.images.file_bytes import FileBytes
from tfrcnn.data.images.pil_io import MAX_PIXELS

_GIF_EXTENSION, _GIF_FRAME, _GIF_END = b"!", b",", b";"


def decode_within_limit(encoded: tf.Tensor, high_bit_depth: HighBitDepth = "stretch") -> tf.Tensor:
    """Like `decode_image`, but fails before decoding an image of more than `MAX_PIXELS`."""
    size = read_declared_size(encoded)
    is_readable = tf.debugging.Assert(
        tf.reduce_all(size > 0), ["Not a readable image. Send JPEG, PNG, WebP, BMP or GIF."]
    )
    is_within_limit = tf.debugging.Assert(
        tf.reduce_prod(tf.cast(size, tf.float64)) <= MAX_PIXELS,
        [f"The image has more than {MAX_PIXELS:,} pixels. Shrink it. Width and height:", size],
    )
    with tf.control_dependencies([is_readable, is_within_limit]):
        checked = tf.identity(encoded)
    first_frame = switch_by_format(
        checked, {GIF: lambda: _keep_first_frame(checked)}, lambda: checked
    )
    return decode_image(first_frame, high_bit_depth)


def read_declared_size(encoded: tf.Tensor) -> tf.Tensor:
    """Returns the width and height in a file's header as int64 [2], or zeros without a header."""
    file = FileBytes(encoded)
    readers = {
        JPEG: lambda: tf.gather(tf.image.extract_jpeg_shape(encoded, tf.int64), [1, 0]),
        PNG: lambda: file.read_uint([16, 20], 4, big_endian=True),
        WEBP: lambda: _read_webp_size(file),
        BMP: lambda: _abs_int32(file.read_uint([18, 22], 4)),  # negative if top-down
        GIF: lambda: file.read_uint([6, 8], 2),
    }
    return switch_by_format(encoded, readers, default=lambda: tf.zeros(2, tf.int64))


def _abs_int32(unsigned: tf.Tensor) -> tf.Tensor:
    return tf.minimum(unsigned, 2**32 - unsigned)


def _read_webp_size(file: FileBytes) -> tf.Tensor:
    lossy = file.read_uint([26, 28], 2) % 2**14
    lossless = file.read_uint(21, 4) // [1, 2**14] % 2**14 + 1
    extended = file.read_uint([24, 27], 3) + 1
    is_variant = tf.stack(
        [file.has_bytes(8, b"WEBP" + variant) for variant in (b"VP8 ", b"VP8L", b"VP8X")]
    )
    return tf.reduce_sum(
        tf.cast(is_variant, tf.int64)[:, None] * [lossy, lossless, extended], axis=0
    )


def _keep_first_frame(gif: tf.Tensor) -> tf.Tensor:
    """Truncates a GIF, since the decoder would allocate every frame, each with its own size."""
    file = FileBytes(gif)

    def get_palette_size(flags_offset: tf.Tensor | int) -> tf.Tensor:
        flags = file.read_uint(flags_offset)
        return flags // 128 * 3 * 2 ** (flags % 8 + 1)

    def skip_sub_blocks(start: tf.Tensor, max_blocks: int) -> tf.Tensor:
        return 1 + file.find_block(
            start,
            lambda offset: file.has_bytes(offset, b"\0"),
            lambda offset: 1 + file.read_uint(offset),
            max_blocks,
        )

    frame = file.find_block(
        13 + get_palette_size(10),
        predicate=lambda offset: ~file.has_bytes(offset, _GIF_EXTENSION),
        get_block_size=lambda offset: skip_sub_blocks(offset + 2, max_blocks=2**12) - offset,
        max_blocks=2**5,
    )
    fills_canvas = tf.debugging.Assert(
        file.has_bytes(frame, _GIF_FRAME)
        & tf.reduce_all(file.read_uint(frame + [5, 7], 2) == file.read_uint([6, 8], 2)),
        ["The GIF's first frame does not have the size of its canvas. Send the image as PNG."],
    )
    with tf.control_dependencies([fills_canvas]):
        end = skip_sub_blocks(frame + 11 + get_palette_size(frame + 9), max_blocks=2**17)
        return tf.strings.substr(gif, tf.zeros_like(end), end) + _GIF_END
