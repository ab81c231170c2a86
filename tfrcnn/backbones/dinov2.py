"""DINOv2's vision transformers (Oquab et al., 2023). The layers have the names of the original's.

Patches are 16 pixels wide instead of 14, so that the stride is a power of two. The pretrained
kernel is resampled to match: the features are the original's on the image resized by 14 / 16.
"""

from collections.abc import Iterator, Sequence
from itertools import batched, chain
from typing import Any, ClassVar

import tensorflow as tf

from tfrcnn.backbones.base import Stage, StateDictKeys
from tfrcnn.backbones.stochastic_depth import DroppableBlock, StochasticDepthBackbone
from tfrcnn.layers.base import FeatureSpec, Layer
from tfrcnn.layers.residual import MLP, LayerNorm, LayerScale
from tfrcnn.layers.transformer import PatchEmbedding, SelfAttention

type Tokens = tuple[tf.Tensor, tf.Tensor]  # the class token [B, 1, C], the patches [B, h, w, C]

PATCH_SIZE, PRETRAINED_PATCH_SIZE = 16, 14
POSITION_GRID_SIZE = 37
BLOCK_STAGE_COUNT = 4


class TransformerBlock(DroppableBlock):
    """Attention and an MLP, each on a normalized and scaled residual branch."""

    def __init__(self, channels: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channels = channels
        self.norm1, self.norm2 = LayerNorm(name="norm1"), LayerNorm(name="norm2")
        self.attention, self.mlp = SelfAttention(channels, name="attn"), MLP(channels, name="mlp")
        self.scale1, self.scale2 = LayerScale(name="ls1"), LayerScale(name="ls2")

    def call(self, tokens: Tokens, image_factors: tf.Tensor | None = None) -> Tokens:
        class_token, patches = tokens
        shape = tf.shape(patches)
        sequence = tf.concat([class_token, tf.reshape(patches, [shape[0], -1, self.channels])], 1)
        sequence += self.scale1(self.attention(self.norm1(sequence)), image_factors)
        sequence += self.scale2(self.mlp(self.norm2(sequence)), image_factors)
        return sequence[:, :1], tf.reshape(sequence[:, 1:], shape)

    def list_state_dict_keys(self) -> Iterator[StateDictKeys]:
        for layer in (self.norm1, self.norm2, self.scale1, self.scale2):
            yield StateDictKeys(layer, f"{self.name}.{layer.name}")
        yield StateDictKeys(self.attention.qkv, f"{self.name}.attn.qkv")
        yield StateDictKeys(self.attention.projection, f"{self.name}.attn.proj")
        yield StateDictKeys(self.mlp.fc1, f"{self.name}.mlp.fc1")
        yield StateDictKeys(self.mlp.fc2, f"{self.name}.mlp.fc2")


class PatchNorm(LayerNorm):
    """The final normalization: tokens -> the feature map [B, h, w, C] of the patches."""

    def build(self, input_shape: Any) -> None:
        super().build(input_shape[1])

    def call(self, tokens: Tokens) -> tf.Tensor:
        return super().call(tokens[1])


class DINOv2(StochasticDepthBackbone):
    """One feature map at stride 16. The stages are the embedding and each quarter of the blocks."""

    is_single_scale = True
    channels: ClassVar[int]
    block_count: ClassVar[int]

    def __init__(self, strides: Sequence[int], drop_path: float = 0, **kwargs: Any) -> None:
        super().__init__(strides, drop_path, **kwargs)
        self.depth_count = 1 + self.block_count

    def create_stages(self) -> list[Stage]:
        embedding = PatchEmbedding(self.channels, PATCH_SIZE, POSITION_GRID_SIZE, name="embedding")
        blocks = [
            TransformerBlock(self.channels, name=f"blocks.{i}") for i in range(self.block_count)
        ]
        groups = batched(blocks, self.block_count // BLOCK_STAGE_COUNT, strict=True)
        stages: list[list[Layer]] = [[embedding], *map(list, groups)]
        stages[-1].append(PatchNorm(name="norm"))
        return [Stage(FeatureSpec(self.channels, PATCH_SIZE), layers) for layers in stages]

    def get_layer_depth(self, weight_name: str) -> int:
        """Each block has a depth of its own. The final normalization shares the last one's."""
        layer_name = weight_name.removeprefix(f"{self.name}/").partition("/")[0]
        layer_names = [layer.name for layer in chain(*self.stages)]
        return min(layer_names.index(layer_name), self.block_count)

    def list_state_dict_keys(self, library: str) -> Iterator[StateDictKeys]:
        embedding, *blocks, norm = chain(*self.stages)
        yield StateDictKeys(embedding, "patch_embed.proj")
        for block in blocks:
            yield from block.list_state_dict_keys()
        yield StateDictKeys(norm, "norm")


class DINOv2Small(DINOv2):
    channels, block_count = 384, 12


class DINOv2Base(DINOv2):
    channels, block_count = 768, 12


class DINOv2Large(DINOv2):
    channels, block_count = 1024, 24
