"""Brings images to the size and the value range that the backbone expects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from tfrcnn.config import ImageConfig
from tfrcnn.data import resizing
from tfrcnn.layers.base import Features


class ImageBatch(NamedTuple):
    pixels: tf.Tensor  # [B, H, W, 3], normalized, with zeros in the padding
    sizes: tf.Tensor  # [B, 2], height and width without the padding
    backbone_features: Features | None = None  # if they were cached; `pixels` then has no channels

    @classmethod
    def from_features(
        cls, features: Features, sizes: tf.Tensor, padded_size: tf.Tensor, dtype: tf.DType
    ) -> ImageBatch:
        pixels = tf.zeros([tf.shape(sizes)[0], padded_size[0], padded_size[1], 0], dtype)
        return cls(pixels, sizes, {name: tf.cast(level, dtype) for name, level in features.items()})

    @property
    def padded_size(self) -> tf.Tensor:
        return tf.shape(self.pixels)[1:3]


@dataclass(frozen=True)
class ImagePreprocessor:
    config: ImageConfig
    pixel_mean: Sequence[float]
    pixel_std: Sequence[float]
    size_divisor: int

    def compute_sizes(self, original_size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the size [2] of an image after resizing, and after padding."""
        size = resizing.compute_resized_size(original_size, self.config)
        return size, resizing.compute_padded_size(size, self.config)

    def resize_and_pad(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Images [B, H, W, 3] -> float32 images with padding, and their sizes [B, 2] without."""
        size, padded_size = self.compute_sizes(tf.shape(images)[1:3])
        padded = resizing.pad_to(resizing.resize(images, size, self.config), padded_size)
        return padded, tf.tile(size[None], [tf.shape(images)[0], 1])

    def normalize(self, images: tf.Tensor, sizes: tf.Tensor, dtype: tf.DType) -> ImageBatch:
        """Takes padded images [B, H, W, 3] from 0 to 255, and their `sizes` [B, 2]."""
        if resizing.DEFAULT_SIZE_DIVISOR % self.size_divisor:
            padded_size = tf.shape(images)[1:3]
            images = resizing.pad_to(images, padded_size + -padded_size % self.size_divisor)
        pixels = resizing.normalize(images, sizes, self.pixel_mean, self.pixel_std)
        return ImageBatch(tf.cast(pixels, dtype), sizes)
