"""Anchors for every location of every feature map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrcnn.config.schema import ANCHOR_REFERENCE_STRIDE
from tfrcnn.layers.base import Layer
from tfrcnn.ops import boxes as box_ops
from tfrcnn.ops.anchors import compute_cell_anchors, compute_grid_anchors


class AnchorGenerator(Layer):
    """Feature maps [B, h, w, C] and the padded image size [2] -> anchors [h * w * a, 4] for each.

    Args:
        sizes: the square roots of the anchors' areas, in pixels.
        ratios: their heights over their widths.
        strides: of the feature maps.
        grow_with_stride: whether `sizes` are for stride 16 and scale with each map's stride.
        style: "centred", or "caffe" or "torchvision" for those libraries' rounding and offsets.
    """

    def __init__(
        self,
        sizes: Sequence[float],
        ratios: Sequence[float],
        strides: Sequence[int],
        grow_with_stride: bool = True,
        style: str = "centred",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sizes, self.ratios, self.strides = tuple(sizes), tuple(ratios), tuple(strides)
        self.grow_with_stride, self.style = grow_with_stride, style

    @property
    def anchors_per_location(self) -> int:
        return len(self.sizes) * len(self.ratios)

    def get_cell_anchors(self) -> np.ndarray:
        """Returns the anchors [levels * a, 4] of the first location of every feature map."""
        return np.concatenate([self._compute_cell_anchors(stride) for stride in self.strides])

    def call(self, features: list[tf.Tensor], padded_size: tf.Tensor) -> list[tf.Tensor]:
        anchors = []
        for level, stride in zip(features, self.strides, strict=True):
            feature_size = tf.shape(level)[1:3]
            # torchvision's step is below the stride where that does not divide the padded size.
            step = padded_size // feature_size if self.style == "torchvision" else stride
            cell_anchors = self._compute_cell_anchors(stride)
            anchors.append(compute_grid_anchors(cell_anchors, feature_size, step))
        return anchors

    def compute_valid_masks(
        self, anchors: list[tf.Tensor], image_sizes: tf.Tensor
    ) -> list[tf.Tensor]:
        """Returns for each level which anchors [B, A] belong to a location outside the padding."""
        height, width = tf.split(tf.cast(image_sizes, tf.float32), 2, axis=1)
        masks = []
        for level, stride in zip(anchors, self.strides, strict=True):
            top, left = tf.unstack(box_ops.get_box_centers(level) - stride / 2, 2, axis=-1)
            masks.append((top < height - 0.5) & (left < width - 0.5))
        return masks

    def _compute_cell_anchors(self, stride: int) -> np.ndarray:
        scale = stride / ANCHOR_REFERENCE_STRIDE if self.grow_with_stride else 1
        sizes = [size * scale for size in self.sizes]
        return compute_cell_anchors(sizes, self.ratios, stride, self.style)
