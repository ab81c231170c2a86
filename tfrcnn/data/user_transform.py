"""Runs a user's NumPy augmentation inside the input pipeline."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrcnn.data.transforms import Example, clip_to_image, transpose_boxes
from tfrcnn.ops import boxes as box_ops
from tfrcnn.utils.errors import ConfigError

type Transform = Callable[[dict[str, np.ndarray], np.random.Generator], Mapping[str, Any]]

_OBJECT_KEYS = ("boxes", "classes", "ignored", "masks", "has_mask")


def apply_user_transform(transform: Transform, example: Example, seed: tf.Tensor) -> Example:
    """Calls `transform` with the example in its public form, as `tfrcnn.dataset` describes it."""
    inputs = _to_public_form(example)

    def call(seed: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        originals = dict(zip(inputs, arrays, strict=True))
        copies = {key: array.copy() for key, array in originals.items()}
        return _validate_result(transform(copies, np.random.default_rng(seed)), originals)

    dtypes = [tensor.dtype for tensor in inputs.values()]
    if tf.executing_eagerly():  # exceptions keep their type and traceback
        results = call(seed.numpy(), *(tensor.numpy() for tensor in inputs.values()))
    else:
        results = tf.numpy_function(call, [seed, *inputs.values()], dtypes)
    outputs = {
        key: tf.ensure_shape(result, _get_variable_shape(key, inputs[key].shape))
        for key, result in zip(inputs, results, strict=True)
    }
    return clip_to_image(_from_public_form(outputs))


def _to_public_form(example: Example) -> dict[str, tf.Tensor]:
    fields = {
        "image": example.image,
        "boxes": transpose_boxes(example.boxes),
        "classes": example.classes,
        "ignored": example.ignored,
    }
    if example.proposals.shape[0]:
        fields["proposals"] = transpose_boxes(example.proposals)
    if example.masks.shape[1]:
        fields |= {"masks": example.masks, "has_mask": box_ops.area(example.mask_boxes) > 0}
    return fields


def _from_public_form(fields: dict[str, tf.Tensor]) -> Example:
    boxes = transpose_boxes(fields["boxes"])
    return Example(
        image=fields["image"],
        boxes=boxes,
        classes=fields["classes"],
        ignored=fields["ignored"],
        proposals=transpose_boxes(fields.get("proposals", tf.zeros([0, 4]))),
        masks=fields.get("masks", tf.zeros([tf.shape(boxes)[0], 0, 0], tf.uint8)),
        mask_boxes=tf.where(tf.reshape(fields.get("has_mask", False), [-1, 1]), boxes, 0),
    )


def _get_variable_shape(key: str, shape: tf.TensorShape) -> tf.TensorShape:
    """Returns `shape` without the dimensions that a transform may change."""
    if key == "image":
        return tf.TensorShape([None, None, 3])
    return tf.TensorShape([None, *shape[1:]] if key in _OBJECT_KEYS else shape)


def _validate_result(result: object, originals: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Returns the arrays of `result` in the order and data types of `originals`."""
    if not isinstance(result, Mapping) or originals.keys() - result.keys():
        received = list(result) if isinstance(result, Mapping) else type(result).__name__
        raise ConfigError(
            f"Expected transform to return a dict with the keys {list(originals)}. "
            f"Received: {received}"
        )
    if (dtype := np.asarray(result["image"]).dtype) != np.uint8:
        raise ConfigError(f"Expected transform to return a uint8 image. Received: dtype={dtype}")
    box_count, max_count = len(result["boxes"]), len(originals["boxes"])
    if box_count > max_count:
        raise ConfigError(f"transform cannot add boxes: it returned {box_count} for {max_count}.")

    arrays = {key: np.asarray(result[key], original.dtype) for key, original in originals.items()}
    for key, original in originals.items():
        if key in _OBJECT_KEYS:
            shape = [box_count, *original.shape[1:]]
            if not box_count and not len(arrays[key]):  # an empty list has no other dimensions
                arrays[key] = arrays[key].reshape(shape)
        else:
            shape = _get_variable_shape(key, original.shape).as_list()
        if not tf.TensorShape(shape).is_compatible_with(arrays[key].shape):
            raise ConfigError(
                f"Expected transform to return {key} of shape {tuple(shape)}. "
                f"Received: shape={arrays[key].shape}"
            )
    if not (arrays["boxes"][:, 2:] >= arrays["boxes"][:, :2]).all():
        raise ConfigError(
            "Expected transform to return boxes with x1 <= x2 and y1 <= y2. "
            f"Received: boxes={arrays['boxes'].tolist()}"
        )
    return list(arrays.values())
