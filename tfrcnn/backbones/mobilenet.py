"""MobileNetV3-Large (Howard et al., 2019)."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import tensorflow as tf

from tfrcnn.backbones.base import Stage, StagedBackbone, StateDictKeys
from tfrcnn.layers.base import FeatureSpec, Layer
from tfrcnn.layers.convolution import Conv, FrozenBatchNormConv

# The paper's table: kernel, expanded, squeezed and output channels, activation, stride.
# The last column is timm's name for the block.
BLOCKS = (
    (3, 16, 0, 16, "relu", 1, "0.0"),
    (3, 64, 0, 24, "relu", 2, "1.0"),
    (3, 72, 0, 24, "relu", 1, "1.1"),
    (5, 72, 24, 40, "relu", 2, "2.0"),
    (5, 120, 32, 40, "relu", 1, "2.1"),
    (5, 120, 32, 40, "relu", 1, "2.2"),
    (3, 240, 0, 80, "hard_swish", 2, "3.0"),
    (3, 200, 0, 80, "hard_swish", 1, "3.1"),
    (3, 184, 0, 80, "hard_swish", 1, "3.2"),
    (3, 184, 0, 80, "hard_swish", 1, "3.3"),
    (3, 480, 120, 112, "hard_swish", 1, "4.0"),
    (3, 672, 168, 112, "hard_swish", 1, "4.1"),
    (5, 672, 168, 160, "hard_swish", 2, "5.0"),
    (5, 960, 240, 160, "hard_swish", 1, "5.1"),
    (5, 960, 240, 160, "hard_swish", 1, "5.2"),
)
# Channels, stride and layer range of each stage, the stem being layer 0. The first block at
# stride 32 is a stage of its own, because torchvision's pyramid reads it.
STAGES = (
    (16, 2, 0, 2),
    (24, 4, 2, 4),
    (40, 8, 4, 7),
    (112, 16, 7, 13),
    (160, 32, 13, 14),
    (960, 32, 14, 17),
)


class InvertedResidual(Layer):
    """A row of `BLOCKS`: expansion, depthwise convolution, squeeze-excitation, projection."""

    def __init__(self, row: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.row = row
        kernel, expanded, squeezed, filters, activation, stride, self.timm_name = BLOCKS[row]
        self.expand = (
            FrozenBatchNormConv(expanded, 1, 1, activation, name="expand") if row else None
        )
        self.depthwise = FrozenBatchNormConv(
            expanded, kernel, stride, activation, groups=expanded, name="filter"
        )
        self.squeeze_excitation = []
        if squeezed:
            self.squeeze_excitation = [
                Conv(squeezed, activation="relu", name="squeeze"),
                Conv(expanded, activation="hard_sigmoid", name="excite"),
            ]
        self.project = FrozenBatchNormConv(filters, name="project")

    def call(self, features: tf.Tensor) -> tf.Tensor:
        hidden = self.depthwise(self.expand(features) if self.expand else features)
        if self.squeeze_excitation:
            squeeze, excite = self.squeeze_excitation
            # Summed in float32: half precision loses a mean over thousands of locations.
            mean = tf.reduce_mean(tf.cast(hidden, tf.float32), axis=[1, 2], keepdims=True)
            hidden *= excite(squeeze(tf.cast(mean, hidden.dtype)))
        outputs = self.project(hidden)
        keeps_shape = self.depthwise.stride == 1 and features.shape[-1] == self.project.filters
        return outputs + features if keeps_shape else outputs

    def list_timm_keys(self) -> Iterator[StateDictKeys]:
        key = f"blocks.{self.timm_name}"
        convs = [(self.depthwise, "dw"), (self.project, "pw")]
        if self.expand:
            convs = [(self.expand, "pw"), (self.depthwise, "dw"), (self.project, "pwl")]
        for index, (conv, name) in enumerate(convs, start=1):
            yield StateDictKeys(conv, f"{key}.conv_{name}", f"{key}.bn{index}")
        for conv, name in zip(self.squeeze_excitation, ("reduce", "expand"), strict=False):
            yield StateDictKeys(conv, f"{key}.se.conv_{name}")

    def list_torchvision_keys(self) -> Iterator[StateDictKeys]:
        parts = filter(None, [self.expand, self.depthwise, self.squeeze_excitation, self.project])
        for key_index, part in enumerate(parts):
            key = f"features.{self.row + 1}.block.{key_index}"
            if isinstance(part, Conv):
                yield StateDictKeys(part, f"{key}.0", f"{key}.1")
            else:
                yield from (
                    StateDictKeys(conv, f"{key}.fc{n}") for n, conv in enumerate(part, start=1)
                )


class MobileNetV3Large(StagedBackbone):
    def create_stages(self) -> list[Stage]:
        layers: list[Layer] = [
            FrozenBatchNormConv(16, 3, 2, "hard_swish", name="stem"),
            *(InvertedResidual(row, name=f"block{row + 1}") for row in range(len(BLOCKS))),
            FrozenBatchNormConv(960, 1, 1, "hard_swish", name="last"),
        ]
        return [
            Stage(FeatureSpec(channels, stride), layers[start:end])
            for channels, stride, start, end in STAGES
        ]

    def list_state_dict_keys(self, library: str) -> Iterator[StateDictKeys]:
        is_timm = library == "timm"
        timm_keys = {"stem": ("conv_stem", "bn1"), "last": ("blocks.6.0.conv", "blocks.6.0.bn1")}
        for key_index, layer in enumerate(chain.from_iterable(self.stages)):
            if isinstance(layer, InvertedResidual):
                yield from layer.list_timm_keys() if is_timm else layer.list_torchvision_keys()
            elif is_timm:
                yield StateDictKeys(layer, *timm_keys[layer.name])
            else:
                yield StateDictKeys(layer, f"features.{key_index}.0", f"features.{key_index}.1")
