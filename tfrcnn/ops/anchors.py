"""The fixed boxes that the RPN scores and refines."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrcnn.ops.boxes import to_box_coordinates

CAFFE_BASE_SIZE = 16


def compute_cell_anchors(
    sizes: Sequence[float], ratios: Sequence[float], stride: int, style: str
) -> np.ndarray:
    """Returns the anchors [a, 4] of the first location, by ratio (height / width), then size."""
    ratio, size = (grid.ravel() for grid in np.meshgrid(ratios, sizes, indexing="ij"))
    if style == "caffe":  # rounds a small base shape, then scales it
        width = np.maximum(np.round(CAFFE_BASE_SIZE / np.sqrt(ratio)), 1)
        shape = np.stack([np.maximum(np.round(width * ratio), 1), width], axis=-1) / CAFFE_BASE_SIZE
    else:
        shape = np.stack([np.sqrt(ratio), 1 / np.sqrt(ratio)], axis=-1)
    half_size = shape * size[:, None] / 2
    corners = np.concatenate([-half_size, half_size], axis=-1)
    anchors = np.round(corners) if style == "torchvision" else corners + stride / 2
    return anchors.astype(np.float32)


def compute_grid_anchors(
    cell_anchors: np.ndarray, feature_size: tf.Tensor, stride: tf.Tensor
) -> tf.Tensor:
    """Repeats anchors [a, 4] over a feature map, by row, column and anchor: [h * w * a, 4].

    `feature_size` and `stride` each hold a y and an x.
    """
    locations = tf.meshgrid(tf.range(feature_size[0]), tf.range(feature_size[1]), indexing="ij")
    shifts = to_box_coordinates(tf.reshape(tf.stack(locations, axis=-1), [-1, 2]) * stride)
    return tf.reshape(tf.tile(shifts, [1, len(cell_anchors)]) + cell_anchors.ravel(), [-1, 4])
