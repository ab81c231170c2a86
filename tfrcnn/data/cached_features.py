"""Examples that carry a frozen backbone's features instead of pixels."""

from collections.abc import Callable, Mapping
from typing import Protocol

import tensorflow as tf

from tfrcnn.data import resizing
from tfrcnn.data.records.reader import Records
from tfrcnn.data.transforms import Example, apply_if, flip_horizontally, resize_boxes

FEATURE_KEY_PREFIX = "features/"  # in a batch, followed by the name of the feature map

type Features = dict[str, tf.Tensor]


class FeatureSource(Protocol):
    strides: dict[str, int]

    def create_reader(self, records: Records) -> Callable[[tf.Tensor], Features]:
        """Returns a graph function from a record's index to the features of its padded image."""


def get_cached_features(batch: Mapping[str, tf.Tensor]) -> Features:
    """Returns a batch's feature maps by name, or an empty dict if it has pixels."""
    keys = (key for key in batch if key.startswith(FEATURE_KEY_PREFIX))
    return {key.removeprefix(FEATURE_KEY_PREFIX): batch[key] for key in keys}


def create_placeholder_image(size: tf.Tensor) -> tf.Tensor:
    """Returns uint8 [H, W, 0], which has the size [2] of an image and none of its pixels."""
    return tf.ensure_shape(tf.zeros([size[0], size[1], 0], tf.uint8), [None, None, 0])


def align_with_features(
    example: Example, size: tf.Tensor, is_flipped: tf.Tensor, strides: dict[str, int]
) -> Example:
    """Resizes the boxes to `size` [2], and mirrors them as `pad_features` mirrors the features.

    Features are mirrored in whole columns, so a flipped image gains some padding on its left.
    """
    aligned_size = _align_size(size, strides)
    width = tf.where(is_flipped, aligned_size[1], size[1])
    example = resize_boxes(example, size)._replace(image=create_placeholder_image([size[0], width]))
    return apply_if(is_flipped, flip_horizontally, example)


def pad_features(
    features: Features,
    size: tf.Tensor,
    padded_size: tf.Tensor,
    is_flipped: tf.Tensor,
    strides: dict[str, int],
) -> Features:
    """Returns the features of an image of `size` [2] for a batch of `padded_size`, by batch key."""

    def pad_level(level: tf.Tensor, stride: int) -> tf.Tensor:
        height, width = tf.unstack(_align_size(size, strides) // stride, 2)
        cropped = level[:height, :width]
        flipped = tf.cond(is_flipped, lambda: tf.reverse(cropped, [1]), lambda: cropped)
        return resizing.pad_to(flipped, padded_size // stride)

    return {
        FEATURE_KEY_PREFIX + name: pad_level(level, strides[name])
        for name, level in features.items()
    }


def _align_size(size: tf.Tensor, strides: dict[str, int]) -> tf.Tensor:
    return resizing.round_up(size, max(strides.values()))
