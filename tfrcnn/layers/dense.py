"""A fully connected layer with its normalization and activation."""

import functools
from typing import Any

import tensorflow as tf

from tfrcnn.layers.base import ACTIVATIONS, Layer, create_group_norm, create_initializer


class Dense(Layer):
    """[N, C] -> [N, units].

    Args:
        units: the number of outputs.
        activation: a key of `ACTIVATIONS`.
        group_norm: whether to normalize before the activation.
        stddev: of the initial kernel. None scales it with the fan-in.
    """

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        group_norm: bool = False,
        stddev: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.activation = units, activation
        self.group_norm, self.stddev = group_norm, stddev
        self.norm = create_group_norm(units) if group_norm else None
        self._fused_affine: functools.partial | None = None

    def build(self, input_shape: Any) -> None:
        initializer = create_initializer(self.stddev, gain=1)
        self.kernel = self.add_weight((input_shape[-1], self.units), initializer, name="kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias")

    def call(self, features: tf.Tensor) -> tf.Tensor:
        affine = self._fused_affine or functools.partial(_affine, [self.kernel], self.bias)
        outputs = affine(features)
        if self.norm:
            outputs = tf.cast(self.norm(outputs), features.dtype)
        return ACTIVATIONS[self.activation](outputs)

    def fuse(self, dtype: tf.DType, factors: list[tf.Tensor] | None = None) -> None:
        """Copies the weights in `dtype`. The product of low-rank `factors` replaces the kernel."""
        if factors or dtype != tf.float32:
            weights = [*(factors or [self.kernel]), self.bias]
            *kernels, bias = (tf.Variable(tf.cast(x, dtype), trainable=False) for x in weights)
            self._fused_affine = functools.partial(_affine, kernels, bias)


def _affine(kernels: list[Any], bias: Any, features: tf.Tensor) -> tf.Tensor:
    for kernel in kernels:
        features = tf.matmul(features, tf.cast(kernel, features.dtype))
    if features.dtype != tf.float32:  # oneDNN fuses the product, the bias and the activation
        return tf.nn.bias_add(features, tf.cast(bias, features.dtype))
    # The extra axis prevents that fusion, whose float32 kernel is a third slower.
    return tf.squeeze(features[None] + bias, 0)
