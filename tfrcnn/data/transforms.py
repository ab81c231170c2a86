"""Data augmentation of one example. All random values are drawn from the example's seed."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfrcnn.config import Config
from tfrcnn.data import resizing
from tfrcnn.ops import boxes as box_ops

MIN_VISIBLE_FRACTION = 0.3  # an object with less of its area inside a crop is ignored
OBJECT_CROP_PROBABILITY = 0.85  # the other crops show what background looks like far from objects
CROP_MARGIN = 0.1  # of an object crop's side, between its border and its object's center
LUMA_WEIGHTS = (0.299, 0.587, 0.114)


class Example(NamedTuple):
    """One image and its ground truth. Boxes are y1, x1, y2, x2 in the pixels of `image`."""

    image: tf.Tensor  # [H, W, 3] uint8
    boxes: tf.Tensor  # [G, 4]
    classes: tf.Tensor  # [G], 0 for a box outside the image
    ignored: tf.Tensor  # [G]
    proposals: tf.Tensor  # [R, 4]; R is 0 without precomputed proposals
    masks: tf.Tensor  # [G, M, M] uint8, each covering its mask box; M is 0 without a mask head
    mask_boxes: tf.Tensor  # [G, 4], never clipped; empty for an object without a mask

    def transform_boxes(self, function: Callable[[tf.Tensor], tf.Tensor]) -> Example:
        return self._replace(
            boxes=function(self.boxes),
            proposals=function(self.proposals),
            mask_boxes=function(self.mask_boxes),
        )


def augment_example(example: Example, size: tf.Tensor, seed: tf.Tensor, config: Config) -> Example:
    """Applies the random crop and flips, resizes to `size` [2], and applies the color jitter."""
    augment = config.augment
    crop_values, flip_values, color_values = tf.unstack(tf.random.stateless_uniform([3, 3], seed))
    if augment.min_crop < 1 or augment.object_crop < 1 or config.tiles.size:
        image_size = tf.shape(example.image)[:2]
        window = tf.cast(resizing.compute_window_size(image_size, config.tiles), tf.float32)
        fraction = augment.min_crop + (1 - augment.min_crop) * crop_values[0]
        crop_size = tf.cast(tf.math.ceil(window * augment.object_crop * fraction), tf.int32)
        max_offset = image_size - crop_size
        offset = tf.cast(crop_values[1:] * tf.cast(max_offset + 1, tf.float32), tf.int32)
        if augment.object_crop < 1:
            offset = _move_crop_to_object(example, crop_size, offset, tf.random.fold_in(seed, 1))
        example = _crop(example, crop_size, tf.clip_by_value(offset, 0, max_offset))
    if augment.flip:
        example = apply_if(flip_values[0] < 0.5, flip_horizontally, example)
    if augment.vertical_flip:
        example = apply_if(flip_values[1] < 0.5, _flip_vertically, example)
    if augment.quarter_turns:  # rotation by 90 degrees changes the shape, so it is drawn per batch
        example = apply_if(flip_values[2] < 0.5, _rotate_180, example)

    image = resizing.resize(example.image, size, config.image)
    if augment.color:
        image = _jitter_colors(image, 1 + augment.color * (2 * color_values - 1))
    return resize_boxes(example, size)._replace(image=tf.cast(image + 0.5, tf.uint8))


def resize_boxes(example: Example, size: tf.Tensor) -> Example:
    """Scales the boxes from the size of the example's image to `size` [2]."""
    original_size = tf.shape(example.image)[:2]
    factors = box_ops.to_box_coordinates(size) / box_ops.to_box_coordinates(original_size)
    return example.transform_boxes(lambda boxes: boxes * factors)


def apply_if(
    condition: tf.Tensor, function: Callable[[Example], Example], example: Example
) -> Example:
    return tf.cond(condition, lambda: function(example), lambda: example)


