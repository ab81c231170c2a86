"""Extracts a feature grid of fixed size from each RoI.

Throughout, `features` are feature maps [B, h, w, C] at `strides`, and `rois` are [B, R, 4].
"""

import functools
from collections.abc import Sequence

import tensorflow as tf

from tfrcnn.ops import boxes as box_ops
from tfrcnn.ops.kernels import target
from tfrcnn.ops.kernels.bilinear import FeatureMaps, SamplingGrid, get_feature_sizes, sample_grids
from tfrcnn.ops.kernels.max_pooling import Windows, max_pool_bins

SAMPLING_RATIO = 2  # samples per bin along each axis
# An RoI of this size goes to the level at this stride, as in the FPN paper.
CANONICAL_SIZE, CANONICAL_STRIDE = 224, 16
PYRAMID_BINS = (6, 3, 2, 1)


def crop_and_max_pool(
    features: FeatureMaps, strides: Sequence[float], rois: tf.Tensor, size: int
) -> tf.Tensor:
    """Crops each RoI to twice `size` and max-pools it: [B, R, size, size, C]."""
    image_index, level_index, boxes = project_rois_to_features(rois, strides)
    last_location = tf.cast(tf.gather(get_feature_sizes(features), level_index) - 1, tf.float32)
    # Rounding must not push a border sample off the map, where it would read zeros.
    bounds = box_ops.clip(boxes - 0.5, last_location * (1 - 1e-6))
    grids = SamplingGrid(image_index, level_index, bounds, size * SAMPLING_RATIO, 1, is_inside=True)
    return unflatten_rois(_max_pool_samples(sample_grids(features, grids), size), rois)


def roi_align(
    features: FeatureMaps, strides: Sequence[float], rois: tf.Tensor, size: int, aligned: bool
) -> tf.Tensor:
    """RoIAlign: [B, R, size, size, C].

    Without `aligned` it is the legacy form, which samples half a location off and enlarges an RoI
    to at least one location.
    """
    image_index, level_index, boxes = project_rois_to_features(rois, strides)
    start, extent = boxes[:, :2] - (0.5 if aligned else 0.0), box_ops.get_box_sizes(boxes)
    extent = extent if aligned else tf.maximum(extent, 1.0)
    half_step = extent / (2 * size * SAMPLING_RATIO)
    bounds = tf.concat([start + half_step, start + extent - half_step], axis=-1)
    grids = SamplingGrid(image_index, level_index, bounds, size, SAMPLING_RATIO, is_inside=False)
    return unflatten_rois(sample_grids(features, grids), rois)


def roi_max_pool(
    features: FeatureMaps, strides: Sequence[float], rois: tf.Tensor, size: int, max_roi_size: float
) -> tf.Tensor:
    """Fast R-CNN's RoI pooling: [B, R, size, size, C]. No side may exceed `max_roi_size`."""
    image_index, level_index, boxes = project_rois_to_features(rois, strides)
    rounded = tf.cast(tf.sign(boxes) * tf.floor(tf.abs(boxes) + 0.5), tf.int32)  # as C rounds
    windows = Windows(image_index, level_index, rounded[:, :2], rounded[:, 2:])
    max_length = _get_max_window_length(max_roi_size, strides)
    return unflatten_rois(max_pool_bins(features, windows, size, max_length), rois)


