"""Bilinear samples on a regular grid in each RoI, with a kernel for each target."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfrcnn.ops import boxes as box_ops
from tfrcnn.ops.kernels import target

FeatureMaps = Sequence[tf.Tensor]


class SamplingGrid(NamedTuple):
    """N grids of `bin_count`² bins, each the mean of `sampling_ratio`² samples."""

    image_index: tf.Tensor  # [N]
    level_index: tf.Tensor  # [N]
    sample_bounds: tf.Tensor  # [N, 4], the first and last sample in feature map coordinates
    bin_count: int
    sampling_ratio: int
    is_inside: bool  # no sample lies outside the map, which saves the crop kernel a padded copy


def sample_grids(features: FeatureMaps, grids: SamplingGrid) -> tf.Tensor:
    """Feature maps [B, h, w, C] -> [N, bins, bins, C], interpolated in float32.

    A sample reads the border's value up to one location outside the map, and zero beyond that.
    The result is float32, except that a compiled kernel keeps the dtype of the feature maps.
    """
    if target.is_compiled():
        return _run_gather_kernel(features, grids)
    features = [tf.cast(level, tf.float32) for level in features]
    if target.get_kernel_target() == "gpu":
        return _run_crop_kernel(features, grids)

    # On a CPU, the threads of `crop_and_resize`'s own gradient lose each other's additions.
    @target.custom_gradient
    def crop(*features: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        return (
            _run_crop_kernel(features, grids),
            lambda upstream: _compute_input_gradients(upstream, features, grids),
        )

    return crop(*features)


def get_feature_sizes(features: FeatureMaps) -> tf.Tensor:
    """Returns the heights and widths [levels, 2]."""
    return tf.stack([tf.shape(level)[1:3] for level in features])


def flatten_features(features: FeatureMaps) -> tf.Tensor:
    """Returns all feature vectors [locations, C], ordered by level, image, row and column."""
    shape = [-1, features[0].shape[-1]]
    # The last reshape makes a gather's sparse gradient dense. The concatenation would split it
    # into parts whose sizes depend on the data, which XLA takes many minutes to compile.
    return tf.reshape(tf.concat([tf.reshape(level, shape) for level in features], axis=0), shape)


def get_level_offsets(
    features: FeatureMaps, level_index: tf.Tensor, image_index: tf.Tensor
) -> tf.Tensor:
    """Returns the rows of `flatten_features` at which those images' feature maps start."""
    counts = tf.reduce_prod(get_feature_sizes(features), axis=1)
    level_starts = tf.cumsum(counts * tf.shape(features[0])[0], exclusive=True)
    return tf.gather(level_starts, level_index) + image_index * tf.gather(counts, level_index)


def count_locations(features: FeatureMaps) -> tf.Tensor:
    """Returns each level's number of rows [levels] in `flatten_features`."""
    return tf.reduce_prod(get_feature_sizes(features), axis=1) * tf.shape(features[0])[0]


def _run_crop_kernel(features: FeatureMaps, grids: SamplingGrid) -> tf.Tensor:
    def crop(level: tf.Tensor, image_index: tf.Tensor, bounds: tf.Tensor) -> tf.Tensor:
        if not grids.is_inside:
            level, bounds = _replicate_border(level), bounds + 1
        last_location = box_ops.to_box_coordinates(tf.maximum(tf.shape(level)[1:3] - 1, 1))
        crop_size = [grids.bin_count * grids.sampling_ratio] * 2
        samples = tf.image.crop_and_resize(level, bounds / last_location, image_index, crop_size)
        if grids.sampling_ratio == 1:
            return samples
        return tf.nn.avg_pool2d(samples, grids.sampling_ratio, grids.sampling_ratio, "VALID")

    if len(features) == 1:
        return crop(features[0], grids.image_index, grids.sample_bounds)
    roi_index, image_index, bounds = (
        tf.dynamic_partition(values, grids.level_index, len(features))
        for values in (tf.range(tf.size(grids.level_index)), grids.image_index, grids.sample_bounds)
    )
    crops = [crop(*level) for level in zip(features, image_index, bounds, strict=True)]
    return tf.raw_ops.ParallelDynamicStitch(indices=roi_index, data=crops)


