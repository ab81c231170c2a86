"""Random draws that depend only on each example's seed, and batched indexing."""

import math
from typing import NamedTuple

import tensorflow as tf

from tfrcnn.ops.kernels import philox, target

# The size of a preselection is binomial. A margin of this many standard deviations on either side
# is exceeded about once in a billion draws, which costs that sample a few entries.
PRESELECTION_DEVIATIONS = 6


class Sample(NamedTuple):
    """The sampled candidates [B, S]."""

    index: tf.Tensor
    is_positive: tf.Tensor
    is_valid: tf.Tensor  # false where there were too few candidates


def random_uniform(seeds: tf.Tensor, stream: int, shape: list) -> tf.Tensor:
    """Returns float32 [B, *shape] from 0 to 1, the same on every device.

    Args:
        seeds: int64 [B, 2], one for each example.
        stream: draws with the same seeds are independent if their streams differ.
        shape: of one example's values.
    """
    seeds += tf.constant([stream << 32, 0], tf.int64)
    if target.get_kernel_target() == "xla":
        values = philox.generate_uniform(seeds, math.prod(shape, start=tf.constant(1)))
        return tf.reshape(values, [tf.shape(seeds)[0], *shape])
    return tf.map_fn(
        lambda seed: tf.random.stateless_uniform(shape, seed), seeds, fn_output_signature=tf.float32
    )


def top_k(values: tf.Tensor, count: int | tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the largest min(count, N) of each row of `values` [B, N], and their indices."""
    return tf.math.top_k(values, tf.minimum(count, tf.shape(values)[1]))


def batch_gather(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """`values` [B, N, ...] at `index` [B, S] -> [B, S, ...]."""
    return tf.gather(values, index, batch_dims=1)


def sample_balanced(
    is_positive: tf.Tensor,
    is_negative: tf.Tensor,
    random_values: tf.Tensor,
    count: int,
    positive_fraction: float,
) -> Sample:
    """Samples positives up to their fraction of `count`, followed by negatives for the rest.

    Args:
        is_positive: [B, N].
        is_negative: [B, N].
        random_values: [B, N], uniform from 0 to 1. The candidates with the highest are sampled.
        count: the sample size. S is min(count, N) or a little more.
        positive_fraction: the largest fraction of positives.
    """
    max_positive_count = int(count * positive_fraction)
    inputs = is_positive, is_negative, random_values
    if target.get_kernel_target() != "xla":
        return _sample_highest(*inputs, count, max_positive_count)

    # XLA's top-k is a full sort. The highest values lie above a known threshold, so only a few
    # hundred candidates need sorting.
    is_preselected = _preselect(is_positive, random_values, max_positive_count)
    is_preselected |= _preselect(is_negative, random_values, count)
    capacity = _add_margin(_add_margin(max_positive_count) + _add_margin(count))
    index, is_valid = _find_true_indices(
        is_preselected, tf.minimum(capacity, tf.shape(inputs[0])[1])
    )
    is_positive, is_negative, random_values = (batch_gather(values, index) for values in inputs)
    sample = _sample_highest(
        is_positive & is_valid, is_negative & is_valid, random_values, count, max_positive_count
    )
    return sample._replace(index=batch_gather(index, sample.index))


def _sample_highest(
    is_positive: tf.Tensor,
    is_negative: tf.Tensor,
    random_values: tf.Tensor,
    count: int,
    max_positive_count: int,
) -> Sample:
    positive_keys = tf.where(is_positive, random_values + 2, -1.0)
    positive_keys, positive_index = top_k(positive_keys, max_positive_count)
    negative_keys, negative_index = top_k(tf.where(is_negative, random_values, -1.0), count)
    keys, order = top_k(tf.concat([positive_keys, negative_keys], axis=1), count)
    index = batch_gather(tf.concat([positive_index, negative_index], axis=1), order)
    return Sample(index, is_positive=keys >= 2, is_valid=keys >= 0)


def _preselect(is_candidate: tf.Tensor, random_values: tf.Tensor, count: int) -> tf.Tensor:
    """Returns a mask [B, N] of the `count` candidates with the highest values, and some more."""
    candidate_count = tf.reduce_sum(tf.cast(is_candidate, tf.float32), axis=1, keepdims=True)
    return is_candidate & ((1 - random_values) * candidate_count <= _add_margin(count))


def _add_margin(count: int) -> int:
    """Returns the mean that lies PRESELECTION_DEVIATIONS standard deviations above `count`."""
    half_margin = PRESELECTION_DEVIATIONS / 2
    return math.ceil((half_margin + math.sqrt(half_margin**2 + count)) ** 2)


def _find_true_indices(mask: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the first `count` true indices of each row [B, N], and which are not padding."""
    batch_size, length = tf.unstack(tf.shape(mask))
    ranks = tf.cumsum(tf.cast(mask, tf.int32), axis=1)
    slots = tf.range(batch_size)[:, None] * count + ranks - 1
    slots = tf.where(mask & (ranks <= count), slots, -1)  # a segment sum drops negative ids
    index = tf.broadcast_to(tf.range(length), tf.shape(mask))
    index = tf.math.unsorted_segment_sum(index, slots, batch_size * count)
    return tf.reshape(index, [batch_size, count]), tf.range(count) < ranks[:, -1:]
