"""RoI pooling."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrcnn.layers.base import Layer
from tfrcnn.ops import roi_pooling


class RoIPooler(Layer):
    """Feature maps [B, h, w, C] and RoIs [B, R, 4] -> RoI features [B, R, size, size, C].

    Args:
        strides: of the feature maps, ascending.
        method: "align", "align_legacy", "crop_max", "max", or "pyramid", which gives [B, R, 50, C].
        size: the number of bins along each axis.
        max_roi_size: a bound on the RoIs' sides in pixels, which "max" and "pyramid" need.
        legacy_levels: whether large RoIs go to the second of two maps with the same stride, as in
            models of format version 1. Otherwise that map is not read.
    """

    def __init__(
        self,
        strides: Sequence[float],
        method: str = "align",
        size: int = 7,
        max_roi_size: float = 2048,
        legacy_levels: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.strides, self.method, self.size = tuple(strides), method, size
        self.max_roi_size, self.legacy_levels = max_roi_size, legacy_levels

    def call(self, features: list[tf.Tensor], rois: tf.Tensor) -> tf.Tensor:
        strides = self.strides if self.legacy_levels else list(dict.fromkeys(self.strides))
        if not self.legacy_levels:
            features = [features[self.strides.index(stride)] for stride in strides]
        arguments = features, strides, rois
        if self.method == "crop_max":
            pooled = roi_pooling.crop_and_max_pool(*arguments, self.size)
        elif self.method == "max":
            pooled = roi_pooling.roi_max_pool(*arguments, self.size, self.max_roi_size)
        elif self.method == "pyramid":
            pooled = roi_pooling.spatial_pyramid(*arguments, self.max_roi_size)
        else:
            pooled = roi_pooling.roi_align(*arguments, self.size, aligned=self.method == "align")
        return tf.cast(pooled, features[0].dtype)