def spatial_pyramid(
    features: FeatureMaps, strides: Sequence[float], rois: tf.Tensor, max_roi_size: float
) -> tf.Tensor:
    """SPPnet's maxima on grids of 6, 3, 2 and 1 bins per side: [B, R, 50, C].

    The feature maps show one image at several scales. An RoI takes the one at which its area is
    nearest to 224 x 224.
    """
    areas = box_ops.area(rois)[..., None] * [(CANONICAL_STRIDE / s) ** 2 for s in strides]
    nearest = tf.argmin(tf.abs(areas - CANONICAL_SIZE**2), axis=-1, output_type=tf.int32)
    image_index, level_index, boxes = project_rois_to_features(
        rois, strides, tf.reshape(nearest, [-1])
    )
    last_location = tf.gather(get_feature_sizes(features), level_index) - 1
    first = tf.minimum(tf.cast(tf.floor(boxes[:, :2]), tf.int32) + 1, last_location)
    last = tf.minimum(tf.cast(tf.math.ceil(boxes[:, 2:]), tf.int32) - 1, last_location)
    windows, bin_count = Windows(image_index, level_index, first, last), PYRAMID_BINS[0]
    max_length = _get_max_window_length(max_roi_size, strides)
    finest = max_pool_bins(features, windows, bin_count, max_length)
    # Each coarser bin is exactly a block of the finest ones.
    grids = [
        tf.nn.max_pool2d(finest, bin_count // n, bin_count // n, "VALID") for n in PYRAMID_BINS
    ]
    rows = [tf.reshape(grid, [-1, grid.shape[1] ** 2, grid.shape[-1]]) for grid in grids]
    return unflatten_rois(tf.concat(rows, axis=1), rois)


def warp(images: tf.Tensor, rois: tf.Tensor, size: int, context: int) -> tf.Tensor:
    """R-CNN's warped crops [B * R, size, size, 3], with `context` pixels around each RoI."""
    image_index, level_index, boxes = project_rois_to_features(rois, [1])
    half_extent = box_ops.get_box_sizes(boxes) * (size - 1) / (size - 2 * context) / 2
    center = box_ops.get_box_centers(boxes) - 0.5
    bounds = tf.concat([center - half_extent, center + half_extent], axis=-1)
    grids = SamplingGrid(image_index, level_index, bounds, size, 1, is_inside=False)
    return sample_grids([images], grids)


def assign_levels(rois: tf.Tensor, strides: Sequence[float]) -> tf.Tensor:
    """Returns the index [...] of the pyramid level for each RoI [..., 4]. Strides double."""
    roi_size = tf.sqrt(box_ops.area(rois)) * (1 + 1e-6)
    level_index = tf.zeros_like(roi_size, tf.int32)
    for stride in strides[1:]:
        level_index += tf.cast(roi_size >= CANONICAL_SIZE * stride / CANONICAL_STRIDE, tf.int32)
    return level_index


def project_rois_to_features(
    rois: tf.Tensor, strides: Sequence[float], level_index: tf.Tensor | None = None
) -> tuple[tf.Tensor, ...]:
    """Returns each RoI's image [N], level [N] and box on that level [N, 4], where N is B * R."""
    boxes = tf.stop_gradient(tf.reshape(rois, [-1, 4]))
    image_index = tf.range(tf.shape(boxes)[0]) // tf.shape(rois)[1]
    level_index = assign_levels(boxes, strides) if level_index is None else level_index
    roi_strides = tf.gather(tf.constant([*strides], tf.float32), level_index)
    return image_index, level_index, boxes / roi_strides[:, None]


def unflatten_rois(pooled: tf.Tensor, rois: tf.Tensor) -> tf.Tensor:
    """[B * R, ...] -> [B, R, ...]."""
    return tf.reshape(pooled, [tf.shape(rois)[0], tf.shape(rois)[1], *pooled.shape[1:]])


def _max_pool_samples(samples: tf.Tensor, size: int) -> tf.Tensor:
    """[N, 2 * size, 2 * size, C] -> [N, size, size, C]."""
    if target.get_kernel_target() != "xla":
        return tf.nn.max_pool2d(samples, SAMPLING_RATIO, SAMPLING_RATIO, "VALID")
    # XLA turns the gradient of max pooling into a scatter. That of `maximum` is elementwise.
    bins = tf.reshape(samples, [-1, size, SAMPLING_RATIO, size, SAMPLING_RATIO, samples.shape[-1]])
    for axis in (4, 2):
        bins = functools.reduce(tf.maximum, tf.unstack(bins, axis=axis))
    return bins


def _get_max_window_length(max_roi_size: float, strides: Sequence[float]) -> int:
    return int(max_roi_size / min(strides)) + 2
