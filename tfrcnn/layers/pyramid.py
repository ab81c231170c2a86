"""The feature pyramid network (Lin et al., 2017)."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrcnn.layers.base import Features, FeatureSpec, Layer
from tfrcnn.layers.convolution import Conv, GroupNormConv

EXTRA_LEVEL = "pool"  # the name of the coarsest output, which serves the RPN only


class FeaturePyramid(Layer):
    """Backbone features -> features of equal width, which `output_specs` describes.

    Args:
        in_features: the names of the backbone's feature maps, fine to coarse.
        strides: their strides.
        channels: of each output.
        output_count: only so many of the finest levels are returned. None is all of them.
        extra_level: whether to add a subsampled copy of the coarsest output.
        group_norm: whether the convolutions are normalized.
    """

    def __init__(
        self,
        in_features: Sequence[str],
        strides: Sequence[int],
        channels: int = 256,
        output_count: int | None = None,
        extra_level: bool = False,
        group_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.in_features, self.strides, self.channels = tuple(in_features), tuple(strides), channels
        self.output_count, self.extra_level, self.group_norm = output_count, extra_level, group_norm
        conv_class = GroupNormConv if group_norm else Conv
        self.lateral_convs = [
            conv_class(channels, name=f"lateral{level}") for level in range(len(strides))
        ]
        self.output_convs = [  # the names are part of the stored format
            conv_class(channels, 3, name=f"smoother{level}")
            for level in range(len(strides[:output_count]))
        ]

    @property
    def output_specs(self) -> dict[str, FeatureSpec]:
        strides = self.strides[: self.output_count]
        specs = {
            f"level{i}": FeatureSpec(self.channels, stride) for i, stride in enumerate(strides)
        }
        if self.extra_level:
            specs[EXTRA_LEVEL] = FeatureSpec(self.channels, 2 * strides[-1])
        return specs

    def call(self, features: Features) -> Features:
        inputs = zip(self.lateral_convs, self.in_features, strict=True)
        levels = [conv(features[name]) for conv, name in inputs]
        # Top-down pathway: adds the upsampled coarser level to each lateral output.
        for index in reversed(range(len(levels) - 1)):
            factor = self.strides[index + 1] // self.strides[index]
            levels[index] += _upsample(levels[index + 1], factor)
        outputs = [conv(levels[index]) for index, conv in enumerate(self.output_convs)]
        if self.extra_level:
            outputs.append(outputs[-1][:, ::2, ::2])
        return dict(zip(self.output_specs, outputs, strict=True))


def _upsample(features: tf.Tensor, factor: int) -> tf.Tensor:
    """Nearest-neighbor upsampling. Unlike `tf.image.resize`, it has a gradient under XLA."""
    if factor == 1:
        return features
    batch_size, height, width = tf.unstack(tf.shape(features)[:3])
    rows = tf.reshape(tf.concat([features] * factor, axis=-1), [batch_size, height, -1])
    rows = tf.concat([rows] * factor, axis=-1)
    return tf.reshape(rows, [batch_size, height * factor, width * factor, features.shape[-1]])