def _replicate_border(level: tf.Tensor) -> tf.Tensor:
    batch_size, height, width = tf.unstack(tf.shape(level)[:3])
    rows, columns = (tf.clip_by_value(tf.range(-1, n + 1), 0, n - 1) for n in (height, width))
    locations = (tf.range(batch_size)[:, None, None] * height + rows[:, None]) * width + columns
    return tf.gather(flatten_features([level]), locations)


def _run_gather_kernel(features: FeatureMaps, grids: SamplingGrid) -> tf.Tensor:
    """Neither XLA nor LiteRT has `crop_and_resize`. XLA fuses each direction into one kernel."""
    index, weights = _compute_neighbors(features, grids)

    @target.custom_gradient
    def interpolate(rows: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def scatter(upstream: tf.Tensor) -> tf.Tensor:
            # In float32, because hundreds of samples can add to one location.
            updates = tf.cast(upstream, tf.float32) * weights[..., None]
            sums = tf.math.unsorted_segment_sum(updates, index, tf.shape(rows)[0])
            return tf.cast(sums, rows.dtype)

        samples = sum(
            tf.cast(tf.gather(rows, neighbor), tf.float32) * weight[..., None]
            for neighbor, weight in zip(tf.unstack(index), tf.unstack(weights), strict=True)
        )
        return tf.cast(samples, rows.dtype), scatter

    return interpolate(flatten_features(features))


def _compute_input_gradients(
    upstream: tf.Tensor, features: FeatureMaps, grids: SamplingGrid
) -> list[tf.Tensor]:
    """Returns the feature maps' gradients, as the product of a sparse matrix with `upstream`."""
    index, weights = (tf.transpose(x, [1, 2, 3, 0]) for x in _compute_neighbors(features, grids))
    upstream, counts = tf.reshape(upstream, [-1, features[0].shape[-1]]), count_locations(features)
    entries = tf.stack([tf.range(tf.size(index)) // index.shape[-1], tf.reshape(index, [-1])], 1)
    matrix = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=tf.cast(entries, tf.int64),
        values=tf.reshape(weights, [-1]),
        dense_shape=tf.cast([tf.shape(upstream)[0], tf.reduce_sum(counts)], tf.int64),
    )
    matrix = tf.raw_ops.SparseMatrixTranspose(input=matrix, type=tf.float32)
    rows = tf.split(tf.raw_ops.SparseMatrixMatMul(a=matrix, b=upstream), counts, num=len(features))
    return [tf.reshape(part, tf.shape(level)) for part, level in zip(rows, features, strict=True)]


def _compute_neighbors(features: FeatureMaps, grids: SamplingGrid) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the rows of `flatten_features` that each bin sums, and their weights.

    Both are [4 * sampling_ratio², N, bins, bins].
    """
    sizes = tf.gather(get_feature_sizes(features), grids.level_index)
    height, width = tf.unstack(sizes[..., None], 2, axis=1)
    offsets = get_level_offsets(features, grids.level_index, grids.image_index)[:, None]
    y1, x1, y2, x2 = tf.split(grids.sample_bounds, 4, axis=1)
    index, weights = [], []
    for (rows, row_weights), (columns, column_weights) in itertools.product(
        _compute_axis_neighbors(y1, y2, height, grids),
        _compute_axis_neighbors(x1, x2, width, grids),
    ):
        index.append((offsets + rows * width)[..., None] + columns[:, None])
        weights.append(row_weights[..., None] * column_weights[:, None])
    return tf.stack(index), tf.stack(weights)


def _compute_axis_neighbors(
    first: tf.Tensor, last: tf.Tensor, length: tf.Tensor, grids: SamplingGrid
) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """Returns the locations before and after each sample on one axis, with weights: [N, bins]."""
    ratio, neighbors = grids.sampling_ratio, []
    fractions = tf.linspace(0.0, 1.0, grids.bin_count * ratio)
    for sample in range(ratio):
        position = first + (last - first) * fractions[sample::ratio]
        is_near_map = (position >= -1) & (position <= tf.cast(length, tf.float32))
        lower, scale = tf.floor(position), tf.cast(is_near_map, tf.float32) / ratio
        for location, weight in [(lower, 1 - position + lower), (lower + 1, position - lower)]:
            clamped = tf.minimum(tf.cast(tf.nn.relu(location), tf.int32), length - 1)
            neighbors.append((clamped, weight * scale))
    return neighbors
