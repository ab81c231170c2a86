"""ResNets (He et al., 2015), with the bottleneck's stride on its 3x3 convolution."""

from collections.abc import Iterator
from typing import Any, ClassVar

import tensorflow as tf

from tfrcnn.backbones.base import MaxPool, Stage, StagedBackbone, StateDictKeys
from tfrcnn.layers.base import FeatureSpec, Layer
from tfrcnn.layers.convolution import FrozenBatchNormConv


class ResidualBlock(Layer):
    def __init__(
        self, width: int, stride: int, bottleneck: bool, has_projection: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.width, self.stride, self.bottleneck = width, stride, bottleneck
        self.has_projection = has_projection
        if bottleneck:
            shapes = [(width, 1, 1, "relu"), (width, 3, stride, "relu"), (4 * width, 1, 1, None)]
        else:
            shapes = [(width, 3, stride, "relu"), (width, 3, 1, None)]
        self.convs = [
            FrozenBatchNormConv(*shape, name=f"conv{conv_index}")
            for conv_index, shape in enumerate(shapes, start=1)
        ]
        # A small initial residual keeps a deep network trainable without pretrained weights.
        self.convs[-1].stddev = 0.005
        filters = self.convs[-1].filters
        self.shortcut = (
            FrozenBatchNormConv(filters, 1, stride, name="shortcut") if has_projection else None
        )

    def call(self, features: tf.Tensor) -> tf.Tensor:
        residual = features
        for conv in self.convs:
            residual = conv(residual)
        return tf.nn.relu(residual + (self.shortcut(features) if self.shortcut else features))


class ResNet(StagedBackbone):
    depths: ClassVar[tuple[int, ...]]
    bottleneck: ClassVar[bool]

    def create_stages(self) -> list[Stage]:
        stem = FrozenBatchNormConv(64, 7, 2, "relu", name="stem")
        stages = [Stage(FeatureSpec(64, 4), [stem, MaxPool(3, name="pool")])]
        for index, depth in enumerate(self.depths):
            blocks: list[Layer] = [
                ResidualBlock(
                    width=64 * 2**index,
                    stride=2 if index and not block_index else 1,
                    bottleneck=self.bottleneck,
                    has_projection=not block_index and (self.bottleneck or index > 0),
                    name=f"layer{index + 1}.{block_index}",
                )
                for block_index in range(depth)
            ]
            stages.append(Stage(FeatureSpec(blocks[-1].convs[-1].filters, 4 * 2**index), blocks))
        return stages

    def list_state_dict_keys(self, library: str) -> Iterator[StateDictKeys]:
        yield StateDictKeys(self.stages[0][0], "conv1", "bn1")
        for stage in self.stages[1:]:
            for block in stage:
                key = block.name
                for conv_index, conv in enumerate(block.convs, start=1):
                    yield StateDictKeys(conv, f"{key}.conv{conv_index}", f"{key}.bn{conv_index}")
                if block.shortcut:
                    yield StateDictKeys(
                        block.shortcut, f"{key}.downsample.0", f"{key}.downsample.1"
                    )


class ResNet18(ResNet):
    depths, bottleneck = (2, 2, 2, 2), False


class ResNet34(ResNet):
    depths, bottleneck = (3, 4, 6, 3), False


class ResNet50(ResNet):
    depths, bottleneck = (3, 4, 6, 3), True


class ResNet101(ResNet):
    depths, bottleneck = (3, 4, 23, 3), True
