"""Convolutions with their normalization and activation."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrcnn.layers.base import ACTIVATIONS, Layer, create_group_norm, create_initializer
from tfrcnn.ops.kernels.convolution import ConvGeometry, conv2d, precompute_conv2d


class Conv(Layer):
    """[B, H, W, C] -> [B, H / stride, W / stride, filters].

    Args:
        filters: the number of output channels.
        kernel_size: the side of the kernel.
        stride: the stride along both axes.
        activation: a key of `ACTIVATIONS`.
        groups: the number of channel groups. With `filters` groups it is depthwise.
        padding: zeros on each side. None is half of `kernel_size`.
        stddev: of the initial kernel. None scales it with the fan-in.
    """

    has_trainable_bias = True

    def __init__(
        self,
        filters: int,
        kernel_size: int = 1,
        stride: int = 1,
        activation: str | None = None,
        groups: int = 1,
        padding: int | None = None,
        stddev: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.kernel_size, self.stride = filters, kernel_size, stride
        self.activation, self.groups, self.padding, self.stddev = (
            activation,
            groups,
            padding,
            stddev,
        )
        self.expected_locations = 0.0  # see `ConvGeometry`
        self._fused_conv: Callable[[tf.Tensor], tf.Tensor] | None = None

    def build(self, input_shape: Any) -> None:
        shape = (self.kernel_size, self.kernel_size, input_shape[-1] // self.groups, self.filters)
        initializer = create_initializer(self.stddev, gain=2 if self.activation else 1)
        self.kernel = self.add_weight(shape, initializer, name="kernel")
        self.bias = self.add_weight(
            (self.filters,), "zeros", trainable=self.has_trainable_bias, name="bias"
        )

    def call(self, features: tf.Tensor) -> tf.Tensor:
        if self._fused_conv:
            outputs = self._fused_conv(features)
        else:
            outputs = conv2d(features, self._get_kernel(), self.bias, self._get_geometry())
        return ACTIVATIONS[self.activation](self._normalize(outputs))

    def fuse(self, dtype: tf.DType) -> None:
        geometry = self._get_geometry()
        self._fused_conv = precompute_conv2d(self._get_kernel(), self.bias, geometry, dtype)

    def _get_geometry(self) -> ConvGeometry:
        return ConvGeometry(self.stride, self.groups, self.padding, self.expected_locations)

    def _get_kernel(self) -> tf.Tensor:
        return tf.convert_to_tensor(self.kernel)

    def _normalize(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs


class FrozenBatchNormConv(Conv):
    """A `Conv` with frozen batch normalization, which is a fixed `scale` and `bias` per filter."""

    has_trainable_bias = False

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.scale = self.add_weight((self.filters,), "ones", trainable=False, name="scale")

    def _get_kernel(self) -> tf.Tensor:
        # Scaling the kernel is far less work than scaling the outputs.
        return super()._get_kernel() * self.scale


class GroupNormConv(Conv):
    """A `Conv` with group normalization before its activation."""

    def __init__(self, filters: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(filters, *args, **kwargs)
        self.norm = create_group_norm(filters)

    def _normalize(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.norm(outputs), outputs.dtype)
