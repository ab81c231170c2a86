"""The ways to compute a fixed-size feature for each RoI."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrcnn import layers
from tfrcnn.backbones.base import Backbone
from tfrcnn.layers.base import Features, Layer
from tfrcnn.models.preprocessing import ImageBatch
from tfrcnn.ops.roi_pooling import unflatten_rois, warp
from tfrcnn.utils.errors import ConfigError

WARP_CHUNK_SIZE = 32  # 2,000 windows in VGG16's first layer would take 25 GB


class RoIExtractor(Layer):
    """Pools RoIs from the shared feature maps, as Fast R-CNN and its successors do.

    Args:
        in_features: the names of the feature maps, in the order of the pooler's strides.
        pooler: pools them.
        thin_map: a convolution that reduces their channels first, as in Light-Head R-CNN.
    """

    is_weight_scope = False

    def __init__(
        self,
        in_features: Sequence[str],
        pooler: layers.RoIPooler | None,
        thin_map: layers.Conv | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.in_features, self.pooler, self.thin_map = tuple(in_features), pooler, thin_map

    def extract(
        self, images: ImageBatch, features: Features, rois: tf.Tensor, training: bool = False
    ) -> tf.Tensor:
        """Returns the features [B, R, ...] of `rois` [B, R, 4]."""
        return self._pool([features[name] for name in self.in_features], rois)

    def _pool(self, levels: list[tf.Tensor], rois: tf.Tensor) -> tf.Tensor:
        assert self.pooler
        return self.pooler([*map(self.thin_map, levels)] if self.thin_map else levels, rois)


class MultiScaleRoIExtractor(RoIExtractor):
    """Runs the backbone on an image pyramid and pools each RoI from one scale, as SPPnet does."""

    def __init__(
        self,
        backbone: Backbone,
        scales: Sequence[float],
        pooler: layers.RoIPooler,
        thin_map: layers.Conv | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"in_features": ()}, pooler=pooler, thin_map=thin_map)
        self.backbone, self.scales = backbone, tuple(scales)

    def extract(
        self, images: ImageBatch, features: Features, rois: tf.Tensor, training: bool = False
    ) -> tf.Tensor:
        levels = []
        for scale in self.scales:
            pixels = images.pixels
            if scale != 1:
                size = tf.cast(tf.round(tf.cast(images.padded_size, tf.float32) * scale), tf.int32)
                pixels = tf.cast(tf.image.resize(pixels, size), pixels.dtype)
            levels += self.backbone(pixels, training=training).values()
        return self._pool(levels, rois)


class WarpRoIExtractor(RoIExtractor):
    """Warps each RoI to a square window and runs the backbone on it, as R-CNN does.

    Args:
        backbone: with one output.
        warp_size: the side of a window, in pixels.
        warp_context: the margin around the RoI in its window.
        size: the side of the pooled result.
    """

    def __init__(
        self, backbone: Backbone, warp_size: int, warp_context: int, size: int, **kwargs: Any
    ) -> None:
        kwargs |= {"in_features": (), "pooler": None}  # `from_config` passes them too
        super().__init__(**kwargs)
        self.backbone, self.size = backbone, size
        self.warp_size, self.warp_context = warp_size, warp_context

    def extract(
        self, images: ImageBatch, features: Features, rois: tf.Tensor, training: bool = False
    ) -> tf.Tensor:
        if training:
            return self._extract_chunk(images.pixels, rois, training=True)
        batch_size, roi_count = tf.shape(rois)[0], tf.shape(rois)[1]
        padded = tf.pad(rois, [[0, 0], [0, -roi_count % WARP_CHUNK_SIZE], [0, 0]])
        chunks = tf.reshape(padded, [batch_size, -1, WARP_CHUNK_SIZE, 4])
        pooled = tf.map_fn(
            lambda chunk: self._extract_chunk(images.pixels, chunk, training=False),
            tf.transpose(chunks, [1, 0, 2, 3]),
            fn_output_signature=images.pixels.dtype,
            parallel_iterations=1,
        )
        pooled = tf.transpose(pooled, [1, 0, 2, 3, 4, 5])
        return tf.reshape(pooled, [batch_size, -1, *pooled.shape[3:]])[:, :roi_count]

    def _extract_chunk(self, pixels: tf.Tensor, rois: tf.Tensor, training: bool) -> tf.Tensor:
        windows = tf.cast(warp(pixels, rois, self.warp_size, self.warp_context), pixels.dtype)
        [features] = self.backbone(windows, training=training).values()
        feature_size = features.shape[1]
        if feature_size < self.size:
            raise ConfigError(
                f"pooling.warp_size gives features of side {feature_size}, below pooling.size. "
                f"Raise the first, or set the second to {feature_size}."
            )
        stride = feature_size // self.size
        pool_size = feature_size - (self.size - 1) * stride
        return unflatten_rois(tf.nn.max_pool2d(features, pool_size, stride, "VALID"), rois)
