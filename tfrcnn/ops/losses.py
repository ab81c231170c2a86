"""Box losses, one value per box."""

import tensorflow as tf

from tfrcnn.ops.boxes import generalized_iou


def smooth_l1(predicted: tf.Tensor, target: tf.Tensor, beta: float) -> tf.Tensor:
    """Quadratic up to an error of `beta` and linear beyond it: [..., 4] -> [...]."""
    error = tf.abs(predicted - target)
    return tf.reduce_sum(tf.where(error < beta, error**2 / (2 * beta), error - beta / 2), axis=-1)


def giou_loss(predicted: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Boxes [..., 4] -> [...] from 0 to 2."""
    return 1 - generalized_iou(predicted, target)
