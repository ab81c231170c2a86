"""Boxes as deltas from reference boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from tfrcnn.layers.base import Component
from tfrcnn.ops import boxes as box_ops


@dataclass(frozen=True)
class BoxCoder(Component):
    """Converts between boxes and the deltas `dy, dx, dh, dw`.

    Args:
        weights: a factor for each delta, the inverse of its standard deviation.
    """

    weights: Sequence[float] = box_ops.UNIT_WEIGHTS

    def encode(self, boxes: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
        """Returns the deltas [..., 4] that turn `references` [..., 4] into `boxes` [..., 4]."""
        return box_ops.encode(boxes, references, tuple(self.weights))

    def decode(self, deltas: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
        """Returns the boxes [..., 4] that `deltas` [..., 4] make of `references` [..., 4]."""
        return box_ops.decode(deltas, references, tuple(self.weights))
