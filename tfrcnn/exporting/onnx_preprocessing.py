"""Resizing from operations that ONNX Runtime and OpenVINO both compute as TensorFlow does."""

import math

import numpy as np
import tensorflow as tf

from tfrcnn.config import ImageConfig
from tfrcnn.data import resizing
from tfrcnn.models.preprocessing import ImagePreprocessor

TABLE_SIZE = 2**15  # past this side, a resized length may be one pixel more than TensorFlow's
ERROR_UNIT = 2.0**-53  # of the tables, which keeps their values in the range of any float type


class OnnxImagePreprocessor(ImagePreprocessor):
    """Gives the results of its base class, without float64 or `ResizeArea`."""

    def compute_sizes(self, original_size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        size = compute_resized_size(original_size, self.config)
        return size, resizing.compute_padded_size(size, self.config)

    def resize_and_pad(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        size, padded_size = self.compute_sizes(tf.shape(images)[1:3])
        resized = tf.ensure_shape(self._resize(images, size), [1, None, None, 3])
        return resizing.pad_to(resized, padded_size), size[None]

    def _resize(self, images: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        images = tf.cast(images, tf.float32)
        if not self.config.antialias:
            return tf.image.resize(images, size)
        return tf.cond(
            tf.shape(images)[1] > 2 * size[0],
            lambda: _average_along_axis(_average_along_axis(images, size[0], 1), size[1], 2),
            lambda: tf.image.resize(images, size),
        )


def compute_resized_size(size: tf.Tensor, config: ImageConfig) -> tf.Tensor:
    """`resizing.compute_resized_size` for one `size` [2], in int32 and float32."""
    limited_sizes = (
        _scale_lengths(size, config.min_size, tf.reduce_min(size)),
        _scale_lengths(size, config.max_size, tf.reduce_max(size)),
    )
    return tf.maximum(tf.minimum(*limited_sizes), 1)


def _scale_lengths(lengths: tf.Tensor, numerator: int, denominator: tf.Tensor) -> tf.Tensor:
    """Returns `int(length * (numerator / denominator))` as float64 arithmetic gives it.

    That is the exact quotient, except where the quotient is a whole number and the relative error
    of the factor is enough to round the product to the float below it. Both are tabulated.
    """
    integers = np.arange(TABLE_SIZE, dtype=np.float64).clip(min=1)
    factor_errors = [math.fma(numerator / n, n, -numerator) / numerator for n in integers]
    error_limits = (np.nextafter(integers, 0) - integers) / 2 / integers

    def look_up(table: list[float] | np.ndarray, index: tf.Tensor) -> tf.Tensor:
        values = np.append(np.divide(table, ERROR_UNIT), 0).astype(np.float32)
        return tf.gather(values, tf.minimum(index, TABLE_SIZE))

    quotients = lengths * numerator // denominator
    is_whole = quotients * denominator == lengths * numerator
    is_rounded_down = look_up(factor_errors, denominator) < look_up(error_limits, quotients)
    return quotients - tf.cast(is_whole & is_rounded_down, tf.int32)


def _average_along_axis(images: tf.Tensor, length: tf.Tensor, axis: int) -> tf.Tensor:
    """Area resampling of one axis of [1, H, W, 3], as differences of its cumulative sum."""
    source_length = tf.shape(images)[axis]
    scaled_edges = tf.range(length + 1) * source_length  # in units of 1 / length pixels
    index = tf.minimum(scaled_edges // length, source_length - 1)
    excess = tf.cast((index + 1) * length - scaled_edges, tf.float32) / tf.cast(length, tf.float32)
    excess = tf.reshape(excess, [-1] + [1] * (3 - axis))
    sums = tf.gather(tf.cumsum(images, axis), index, axis=axis)
    integrals = sums - excess * tf.gather(images, index, axis=axis)
    leading_axes = (slice(None),) * axis
    totals = integrals[*leading_axes, 1:] - integrals[*leading_axes, :-1]
    return totals * (tf.cast(length, tf.float32) / tf.cast(source_length, tf.float32))
