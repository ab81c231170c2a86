"""ViTDet's simple feature pyramid (Li et al., 2022), for a backbone with one feature map."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrcnn.layers.base import Features, FeatureSpec, Layer
from tfrcnn.layers.convolution import Conv
from tfrcnn.layers.pyramid import EXTRA_LEVEL
from tfrcnn.layers.residual import LayerNorm
from tfrcnn.utils.errors import ConfigError

SUPPORTED_STRIDES = (4, 8, 16, 32)


class PyramidLevel(Layer):
    """[B, h, w, C] at `in_stride` -> [B, H, W, channels] at `stride`."""

    def __init__(self, in_stride: int, stride: int, channels: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.in_stride, self.stride, self.channels = in_stride, stride, channels
        # With depth_to_space, this is a transposed convolution whose kernel size is its stride.
        self.lateral_conv = Conv(channels * max(in_stride // stride, 1) ** 2, name="lateral")
        self.lateral_norm = LayerNorm(name="lateral_norm")
        self.output_conv = Conv(channels, 3, name="output")
        self.output_norm = LayerNorm(name="output_norm")

    def call(self, features: tf.Tensor) -> tf.Tensor:
        if (downsampling := self.stride // self.in_stride) > 1:
            features = tf.nn.max_pool2d(features, downsampling, downsampling, "VALID")
        features = self.lateral_conv(features)
        if (upsampling := self.in_stride // self.stride) > 1:
            features = tf.nn.depth_to_space(features, upsampling)
        return self.output_norm(self.output_conv(self.lateral_norm(features)))


class SimpleFeaturePyramid(Layer):
    """Resamples one feature map to each level, with no top-down pathway.

    Args:
        in_feature: the name of the backbone's feature map.
        in_stride: its stride.
        strides: of the outputs, fine to coarse.
        channels: of each output.
        extra_level: whether to add a subsampled copy of the coarsest output.
    """

    def __init__(
        self,
        in_feature: str,
        in_stride: int,
        strides: Sequence[int],
        channels: int = 256,
        extra_level: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if list(strides) != [stride for stride in SUPPORTED_STRIDES if stride in strides]:
            raise ConfigError(
                f"pyramid.strides cannot be {list(strides)}. "
                f"Choose, in this order, from {list(SUPPORTED_STRIDES)}."
            )
        self.in_feature, self.in_stride, self.strides = in_feature, in_stride, tuple(strides)
        self.channels, self.extra_level = channels, extra_level
        self.levels = [
            PyramidLevel(in_stride, stride, channels, name=f"stride{stride}") for stride in strides
        ]

    @property
    def output_specs(self) -> dict[str, FeatureSpec]:
        specs = {level.name: FeatureSpec(self.channels, level.stride) for level in self.levels}
        if self.extra_level:
            specs[EXTRA_LEVEL] = FeatureSpec(self.channels, 2 * self.strides[-1])
        return specs

    def call(self, features: Features) -> Features:
        outputs = {level.name: level(features[self.in_feature]) for level in self.levels}
        if self.extra_level:
            outputs[EXTRA_LEVEL] = outputs[self.levels[-1].name][:, ::2, ::2]
        return outputs
