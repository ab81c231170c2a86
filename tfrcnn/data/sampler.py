"""The images of each step. They depend on the seed only, not on devices or restarts."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrcnn.structures.annotation import Annotation


def create_batch_sampler(
    groups: np.ndarray,
    batch_size: int,
    seed: int,
    first_step: int = 0,
    *,
    mix_groups: bool = True,
    repeat_factors: np.ndarray | None = None,
) -> tf.data.Dataset:
    """Creates an infinite data set of image indices [batch_size], shuffled anew in each epoch.

    Args:
        groups: The group [N] of each image. Images of one group are batched together.
        batch_size: The number of indices in a batch.
        seed: The seed of the order.
        first_step: The number of batches to skip.
        mix_groups: Whether the last batch of a group or an epoch continues with the next one.
            Otherwise it is completed with random images of its own group.
        repeat_factors: How often [N] each image occurs in an epoch, on average; by default once.
    """
    factors = np.ones(len(groups)) if repeat_factors is None else repeat_factors
    if mix_groups:
        pools = [_ImagePool(np.arange(len(groups)), factors, size_multiple=1)]
    else:
        members = (np.flatnonzero(groups == group) for group in np.unique(groups))
        pools = [_ImagePool(indices, factors[indices], batch_size) for indices in members]
    epoch_size = sum(pool.sample_count for pool in pools)

    @tf.autograph.experimental.do_not_convert
    def sample_epoch(epoch: tf.Tensor) -> tf.Tensor:
        image_seed, batch_seed = tf.unstack(tf.random.split(tf.stack([seed, epoch])))
        repeat_seed = tf.random.fold_in(image_seed, 1)
        order = _shuffle(tf.concat([pool.sample(repeat_seed) for pool in pools], 0), image_seed)
        order = tf.gather(order, tf.argsort(tf.gather(groups, order), stable=True))
        # The images before `start` complete the last batch of the previous epoch.
        start = tf.minimum(-epoch * epoch_size % batch_size, epoch_size)
        end = epoch_size - (epoch_size - start) % batch_size
        batches = _shuffle(tf.reshape(order[start:end], [-1, batch_size]), batch_seed)
        return tf.concat([order[:start], tf.reshape(batches, [-1]), order[end:]], axis=0)

    first_epoch, skipped_count = divmod(first_step * batch_size, epoch_size)
    indices = tf.data.Dataset.counter(first_epoch).map(sample_epoch).unbatch().skip(skipped_count)
    return indices.batch(batch_size, drop_remainder=True)


def compute_repeat_factors(annotations: Sequence[Annotation], threshold: float) -> np.ndarray:
    """Returns the repeat factor [N] of each image, as in the LVIS paper.

    A class that occurs in a fraction f of the images has the factor max(1, sqrt(threshold / f)).
    An image has the largest factor of its classes.
    """
    classes = [np.unique(annotation.classes[~annotation.crowd]) for annotation in annotations]
    frequencies = np.bincount(np.concatenate(classes)) / len(annotations)
    lowest_frequencies = np.array([frequencies[indices].min(initial=1) for indices in classes])
    return np.sqrt(threshold / lowest_frequencies).clip(min=1)


class _ImagePool:
    """Systematic sampling: rounds the repeat factors at random, with a constant total."""

    def __init__(self, indices: np.ndarray, repeat_factors: np.ndarray, size_multiple: int) -> None:
        total = repeat_factors.sum()
        self.sample_count = math.ceil(total / size_multiple) * size_multiple
        self._indices = indices.astype(np.int32)
        self._starts = (repeat_factors.cumsum() - repeat_factors) * (self.sample_count / total)

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        offset = tf.cast(tf.random.stateless_uniform([], seed), tf.float64)
        positions = tf.range(self.sample_count, dtype=tf.float64) + offset
        return tf.gather(self._indices, tf.searchsorted(self._starts, positions, side="right") - 1)


def _shuffle(values: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    keys = tf.random.stateless_uniform(tf.shape(values)[:1], seed, dtype=tf.float64)
    return tf.gather(values, tf.argsort(keys))
