"""The papers' five-layer networks: ZF, CaffeNet and VGG_CNN_M_1024, as Caffe computes them."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import tensorflow as tf

from tfrcnn.backbones.base import Stage, StagedBackbone, StateDictKeys
from tfrcnn.data.resizing import IMAGENET_MEAN, IMAGENET_STD
from tfrcnn.layers.base import FeatureSpec, Layer
from tfrcnn.layers.convolution import Conv

CAFFE_MEAN = np.array([102.9801, 115.9465, 122.7717], np.float32)  # blue, green, red
CONV1_STDDEV = 0.002  # its inputs are some 60 times as large as a normalized image's
LRN_BETA = 0.75


class CaffeNormalization(Layer):
    """Normalized RGB -> BGR from 0 to 255, less Caffe's mean."""

    def call(self, images: tf.Tensor) -> tf.Tensor:
        rgb = tf.cast(images, tf.float32) * IMAGENET_STD + IMAGENET_MEAN
        return tf.cast(rgb[..., ::-1] - CAFFE_MEAN, images.dtype)


class CeilMaxPool(Layer):
    """3x3 maxima at stride 2 after a ReLU, with the output's size rounded up."""

    def __init__(self, padding: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.padding = padding

    def call(self, features: tf.Tensor) -> tf.Tensor:
        margins = [self.padding, self.padding + 1]
        return tf.nn.max_pool2d(tf.pad(features, [[0, 0], margins, margins, [0, 0]]), 3, 2, "VALID")


class LocalResponseNorm(Layer):
    """Divides by the mean square of five neighboring channels, or of 3x3 locations in one."""

    def __init__(
        self, alpha: float, bias: float = 1, within_channel: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.alpha, self.bias, self.within_channel = alpha, bias, within_channel

    def call(self, features: tf.Tensor) -> tf.Tensor:
        values = tf.cast(features, tf.float32)
        if self.within_channel:
            squares = tf.pad(tf.square(values), [[0, 0], [1, 1], [1, 1], [0, 0]])
            values /= (
                self.bias + self.alpha * tf.nn.avg_pool2d(squares, 3, 1, "VALID")
            ) ** LRN_BETA
        else:
            values = tf.nn.local_response_normalization(
                values, 2, self.bias, self.alpha / 5, LRN_BETA
            )
        return tf.cast(values, features.dtype)


class CaffeBackbone(StagedBackbone):
    """A weights file has Caffe's layer names in PyTorch's layout, such as "conv1.weight"."""

    supports_pyramid = False  # its feature sizes are not exact fractions of the image size

    def list_state_dict_keys(self, library: str) -> Iterator[StateDictKeys]:
        convs = (layer for layer in chain.from_iterable(self.stages) if isinstance(layer, Conv))
        return (StateDictKeys(conv, conv.name) for conv in convs)


class ZF(CaffeBackbone):
    def create_stages(self) -> list[Stage]:
        return _group_stages(
            [
                _create_conv(1, 96, 7, 2),
                LocalResponseNorm(5e-5, within_channel=True),
                CeilMaxPool(1),
            ],
            [
                _create_conv(2, 256, 5, 2),
                LocalResponseNorm(5e-5, within_channel=True),
                CeilMaxPool(1),
            ],
            [_create_conv(3, 384), _create_conv(4, 384), _create_conv(5, 256)],
        )


class CaffeNet(CaffeBackbone):
    def create_stages(self) -> list[Stage]:
        return _group_stages(
            [_create_conv(1, 96, 11, 4), CeilMaxPool(1), LocalResponseNorm(1e-4)],
            [_create_conv(2, 256, 5, groups=2), CeilMaxPool(1), LocalResponseNorm(1e-4)],
            [_create_conv(3, 384), _create_conv(4, 384, groups=2), _create_conv(5, 256, groups=2)],
        )


class VGGM1024(CaffeBackbone):
    def create_stages(self) -> list[Stage]:
        return _group_stages(
            [_create_conv(1, 96, 7, 2, padding=0), LocalResponseNorm(5e-4, bias=2), CeilMaxPool(0)],
            [
                _create_conv(2, 256, 5, 2, padding=1),
                LocalResponseNorm(5e-4, bias=2),
                CeilMaxPool(0),
            ],
            [_create_conv(3, 512), _create_conv(4, 512), _create_conv(5, 512)],
        )


def _create_conv(index: int, filters: int, size: int = 3, stride: int = 1, **options: Any) -> Conv:
    stddev = CONV1_STDDEV if index == 1 else None
    return Conv(filters, size, stride, "relu", stddev=stddev, name=f"conv{index}", **options)


def _group_stages(conv1: list[Layer], conv2: list[Layer], later_convs: list[Layer]) -> list[Stage]:
    return [
        Stage(FeatureSpec(conv1[0].filters, 4), [CaffeNormalization(), *conv1]),
        Stage(FeatureSpec(conv2[0].filters, 16), conv2),
        Stage(FeatureSpec(later_convs[-1].filters, 16), later_convs),
    ]
