"""The fully connected head that classifies and refines each RoI."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrcnn.layers.base import Layer
from tfrcnn.layers.dense import Dense
from tfrcnn.layers.dropout import apply_dropout

FIRST_DROPOUT_STREAM = 16


class BoxHead(Layer):
    """RoI features [B, R, ...] -> float32 logits [B, R, K + 1] and deltas [B, R, K + 1, 4].

    Args:
        class_count: K, without background.
        widths: the units of the hidden layers.
        dropout: the rate after each hidden layer. It applies when `seeds` [B, 2] are passed.
        group_norm: whether the hidden layers are normalized.
        boxes_from_pooled: whether the deltas skip the hidden layers, as R-CNN's do.
        class_agnostic: whether all classes share their deltas, which are then [B, R, 1, 4].
    """

    def __init__(
        self,
        class_count: int,
        widths: Sequence[int],
        dropout: float = 0,
        group_norm: bool = False,
        boxes_from_pooled: bool = False,
        class_agnostic: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.class_count, self.widths = class_count, tuple(widths)
        self.dropout, self.group_norm = dropout, group_norm
        self.boxes_from_pooled, self.class_agnostic = boxes_from_pooled, class_agnostic
        self.hidden = [
            Dense(width, "relu", group_norm, name=f"fc{index}")
            for index, width in enumerate(widths, start=6)
        ]
        self.scores = Dense(class_count + 1, stddev=0.01, name="scores")
        box_count = 1 if class_agnostic else class_count + 1
        self.deltas = Dense(4 * box_count, stddev=0.001, name="deltas")

    def call(
        self, pooled: tf.Tensor, seeds: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        flat, hidden = self.compute_features(pooled, seeds)
        shape = [tf.shape(pooled)[0], tf.shape(pooled)[1]]
        logits = tf.reshape(self.scores(hidden), [*shape, self.scores.units])
        deltas = self.deltas(flat if self.boxes_from_pooled else hidden)
        deltas = tf.reshape(deltas, [*shape, self.deltas.units // 4, 4])
        return tf.cast(logits, tf.float32), tf.cast(deltas, tf.float32)

    def compute_features(
        self, pooled: tf.Tensor, seeds: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the input [B * R, C] and the output [B * R, F] of the hidden layers."""
        batch_size, roi_count = tf.shape(pooled)[0], tf.shape(pooled)[1]
        flat = hidden = tf.reshape(
            pooled, [batch_size * roi_count, pooled.shape[2:].num_elements()]
        )
        for stream, layer in enumerate(self.hidden, start=FIRST_DROPOUT_STREAM):
            hidden = layer(hidden)
            if self.dropout and seeds is not None:
                shape = [roi_count, layer.units]
                by_image = tf.reshape(hidden, [batch_size, *shape])
                by_image = apply_dropout(by_image, self.dropout, seeds, stream, shape)
                hidden = tf.reshape(by_image, [-1, layer.units])
        return flat, hidden
