"""Geometry of boxes: float32 `y1, x1, y2, x2` in continuous pixels. Leading axes broadcast."""

import math

import tensorflow as tf

# Keeps exp() finite: at most a 16-pixel box scaled to 1,000 pixels.
MAX_LOG_SCALE = math.log(1000 / 16)

UNIT_WEIGHTS = (1.0, 1.0, 1.0, 1.0)
# The inverse standard deviations of the box head's targets.
HEAD_WEIGHTS = (10.0, 10.0, 5.0, 5.0)


def get_box_sizes(boxes: tf.Tensor) -> tf.Tensor:
    """[..., 4] -> height and width [..., 2]."""
    return boxes[..., 2:] - boxes[..., :2]


def get_box_centers(boxes: tf.Tensor) -> tf.Tensor:
    """[..., 4] -> y and x [..., 2]."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def area(boxes: tf.Tensor) -> tf.Tensor:
    """[..., 4] -> [...]."""
    y1, x1, y2, x2 = tf.unstack(boxes, 4, axis=-1)
    return (y2 - y1) * (x2 - x1)


def intersection(boxes1: tf.Tensor, boxes2: tf.Tensor) -> tf.Tensor:
    """[..., 4], [..., 4] -> the area of overlap [...]."""
    top, left, bottom, right = tf.unstack(boxes1, 4, axis=-1)
    y1, x1, y2, x2 = tf.unstack(boxes2, 4, axis=-1)
    height = tf.nn.relu(tf.minimum(bottom, y2) - tf.maximum(top, y1))
    width = tf.nn.relu(tf.minimum(right, x2) - tf.maximum(left, x1))
    return height * width


def iou(boxes1: tf.Tensor, boxes2: tf.Tensor) -> tf.Tensor:
    """[..., 4], [..., 4] -> intersection over union [...], 0 for two empty boxes."""
    overlap = intersection(boxes1, boxes2)
    return tf.math.divide_no_nan(overlap, area(boxes1) + area(boxes2) - overlap)


def generalized_iou(boxes1: tf.Tensor, boxes2: tf.Tensor) -> tf.Tensor:
    """IoU minus the fraction of the enclosing box that neither covers: [...] from -1 to 1."""
    union = area(boxes1) + area(boxes2) - intersection(boxes1, boxes2)
    corners = tf.minimum(boxes1, boxes2)[..., :2], tf.maximum(boxes1, boxes2)[..., 2:]
    enclosing = area(tf.concat(corners, axis=-1))
    return iou(boxes1, boxes2) - tf.math.divide_no_nan(enclosing - union, enclosing)


def to_box_coordinates(pair: tf.Tensor) -> tf.Tensor:
    """A y and an x [..., 2] -> float32 [..., 4], to scale, translate or clip boxes by."""
    return tf.cast(tf.concat([pair, pair], axis=-1), tf.float32)


def clip(boxes: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Clips boxes [..., 4] to an image of height and width [..., 2]."""
    return tf.minimum(tf.nn.relu(boxes), to_box_coordinates(size))


def flip(boxes: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    """Returns `boxes` [..., 4] in the horizontally flipped image."""
    y1, x1, y2, x2 = tf.unstack(boxes, 4, axis=-1)
    width = tf.cast(width, tf.float32)
    return tf.stack([y1, width - x2, y2, width - x1], axis=-1)


def encode(
    boxes: tf.Tensor, references: tf.Tensor, weights: tuple[float, ...] = UNIT_WEIGHTS
) -> tf.Tensor:
    """Returns the deltas `dy, dx, dh, dw` [..., 4] that turn `references` into `boxes`."""
    center_offset = (get_box_centers(boxes) - get_box_centers(references)) / get_box_sizes(
        references
    )
    log_scale = tf.math.log(get_box_sizes(boxes) / get_box_sizes(references))
    return tf.concat([center_offset, log_scale], axis=-1) * weights


def decode(
    deltas: tf.Tensor, references: tf.Tensor, weights: tuple[float, ...] = UNIT_WEIGHTS
) -> tf.Tensor:
    """The inverse of `encode`."""
    center_offset, log_scale = tf.split(deltas / weights, 2, axis=-1)
    center = get_box_centers(references) + center_offset * get_box_sizes(references)
    half_size = tf.exp(tf.minimum(log_scale, MAX_LOG_SCALE)) * get_box_sizes(references) / 2
    return tf.concat([center - half_size, center + half_size], axis=-1)
