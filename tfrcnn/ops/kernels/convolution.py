"""2D convolution with a bias, by the kernel that is fastest for the target and the shapes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfrcnn.ops.kernels import onednn, target, winograd

# Below these, Winograd's transforms and its fourfold weights cost more than they save.
WINOGRAD_MIN_FILTERS = 256
WINOGRAD_MIN_LOCATIONS = 1000
# Loading and optimizing a graph copies each constant some twenty times.
MAX_CONSTANT_WEIGHTS = 250_000


class ConvGeometry(NamedTuple):
    stride: int = 1
    groups: int = 1
    padding: int | None = None  # on each side; None is half the kernel size
    expected_locations: float = 0  # in one image's input; it affects the speed only


def conv2d(features: tf.Tensor, kernel: tf.Tensor, bias: Any, geometry: ConvGeometry) -> tf.Tensor:
    """Features [B, H, W, C], kernel [k, k, C / groups, F] and bias [F] -> [B, h, w, F]."""
    if _should_use_winograd(kernel, geometry, features.dtype, batch_size=features.shape[0] or 1):
        return tf.nn.bias_add(winograd.conv2d(features, kernel), bias)
    may_be_single_image = features.shape[0] in (1, None) and _is_cpu_float32(features.dtype)
    is_slow = may_be_single_image and onednn.is_slow_on_single_images()
    return _convolve(features, kernel, bias, geometry, _conv3d if is_slow else tf.nn.conv2d)


def precompute_conv2d(
    kernel: tf.Tensor, bias: Any, geometry: ConvGeometry, dtype: tf.DType
) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns `conv2d` for inference, on a transformed copy of the weights in `dtype`."""
    bias = tf.cast(bias, dtype).numpy()
    if _should_use_winograd(kernel, geometry, dtype, batch_size=1):
        transformed = tf.Variable(winograd.transform_kernel(kernel), trainable=False)
        return lambda features: tf.nn.bias_add(winograd.convolve(features, transformed), bias)
    # The server's processor is unknown, so use only the forms that are fast on all of them.
    kernel, conv_op = tf.cast(kernel, dtype).numpy(), tf.nn.conv2d
    if kernel.size > MAX_CONSTANT_WEIGHTS:
        kernel = tf.Variable(kernel, trainable=False)
        if dtype == tf.float32:
            conv_op = {"cpu": _conv3d, "gpu": _conv_nd}.get(target.get_kernel_target(), conv_op)
    return lambda features: _convolve(features, kernel, bias, geometry, conv_op)


def _should_use_winograd(
    kernel: tf.Tensor, geometry: ConvGeometry, dtype: tf.DType, batch_size: int
) -> bool:
    size, _, channels, filters = kernel.shape
    is_plain_3x3 = (size, geometry.stride, geometry.groups, geometry.padding) == (3, 1, 1, None)
    is_wide = min(2 * channels, filters) >= WINOGRAD_MIN_FILTERS
    is_large = batch_size * geometry.expected_locations >= WINOGRAD_MIN_LOCATIONS
    # Half precision is too coarse for the transforms, and cuDNN has its own.
    return is_plain_3x3 and is_wide and is_large and _is_cpu_float32(dtype)


def _convolve(
    features: tf.Tensor, kernel: Any, bias: Any, geometry: ConvGeometry, conv_op: Callable
) -> tf.Tensor:
    size, _, channels, filters = kernel.shape
    kernel, bias = tf.cast(kernel, features.dtype), tf.cast(bias, features.dtype)
    padding, strides = "SAME", [1, geometry.stride, geometry.stride, 1]
    if geometry.padding is not None or (geometry.stride > 1 and size > 1):
        # "SAME" would pad one side only, unlike the networks that the weights come from.
        if margin := size // 2 if geometry.padding is None else geometry.padding:
            features = tf.pad(features, [[0, 0], [margin] * 2, [margin] * 2, [0, 0]])
        padding = "VALID"
    if geometry.groups == 1:
        outputs = conv_op(features, kernel, strides, padding)
    elif geometry.groups == filters and channels == 1:
        kernel = tf.reshape(kernel, [size, size, filters, 1])
        outputs = tf.nn.depthwise_conv2d(features, kernel, strides, padding)
    else:  # TensorFlow's grouped convolution has no gradient on a CPU
        groups = zip(*(tf.split(x, geometry.groups, -1) for x in (features, kernel)), strict=True)
        outputs = tf.concat([conv_op(*group, strides, padding) for group in groups], axis=-1)
    return tf.nn.bias_add(outputs, bias)


def _conv3d(features: tf.Tensor, kernel: tf.Tensor, strides: list[int], padding: str) -> tf.Tensor:
    """`tf.nn.conv2d` as a Conv3D of depth 1, which avoids `onednn.is_slow_on_single_images`."""
    volumes, kernel = tf.expand_dims(features, 1), tf.expand_dims(kernel, 0)
    return tf.squeeze(tf.nn.conv3d(volumes, kernel, [1, *strides], padding), 1)


def _conv_nd(features: tf.Tensor, kernel: tf.Tensor, strides: list[int], padding: str) -> tf.Tensor:
    """`tf.nn.conv2d` as the generic Conv op: cuDNN's 2D kernel on a GPU, and not oneDNN's on a CPU.

    A graph for a GPU so avoids `onednn.is_slow_on_single_images` when it runs on a CPU.
    """
    return tf.raw_ops.Conv(input=features, filter=kernel, strides=strides, padding=padding)


def _is_cpu_float32(dtype: tf.DType) -> bool:
    return dtype == tf.float32 and target.get_kernel_target() == "cpu"
