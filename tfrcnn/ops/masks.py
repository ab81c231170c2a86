"""Instance masks as bitmaps that each cover a box."""

import math
from typing import NamedTuple

import tensorflow as tf

from tfrcnn.ops import boxes as box_ops


class BoxMasks(NamedTuple):
    bitmaps: tf.Tensor  # [B, G, h, w] uint8, from 0 to 255
    boxes: tf.Tensor  # [B, G, 4], the area of the image that each bitmap covers
    is_valid: tf.Tensor  # [B, G], false for an object without a mask


def crop_masks(
    bitmaps: tf.Tensor, bitmap_boxes: tf.Tensor, rois: tf.Tensor, size: int, aligned: bool
) -> tf.Tensor:
    """RoIAlign of each bitmap on its own RoI, with about one sample for each bitmap pixel.

    Args:
        bitmaps: uint8 [..., h, w].
        bitmap_boxes: [..., 4], the area that each bitmap covers.
        rois: [..., 4].
        size: the side of the result.
        aligned: false for the legacy RoIAlign, which samples half a pixel off.

    Returns:
        float32 [..., size, size], from 0 to 1.
    """
    lengths = bitmaps.shape[-2:].as_list()
    scale = lengths / tf.maximum(box_ops.get_box_sizes(bitmap_boxes), 1e-3)
    start = (rois[..., :2] - bitmap_boxes[..., :2]) * scale - (0.5 if aligned else 0.0)
    extent = tf.maximum(box_ops.get_box_sizes(rois) * scale, 1e-3 if aligned else 1.0)
    row_weights, column_weights = (
        _compute_bin_weights(start[..., axis], extent[..., axis], size, lengths[axis])
        for axis in (0, 1)
    )
    rows = row_weights @ tf.cast(bitmaps, tf.float32)
    return tf.matmul(rows, column_weights, transpose_b=True) / 255


def _compute_bin_weights(start: tf.Tensor, extent: tf.Tensor, size: int, length: int) -> tf.Tensor:
    """Returns the bilinear weight [..., size, length] of each pixel in each bin of one axis."""
    # A foreground RoI is at most about twice as long as its object.
    max_sample_count = math.ceil(2 * length / size)
    bin_size = (extent / size)[..., None, None]
    sample_count = tf.minimum(tf.math.ceil(bin_size), max_sample_count)
    bins, samples = tf.range(size, dtype=tf.float32), tf.range(max_sample_count, dtype=tf.float32)
    positions = start[..., None, None] + (bins[:, None] + (samples + 0.5) / sample_count) * bin_size
    is_used = (samples < sample_count) & (positions >= -1) & (positions <= length)
    positions = tf.clip_by_value(positions, 0, length - 1)
    weights = tf.nn.relu(1 - tf.abs(positions[..., None] - tf.range(length, dtype=tf.float32)))
    return tf.reduce_sum(weights * (tf.cast(is_used, tf.float32) / sample_count)[..., None], -2)
