"""The embedding and the attention of a vision transformer (Dosovitskiy et al., 2020)."""

from typing import Any

import tensorflow as tf

from tfrcnn.layers.base import Layer, create_initializer
from tfrcnn.layers.convolution import Conv
from tfrcnn.layers.dense import Dense

HEAD_CHANNELS = 64
EMBEDDING_STDDEV = 0.02
CUBIC_COEFFICIENT = -0.75  # PyTorch's; TensorFlow's bicubic resizing uses -0.5


class PatchEmbedding(Layer):
    """Images [B, H, W, 3] -> the class token [B, 1, C] and the patch tokens [B, h, w, C].

    Args:
        channels: C.
        patch_size: the side of a patch, H / h.
        grid_size: the side of the learned position embedding, which is resized to h x w.
    """

    def __init__(self, channels: int, patch_size: int, grid_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channels, self.patch_size, self.grid_size = channels, patch_size, grid_size
        self.projection = Conv(channels, patch_size, patch_size, padding=0, name="projection")

    def build(self, input_shape: Any) -> None:
        initializer = create_initializer(EMBEDDING_STDDEV)
        self.class_token = self.add_weight((self.channels,), initializer, name="class_token")
        shape = (self.grid_size, self.grid_size, self.channels)
        self.positions = self.add_weight(shape, initializer, name="positions")

    def call(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        patches = self.projection(images)
        batch_size, height, width = tf.unstack(tf.shape(patches)[:3])
        positions = _resize_bicubic(tf.convert_to_tensor(self.positions), height, width)[None]
        class_token = tf.tile(tf.reshape(self.class_token, [1, 1, -1]), [batch_size, 1, 1])
        return tf.cast(class_token, patches.dtype), patches + tf.cast(positions, patches.dtype)


class SelfAttention(Layer):
    """Multi-head attention among tokens: [B, T, channels] -> [B, T, channels]."""

    def __init__(self, channels: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channels = channels
        self.qkv = Dense(3 * channels, name="qkv")
        self.projection = Dense(channels, name="projection")

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        shape, head_count = tf.shape(tokens), self.channels // HEAD_CHANNELS
        qkv = self.qkv(tf.reshape(tokens, [-1, self.channels]))
        qkv = tf.reshape(qkv, [shape[0], shape[1], 3 * head_count, HEAD_CHANNELS])
        queries, keys, values = tf.split(tf.transpose(qkv, [0, 2, 1, 3]), 3, axis=1)
        logits = tf.matmul(queries * HEAD_CHANNELS**-0.5, keys, transpose_b=True)
        attended = tf.transpose(tf.nn.softmax(logits) @ values, [0, 2, 1, 3])
        return tf.reshape(self.projection(tf.reshape(attended, [-1, self.channels])), shape)


def _resize_bicubic(grid: tf.Tensor, height: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    """[S, S, C] -> [height, width, C], by matrix products, which XLA and ONNX support."""
    size, _, channels = grid.shape
    rows = _compute_bicubic_matrix(size, height) @ tf.reshape(grid, [size, -1])
    return _compute_bicubic_matrix(size, width) @ tf.reshape(rows, [height, size, channels])


def _compute_bicubic_matrix(input_size: int, output_size: tf.Tensor) -> tf.Tensor:
    """Returns the interpolation weights [output_size, input_size] along one axis."""
    step = input_size / tf.cast(output_size, tf.float32)
    centers = (tf.cast(tf.range(output_size), tf.float32) + 0.5) * step - 0.5
    taps = tf.range(-2, input_size + 2)
    x = tf.minimum(tf.abs(centers[:, None] - tf.cast(taps, tf.float32)), 2)
    a = CUBIC_COEFFICIENT
    weights = tf.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (x - 1) * (x - 2) * (x - 2))
    # A tap outside the input reads the nearest border element.
    return weights @ tf.one_hot(tf.clip_by_value(taps, 0, input_size - 1), input_size)
