"""Stochastic depth (Huang et al., 2016): in training, each image skips some residual blocks."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import tensorflow as tf

from tfrcnn.backbones.base import StagedBackbone
from tfrcnn.layers.base import Features, Layer
from tfrcnn.ops.sampling import random_uniform

DROP_PATH_STREAM = 64


class DroppableBlock(Layer):
    """A residual block whose `call` takes `image_factors` [B] that multiply its branches."""


class StochasticDepthBackbone(StagedBackbone):
    """A backbone that drops its `DroppableBlock`s when it is called with `seeds`.

    Args:
        strides: of the feature maps to return.
        drop_path: the drop rate of the last block. The rates rise linearly from 0 at the first.
            Frozen blocks are never dropped.
    """

    uses_seeds = True

    def __init__(self, strides: Sequence[int], drop_path: float = 0, **kwargs: Any) -> None:
        super().__init__(strides, **kwargs)
        self.drop_path = drop_path

    def call(
        self, images: tf.Tensor, training: bool = False, seeds: tf.Tensor | None = None
    ) -> Features:
        is_random = training and self.drop_path and seeds is not None
        factors = self._draw_image_factors(seeds) if is_random else {}
        features, outputs = images, {}
        for index, stage in enumerate(self.stages):
            for layer in stage:
                is_droppable = layer.name in factors
                features = layer(features, factors[layer.name]) if is_droppable else layer(features)
            if index in self.out_indices:
                outputs[f"stage{index}"] = features
        return outputs

    def _draw_image_factors(self, seeds: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns [B] by block name: 0 to drop it, or the factor that keeps its expected value."""
        blocks = [layer for layer in chain(*self.stages) if isinstance(layer, DroppableBlock)]
        rates = np.linspace(0, self.drop_path, len(blocks), dtype=np.float32)
        is_kept = random_uniform(seeds, DROP_PATH_STREAM, [len(blocks)]) >= rates
        factors = tf.cast(is_kept, tf.float32) / (1 - rates)
        return {block.name: factors[:, i] for i, block in enumerate(blocks) if block.trainable}
