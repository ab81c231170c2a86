"""The forward and backward pass, which `tfrcnn.train` and Keras's `fit` share."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfrcnn.layers.base import Losses

if TYPE_CHECKING:
    from tfrcnn.models.generalized_rcnn import GeneralizedRCNN


def compute_gradients(
    model: GeneralizedRCNN,
    batch: Mapping[str, tf.Tensor],
    variables: Sequence[Any],
    loss_scale: tf.Tensor | float = 1.0,
) -> tuple[list[tf.Tensor], Losses]:
    """Differentiates the sum of all losses over all images, times `loss_scale`.

    Returns:
        A dense gradient for each of `variables`, and the losses by name, each [B].
    """
    with tf.GradientTape() as tape:
        losses = model.compute_losses(batch, training=True)
        scaled_loss = tf.reduce_sum(tf.stack(list(losses.values()), axis=1)) * loss_scale
    gradients = tape.gradient(scaled_loss, list(variables), unconnected_gradients="zero")
    return [*map(tf.convert_to_tensor, gradients)], losses
