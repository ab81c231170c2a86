"""ConvNeXt (Liu et al., 2022). Its layers have the names of timm's."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, ClassVar

import tensorflow as tf

from tfrcnn.backbones.base import Stage, StateDictKeys
from tfrcnn.backbones.stochastic_depth import DroppableBlock, StochasticDepthBackbone
from tfrcnn.layers.base import Features, FeatureSpec, Layer
from tfrcnn.layers.convolution import Conv
from tfrcnn.layers.residual import MLP, LayerNorm, LayerScale, standardize_channels

STEM_STRIDE = 4


class ConvNeXtBlock(DroppableBlock):
    """A depthwise 7x7 convolution and an MLP on a residual branch of [B, H, W, channels]."""

    def __init__(self, channels: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channels = channels
        self.conv = Conv(channels, 7, groups=channels, name="conv")
        self.norm = LayerNorm(name="norm")
        self.mlp = MLP(channels, name="mlp")
        self.scale = LayerScale(name="scale")

    def call(self, features: tf.Tensor, image_factors: tf.Tensor | None = None) -> tf.Tensor:
        return features + self.scale(self.mlp(self.norm(self.conv(features))), image_factors)

    def list_state_dict_keys(self) -> Iterator[StateDictKeys]:
        yield StateDictKeys(self.conv, f"{self.name}.conv_dw")
        yield StateDictKeys(self.norm, f"{self.name}.norm")
        yield StateDictKeys(self.mlp.fc1, f"{self.name}.mlp.fc1")
        yield StateDictKeys(self.mlp.fc2, f"{self.name}.mlp.fc2")
        yield StateDictKeys(self.scale, self.name)


class ConvNeXt(StochasticDepthBackbone):
    """A stem and four stages. Each output is standardized, as the raw values reach thousands."""

    stem_channels: ClassVar[int]
    depths: ClassVar[tuple[int, ...]]

    def create_stages(self) -> list[Stage]:
        stem = [
            Conv(self.stem_channels, STEM_STRIDE, STEM_STRIDE, padding=0, name="stem.0"),
            LayerNorm(name="stem.1"),
        ]
        stages = [Stage(FeatureSpec(self.stem_channels, STEM_STRIDE), stem)]
        for index, depth in enumerate(self.depths):
            channels, name = self.stem_channels * 2**index, f"stages.{index}"
            layers: list[Layer] = []
            if index:
                layers.append(LayerNorm(name=f"{name}.downsample.0"))
                layers.append(Conv(channels, 2, 2, padding=0, name=f"{name}.downsample.1"))
            layers += [ConvNeXtBlock(channels, name=f"{name}.blocks.{i}") for i in range(depth)]
            stages.append(Stage(FeatureSpec(channels, STEM_STRIDE * 2**index), layers))
        return stages

    def call(
        self, images: tf.Tensor, training: bool = False, seeds: tf.Tensor | None = None
    ) -> Features:
        outputs = super().call(images, training, seeds)
        return {name: tf.cast(standardize_channels(x), x.dtype) for name, x in outputs.items()}

    def list_state_dict_keys(self, library: str) -> Iterator[StateDictKeys]:
        for layer in chain(*self.stages):
            if isinstance(layer, ConvNeXtBlock):
                yield from layer.list_state_dict_keys()
            else:
                yield StateDictKeys(layer, layer.name)


class ConvNeXtTiny(ConvNeXt):
    stem_channels, depths = 96, (3, 3, 9, 3)


class ConvNeXtSmall(ConvNeXt):
    stem_channels, depths = 96, (3, 3, 27, 3)


class ConvNeXtBase(ConvNeXt):
    stem_channels, depths = 128, (3, 3, 27, 3)