def rotate_90(example: Example) -> Example:
    """Rotates the example clockwise."""
    transposed = example.transform_boxes(transpose_boxes)._replace(
        image=tf.transpose(example.image, [1, 0, 2]), masks=tf.transpose(example.masks, [0, 2, 1])
    )
    return flip_horizontally(transposed)


def transpose_boxes(boxes: tf.Tensor) -> tf.Tensor:
    """Swaps the x and y coordinates of boxes [G, 4]."""
    return tf.gather(boxes, [1, 0, 3, 2], axis=1)


def clip_to_image(example: Example) -> Example:
    """Clips boxes and proposals. Objects outside the image are removed, those mostly so ignored."""
    size = tf.shape(example.image)[:2]
    boxes = box_ops.clip(example.boxes, size)
    visible_areas = box_ops.area(boxes)
    is_mostly_outside = visible_areas < MIN_VISIBLE_FRACTION * box_ops.area(example.boxes)
    return example._replace(
        boxes=boxes,
        classes=tf.where(visible_areas > 0, example.classes, 0),
        ignored=example.ignored | is_mostly_outside,
        proposals=box_ops.clip(example.proposals, size),
    )


def _move_crop_to_object(
    example: Example, size: tf.Tensor, offset: tf.Tensor, seed: tf.Tensor
) -> tf.Tensor:
    """Returns the offset [2] of a crop that contains the center of a random object, or `offset`.

    Each class in the image is equally likely, so that rare ones are seen more often.
    """
    classes = tf.pad(tf.where(example.ignored, 0, example.classes), [[0, 1]])  # never empty
    centers = tf.pad(box_ops.get_box_centers(example.boxes), [[0, 1], [0, 0]])
    values = tf.random.stateless_uniform([4], seed)
    class_counts = tf.gather(tf.math.bincount(classes, dtype=tf.float32), classes)
    cumulative_weights = tf.cumsum(tf.where(classes > 0, 1 / class_counts, 0.0))
    index = tf.argmax(cumulative_weights > values[0] * cumulative_weights[-1])
    position = (CROP_MARGIN + (1 - 2 * CROP_MARGIN) * values[1:3]) * tf.cast(size, tf.float32)
    is_moved = (classes[index] > 0) & (values[3] < OBJECT_CROP_PROBABILITY)
    return tf.where(is_moved, tf.cast(centers[index] - position, tf.int32), offset)


def _crop(example: Example, size: tf.Tensor, offset: tf.Tensor) -> Example:
    image = tf.slice(example.image, [offset[0], offset[1], 0], [size[0], size[1], 3])
    example = example.transform_boxes(lambda boxes: boxes - box_ops.to_box_coordinates(offset))
    return clip_to_image(example._replace(image=image))


def flip_horizontally(example: Example) -> Example:
    width = tf.shape(example.image)[1]
    flipped = example.transform_boxes(lambda boxes: box_ops.flip(boxes, width))
    return flipped._replace(image=tf.reverse(example.image, [1]), masks=example.masks[:, :, ::-1])


def _flip_vertically(example: Example) -> Example:
    height = tf.shape(example.image)[0]
    flipped = example.transform_boxes(
        lambda boxes: transpose_boxes(box_ops.flip(transpose_boxes(boxes), height))
    )
    return flipped._replace(image=tf.reverse(example.image, [0]), masks=example.masks[:, ::-1])


def _rotate_180(example: Example) -> Example:
    return _flip_vertically(flip_horizontally(example))


def _jitter_colors(image: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    """Scales brightness, contrast and saturation by `factors` [3], in one matrix product."""
    brightness, contrast, saturation = tf.unstack(factors)
    matrix = saturation * tf.eye(3) + (1 - saturation) * tf.constant(LUMA_WEIGHTS)[:, None]
    offset = brightness * (1 - contrast) * tf.reduce_mean(image)
    pixels = tf.reshape(image, [-1, 3]) @ (brightness * contrast * matrix) + offset
    return tf.reshape(tf.clip_by_value(pixels, 0, 255), tf.shape(image))
