"""Dropout whose random values depend on each image's seed only, so that resuming is exact."""

import tensorflow as tf

from tfrcnn.ops.sampling import random_uniform


def apply_dropout(
    values: tf.Tensor, rate: float, seeds: tf.Tensor, stream: int, shape: list
) -> tf.Tensor:
    """Zeroes a fraction `rate` of `values` [B, ...], and scales the rest to keep their mean.

    Args:
        values: one row for each image.
        rate: the probability of dropping.
        seeds: int64 [B, 2].
        stream: calls with the same seeds draw independently if their streams differ.
        shape: of one image's random values. Along an axis of size 1, values are dropped together.
    """
    is_kept = random_uniform(seeds, stream, shape) >= rate
    return values * (tf.cast(is_kept, values.dtype) / (1 - rate))
