"""The exact maximum in each bin of each RoI, from a 2D sparse table.

Any bin is the union of four windows whose sides are powers of two. The maxima of all such windows
are tabulated once, so that a bin of any size reads four rows.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfrcnn.ops.kernels import target
from tfrcnn.ops.kernels.bilinear import (
    FeatureMaps,
    count_locations,
    flatten_features,
    get_feature_sizes,
    get_level_offsets,
)


class Windows(NamedTuple):
    """N RoIs in integer feature map coordinates, which may extend beyond the map."""

    image_index: tf.Tensor  # [N]
    level_index: tf.Tensor  # [N]
    first: tf.Tensor  # [N, 2], row and column
    last: tf.Tensor  # [N, 2], inclusive


def max_pool_bins(
    features: FeatureMaps, windows: Windows, bin_count: int, max_length: int
) -> tf.Tensor:
    """Feature maps [B, h, w, C] -> float32 [N, bin_count, bin_count, C].

    No window may be longer than `max_length`. A bin outside the map is zero. The gradient goes to
    each bin's first maximum.
    """
    power_count = (max_length // bin_count + 2).bit_length()
    table_rows, is_nonempty = _find_table_rows(features, windows, bin_count, power_count)
    widths = tf.repeat(get_feature_sizes(features)[:, 1], count_locations(features))

    def compute_maxima(values: tf.Tensor) -> tf.Tensor:
        table = _build_table(values, widths, power_count)
        corners = [tf.gather(table, index) for index in table_rows]
        return tf.maximum(tf.maximum(*corners[:2]), tf.maximum(*corners[2:]))

    @target.custom_gradient
    def pool(values: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def scatter(upstream: tf.Tensor) -> tf.Tensor:
            channels = values.shape[-1]
            argmax = -tf.cast(compute_maxima(_encode_with_index(values)), tf.int32)
            index = argmax * channels + tf.range(channels)
            sums = tf.math.unsorted_segment_sum(upstream, index, tf.size(values))
            return tf.reshape(sums, tf.shape(values))

        return compute_maxima(values), scatter

    maxima = pool(tf.cast(flatten_features(features), tf.float32))
    return maxima * tf.cast(is_nonempty, tf.float32)[..., None]


def _encode_with_index(values: tf.Tensor) -> tf.Tensor:
    """Returns int64 keys that sort like `values`, with the negated row in their low 32 bits."""
    bits = tf.bitcast(values, tf.int32)
    ordered = tf.where(bits < 0, tf.int32.min - bits, bits)
    return tf.cast(ordered, tf.int64) * 2**32 - tf.range(tf.shape(values, tf.int64)[0])[:, None]


def _build_table(values: tf.Tensor, widths: tf.Tensor, power_count: int) -> tf.Tensor:
    """Returns [power_count² * locations, C]: the maxima of 2^i rows by 2^j columns."""
    locations = tf.range(tf.shape(values)[0])

    def double_windows(table: tf.Tensor, step: tf.Tensor | int) -> list[tf.Tensor]:
        tables = [table]
        for power in range(power_count - 1):
            neighbors = tf.minimum(locations + step * 2**power, locations[-1])
            tables.append(tf.maximum(tables[-1], tf.gather(tables[-1], neighbors)))
        return tables

    by_height = double_windows(values, widths)
    return tf.concat([table for column in by_height for table in double_windows(column, 1)], axis=0)


def _find_table_rows(
    features: FeatureMaps, windows: Windows, bin_count: int, power_count: int
) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Returns each bin's four rows of the table, and whether it is nonempty: [N, bins, bins]."""
    sizes = tf.gather(get_feature_sizes(features), windows.level_index)[..., None]
    first = windows.first[..., None]
    length = tf.maximum(windows.last[..., None] - first + 1, 1)
    start = first + tf.range(bin_count) * length // bin_count
    end = first + (tf.range(1, bin_count + 1) * length + bin_count - 1) // bin_count
    start, end = (tf.minimum(tf.nn.relu(edge), sizes) for edge in (start, end))
    power = sum(tf.cast(end - start >= 2**p, tf.int32) for p in range(1, power_count))
    window_starts = tf.minimum(start, sizes - 1), tf.nn.relu(end - 2**power)

    def add_outer(rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        return rows[:, 0, :, None] + columns[:, 1, None, :]

    offsets = add_outer(power * power_count, power) * tf.reduce_sum(count_locations(features))
    offsets += get_level_offsets(features, windows.level_index, windows.image_index)[:, None, None]
    width, is_nonempty = sizes[:, 1:], tf.cast(end > start, tf.int32)
    table_rows = [
        offsets + add_outer(rows * width, columns)
        for rows, columns in itertools.product(window_starts, repeat=2)
    ]
    return table_rows, add_outer(is_nonempty, is_nonempty) == 2
