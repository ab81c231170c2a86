"""The head of the region proposal network."""

from typing import Any

import tensorflow as tf

from tfrcnn.layers.base import Layer
from tfrcnn.layers.convolution import Conv, GroupNormConv
from tfrcnn.ops.kernels.bilinear import flatten_features, get_feature_sizes, get_level_offsets
from tfrcnn.ops.sampling import batch_gather


class RPNHead(Layer):
    """A feature map [B, h, w, C] -> float32 objectness logits [B, A] and box deltas [B, A, 4].

    Args:
        channels: of the hidden 3x3 convolution.
        anchors_per_location: a, so that A is h * w * a.
        group_norm: whether the hidden convolution is normalized.
    """

    def __init__(
        self, channels: int, anchors_per_location: int, group_norm: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.channels, self.anchors_per_location = channels, anchors_per_location
        self.group_norm = group_norm
        conv_class = GroupNormConv if group_norm else Conv
        self.conv = conv_class(channels, 3, activation="relu", stddev=0.01, name="conv")
        self.objectness = Conv(anchors_per_location, stddev=0.01, name="objectness")
        self.deltas = Conv(anchors_per_location * 4, stddev=0.01, name="deltas")

    def call(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self._predict(self.conv(features))

    def predict_sampled_anchors(
        self, features: list[tf.Tensor], index: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the logits [B, S] and deltas [B, S, 4] at `index` [B, S] among all levels.

        Only the 3x3 windows under those anchors are read, which makes the gradient cheap.
        """
        if self.group_norm:  # its statistics need the whole feature map
            outputs = zip(*map(self, features), strict=True)
            logits, deltas = (tf.concat(by_level, axis=1) for by_level in outputs)
        else:
            windows = _gather_windows(features, index // self.anchors_per_location)
            logits, deltas = self._predict(self._convolve_windows(windows))
            window_offsets = tf.range(tf.shape(index)[1]) * self.anchors_per_location
            index = window_offsets + index % self.anchors_per_location
        return batch_gather(logits, index), batch_gather(deltas, index)

    def _convolve_windows(self, windows: tf.Tensor) -> tf.Tensor:
        """`self.conv` on windows [B, S, 9, C] -> [B, S, 1, channels]."""
        kernel = tf.cast(tf.reshape(self.conv.kernel, [-1, self.channels]), windows.dtype)
        outputs = tf.reshape(windows, [-1, kernel.shape[0]]) @ kernel
        outputs = tf.nn.relu(outputs + tf.cast(self.conv.bias, windows.dtype))
        return tf.reshape(outputs, [tf.shape(windows)[0], -1, 1, self.channels])

    def _predict(self, hidden: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        batch_size = tf.shape(hidden)[0]
        logits = tf.reshape(self.objectness(hidden), [batch_size, -1])
        deltas = tf.reshape(self.deltas(hidden), [batch_size, -1, 4])
        return tf.cast(logits, tf.float32), tf.cast(deltas, tf.float32)


def _gather_windows(features: list[tf.Tensor], locations: tf.Tensor) -> tf.Tensor:
    """Returns the 3x3 windows [B, S, 9, C] at `locations` [B, S], which count over all levels."""
    sizes = get_feature_sizes(features)
    counts = tf.reduce_prod(sizes, axis=1)
    locations, images = locations[..., None], tf.range(tf.shape(locations)[0])[:, None, None]
    levels = tf.reduce_sum(tf.cast(locations >= tf.cumsum(counts), tf.int32), -1, keepdims=True)
    locations -= tf.gather(tf.cumsum(counts, exclusive=True), levels)
    height, width = tf.unstack(tf.gather(sizes, levels), 2, axis=-1)
    rows = locations // width + tf.range(9) // 3 - 1
    columns = locations % width + tf.range(9) % 3 - 1
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    index = get_level_offsets(features, levels, images) + rows * width + columns
    windows = tf.gather(flatten_features(features), tf.where(is_inside, index, 0))
    return windows * tf.cast(is_inside, windows.dtype)[..., None]
