"""The convolutional head that segments each RoI."""

from typing import Any

import tensorflow as tf

from tfrcnn.layers.base import Layer, create_initializer
from tfrcnn.layers.convolution import Conv, GroupNormConv
from tfrcnn.layers.dense import Dense

UPSAMPLING = 2


class TransposedConv(Layer):
    """A 2x2 transposed convolution at stride 2 and a ReLU: [N, s, s, C] -> [N, s, s, 2, 2, F].

    The outputs stay grouped by input location, so that only the final logits need rearranging.
    """

    def __init__(self, filters: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters = filters

    def build(self, input_shape: Any) -> None:
        channels = input_shape[-1]
        shape = (channels, UPSAMPLING, UPSAMPLING, self.filters)
        self.kernel = self.add_weight(
            shape, create_initializer((2 / channels) ** 0.5), name="kernel"
        )
        self.bias = self.add_weight((self.filters,), "zeros", name="bias")

    def call(self, features: tf.Tensor) -> tf.Tensor:
        channels = features.shape[-1]
        kernel = tf.cast(tf.reshape(self.kernel, [channels, -1]), features.dtype)
        outputs = tf.reshape(tf.reshape(features, [-1, channels]) @ kernel, [-1, self.filters])
        outputs = tf.nn.relu(tf.nn.bias_add(outputs, tf.cast(self.bias, features.dtype)))
        return tf.reshape(outputs, [-1, *features.shape[1:3], *self.kernel.shape[1:]])


class MaskHead(Layer):
    """RoI features [N, s, s, C] and classes [N] -> float32 mask logits [N, 2 * s, 2 * s].

    It has an output for each class, and computes only the one that is asked for.

    Args:
        class_count: K, without background.
        channels: of the hidden layers.
        conv_count: the number of 3x3 convolutions before the upsampling.
        group_norm: whether those are normalized.
    """

    def __init__(
        self,
        class_count: int,
        channels: int = 256,
        conv_count: int = 4,
        group_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.class_count, self.channels = class_count, channels
        self.conv_count, self.group_norm = conv_count, group_norm
        conv_class = GroupNormConv if group_norm else Conv
        self.convs = [
            conv_class(channels, 3, activation="relu", name=f"conv{index + 1}")
            for index in range(conv_count)
        ]
        self.upsample = TransposedConv(channels, name="upsample")
        self.logits = Dense(class_count + 1, stddev=0.01, name="logits")

    def build(self, *input_shapes: Any) -> None:
        self.logits.build((None, self.channels))

    def call(self, pooled: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
        hidden, size = pooled, pooled.shape[1] * UPSAMPLING
        for conv in self.convs:
            hidden = conv(hidden)
        hidden = tf.reshape(self.upsample(hidden), [-1, size * size, self.channels])
        # A product with one-hot rows, because a gather would have a sparse gradient.
        one_hot = tf.one_hot(classes, self.logits.units)
        kernels = tf.matmul(one_hot, self.logits.kernel, transpose_b=True)
        biases = tf.reduce_sum(one_hot * self.logits.bias, axis=1)
        logits = tf.cast(hidden @ tf.cast(kernels, hidden.dtype)[..., None], tf.float32)
        logits = tf.reshape(logits, [-1, *pooled.shape[1:3], UPSAMPLING, UPSAMPLING])
        logits = tf.reshape(tf.transpose(logits, [0, 1, 3, 2, 4]), [-1, size, size])
        return logits + biases[:, None, None]
