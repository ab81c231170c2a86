"""The parts of a residual branch that transformers and ConvNeXt share."""

from typing import Any

import keras
import tensorflow as tf

from tfrcnn.layers.base import Layer
from tfrcnn.layers.dense import Dense

NORM_EPSILON = 1e-6
MLP_RATIO = 4
INITIAL_SCALE = 0.1


def standardize_channels(features: tf.Tensor) -> tf.Tensor:
    """Returns `features` [..., C] in float32, with mean 0 and variance 1 along the last axis."""
    values = tf.cast(features, tf.float32)
    values -= tf.reduce_mean(values, axis=-1, keepdims=True)
    variance = tf.reduce_mean(tf.square(values), axis=-1, keepdims=True)
    return values * tf.math.rsqrt(variance + NORM_EPSILON)


class LayerNorm(Layer):
    """Normalizes the last axis of [..., C] in float32, and keeps the input's dtype."""

    def build(self, input_shape: Any) -> None:
        self.gamma = self.add_weight(input_shape[-1:], "ones", name="gamma")
        self.beta = self.add_weight(input_shape[-1:], "zeros", name="beta")

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return tf.cast(standardize_channels(features) * self.gamma + self.beta, features.dtype)


class MLP(Layer):
    """Two fully connected layers with a GELU between them: [..., channels] -> [..., channels]."""

    def __init__(self, channels: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channels = channels
        self.fc1 = Dense(MLP_RATIO * channels, "gelu", name="fc1")
        self.fc2 = Dense(channels, name="fc2")

    def call(self, features: tf.Tensor) -> tf.Tensor:
        rows = self.fc2(self.fc1(tf.reshape(features, [-1, self.channels])))
        return tf.reshape(rows, tf.shape(features))


class LayerScale(Layer):
    """Multiplies a branch [B, ..., C] by a learned factor for each channel.

    `image_factors` [B], if given, multiply it too. Stochastic depth sets them to 0 to drop it.
    """

    def build(self, input_shape: Any) -> None:
        initializer = keras.initializers.Constant(INITIAL_SCALE)
        self.gamma = self.add_weight(input_shape[-1:], initializer, name="gamma")

    def call(self, branch: tf.Tensor, image_factors: tf.Tensor | None = None) -> tf.Tensor:
        scale = tf.convert_to_tensor(self.gamma)
        if image_factors is not None:
            scale *= tf.reshape(image_factors, [-1] + [1] * (branch.shape.rank - 1))
        return branch * tf.cast(scale, branch.dtype)
