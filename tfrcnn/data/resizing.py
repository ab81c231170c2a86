"""Resizing, padding and normalization of images."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrcnn.config import ImageConfig, TileConfig
from tfrcnn.ops.kernels import target

DEFAULT_SIZE_DIVISOR = 32
COMMON_ASPECT_RATIOS = (1, 4 / 3, 3 / 2)
IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = 255 * np.array([0.229, 0.224, 0.225], np.float32)


def compute_window_size(size: tf.Tensor, tiles: TileConfig) -> tf.Tensor:
    """Returns the size [..., 2] of one tile, or of the entire image if it is not tiled."""
    return tf.minimum(size, tiles.size) if tiles.size else tf.convert_to_tensor(size)


def compute_resized_size(size: tf.Tensor, config: ImageConfig, scale: float = 1) -> tf.Tensor:
    """Scales sizes [..., 2] until the short side is `min_size` or the long one is `max_size`."""
    # float64 rounds as torchvision does. LiteRT lacks it, and needs an epsilon before truncating.
    is_litert = target.get_kernel_target() == "litert"
    size = tf.cast(size, tf.float32 if is_litert else tf.float64)
    factor = tf.minimum(
        config.min_size * scale / tf.reduce_min(size, axis=-1, keepdims=True),
        config.max_size * scale / tf.reduce_max(size, axis=-1, keepdims=True),
    )
    return tf.maximum(tf.cast(size * factor + (1e-3 if is_litert else 0), tf.int32), 1)


def compute_padded_size(
    size: tf.Tensor, config: ImageConfig, scale: float = 1, size_divisor: int = DEFAULT_SIZE_DIVISOR
) -> tf.Tensor:
    """Returns the padded size [..., 2] of resized images, a multiple of `size_divisor`.

    With `config.canvas="buckets"` there are few sizes, since each has a first-run cost.
    """
    if config.canvas == "buckets":
        longest = config.max_size * scale
        lengths = [min(config.min_size * scale * ratio, longest) for ratio in COMMON_ASPECT_RATIOS]
        buckets = tf.constant([int(length) for length in [*lengths, longest]])
        buckets = round_up(buckets, size_divisor)
        size = tf.reduce_min(tf.where(buckets >= size[..., None], buckets, buckets[-1]), axis=-1)
    return round_up(size, size_divisor)


def resize(images: tf.Tensor, size: tf.Tensor, config: ImageConfig) -> tf.Tensor:
    """Bilinear resizing of [..., H, W, 3] to float32."""
    if target.is_compiled():
        return tf.image.resize(tf.cast(images, tf.float32), size)
    if target.get_kernel_target() == "gpu":  # it has no bilinear kernel for uint8
        images = tf.cast(images, tf.float32)
    if not config.antialias:
        return tf.image.resize(images, size)
    # Past a factor of two, plain bilinear sampling would skip pixels.
    return tf.cond(
        tf.shape(images)[-3] > 2 * size[0],
        lambda: tf.image.resize(images, size, method="area"),
        lambda: tf.image.resize(tf.cast(images, tf.float32), size),  # faster than from uint8
    )


def pad_to(images: tf.Tensor, padded_size: tf.Tensor) -> tf.Tensor:
    """Pads [..., H, W, 3] with zeros below and to the right."""
    rows, columns = tf.unstack(padded_size - tf.shape(images)[-3:-1], 2)
    return tf.pad(images, [[0, 0]] * (images.shape.rank - 3) + [[0, rows], [0, columns], [0, 0]])


def normalize(
    images: tf.Tensor,
    sizes: tf.Tensor,
    mean: Sequence[float] | np.ndarray = IMAGENET_MEAN,
    std: Sequence[float] | np.ndarray = IMAGENET_STD,
) -> tf.Tensor:
    """Standardizes padded images, and sets their padding to 0.

    Args:
        images: RGB [B, H, W, 3], from 0 to 255.
        sizes: Height and width [B, 2] without the padding.
        mean: The mean [3] of each channel, on the scale of `images`.
        std: The standard deviation [3], on the same scale.

    Returns:
        float32 [B, H, W, 3].
    """
    batch_size, height, width = tf.unstack(tf.shape(images)[:3])
    # Whole rows at a time: broadcasting over three channels is slow on a CPU.
    rows = tf.reshape(tf.cast(images, tf.float32), [batch_size, height, 3 * width])
    scale = tf.sequence_mask(3 * sizes[:, 1], 3 * width, tf.float32)
    scale /= tf.tile(np.asarray(std, np.float32), [width])
    rows = (rows - tf.tile(np.asarray(mean, np.float32), [width])) * scale[:, None]
    rows *= tf.sequence_mask(sizes[:, 0], height, tf.float32)[..., None]
    return tf.reshape(rows, [batch_size, height, width, 3])


def round_up(size: tf.Tensor, divisor: int) -> tf.Tensor:
    return size + -size % divisor
