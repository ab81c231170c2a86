"""EXIF orientation inside a graph. Cameras store unrotated pixels and an orientation tag."""

import tensorflow as tf

from tfrcnn.data.images.decoding import JPEG, PNG, WEBP, switch_by_format
from tfrcnn.data.images.file_bytes import FileBytes

_ORIENTATION_TAG, _LONG_TYPE = 0x0112, 4
_EXIF_PREFIX = b"Exif\0\0"
_MAX_BLOCKS = 2**12
# Orientations 5 to 8 swap rows and columns. Then these reverse the rows, and these the columns.
_FLIPPED_ORIENTATIONS = ((3, 4, 7, 8), (2, 3, 6, 7))


def apply_orientation(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Returns the stored pixels, uint8 [H, W, 3], upright."""

    def reorient() -> tf.Tensor:
        transposed = tf.cond(
            orientation >= 5, lambda: tf.transpose(pixels, [1, 0, 2]), lambda: pixels
        )
        axes = tf.where(tf.reduce_any(orientation == _FLIPPED_ORIENTATIONS, axis=1))[:, 0]
        return tf.reverse(transposed, axes)

    upright = tf.cond((orientation >= 2) & (orientation <= 8), reorient, lambda: pixels)
    return tf.ensure_shape(upright, [None, None, 3])


def read_exif_orientation(encoded: tf.Tensor) -> tf.Tensor:
    """Returns the orientation tag of a file: 1 to 8 if it is valid, and 0 if it is absent."""
    file = FileBytes(encoded)
    finders = {
        JPEG: lambda: _find_exif_in_jpeg(file),
        PNG: lambda: _find_exif_in_png(file),
        WEBP: lambda: _find_exif_in_webp(file),
    }
    exif = switch_by_format(encoded, finders, default=lambda: file.length)
    tiff = tf.where(file.has_bytes(exif, _EXIF_PREFIX), exif + len(_EXIF_PREFIX), exif)
    big_endian = file.has_bytes(tiff, b"MM")
    directory = tiff + file.read_uint(tiff + 4, 4, big_endian)
    entries = directory + 2 + 12 * tf.range(file.read_uint(directory, 2, big_endian))
    is_long = file.read_uint(entries + 2, 2, big_endian) == _LONG_TYPE
    values = tf.where(
        is_long,
        file.read_uint(entries + 8, 4, big_endian),
        file.read_uint(entries + 8, 2, big_endian),
    )
    orientations = values[file.read_uint(entries, 2, big_endian) == _ORIENTATION_TAG]
    return tf.reduce_sum(orientations[-1:])


def _find_exif_in_jpeg(file: FileBytes) -> tf.Tensor:
    """Returns the offset of the EXIF data, or else the file's length, where reads return 0."""

    def is_exif(offset: tf.Tensor) -> tf.Tensor:
        return file.has_bytes(offset, b"\xff\xe1") & file.has_bytes(offset + 4, _EXIF_PREFIX)

    def get_segment_size(offset: tf.Tensor) -> tf.Tensor:
        is_padding = file.has_bytes(offset, b"\xff\xff") | ~file.has_bytes(offset, b"\xff")
        return tf.where(
            is_padding, tf.ones_like(offset), 2 + file.read_uint(offset + 2, 2, big_endian=True)
        )

    start_of_scan = b"\xff\xda"
    segment = file.find_block(
        2,
        lambda offset: is_exif(offset) | file.has_bytes(offset, start_of_scan),
        get_segment_size,
        _MAX_BLOCKS,
    )
    return tf.where(is_exif(segment), segment + 4, file.length)


def _find_exif_in_png(file: FileBytes) -> tf.Tensor:
    chunk = file.find_block(
        8,
        predicate=lambda offset: file.has_bytes(offset + 4, b"eXIf"),
        get_block_size=lambda offset: 12 + file.read_uint(offset, 4, big_endian=True),
        max_blocks=_MAX_BLOCKS,
    )
    return tf.where(file.has_bytes(chunk + 4, b"eXIf"), chunk + 8, file.length)


def _find_exif_in_webp(file: FileBytes) -> tf.Tensor:
    chunk = file.find_block(
        12,
        predicate=lambda offset: file.has_bytes(offset, b"EXIF"),
        get_block_size=lambda offset: (
            8 + (file.read_uint(offset + 4, 4) + 1) // 2 * 2
        ),  # padded to even
        max_blocks=_MAX_BLOCKS,
    )
    return tf.where(file.has_bytes(chunk, b"EXIF"), chunk + 8, file.length)
