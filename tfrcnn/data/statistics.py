"""Adapts a config to the objects of a data set."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrcnn.config import Config
from tfrcnn.config.loading import adapt, override
from tfrcnn.config.schema import ANCHOR_REFERENCE_STRIDE
from tfrcnn.data import resizing
from tfrcnn.data.records.reader import Records
from tfrcnn.structures.annotation import Annotation

logger = logging.getLogger(__name__)

ANCHOR_RECALL_IOU = 0.5
ANCHOR_SIZE_FACTOR = 1.7  # between consecutive sizes; any box in between has an IoU above 0.5
MAX_ANCHOR_SIZE_COUNT = 6

# What each top-k limit needs for each object of the most crowded image, and of an average one.
# In a crowd, near-duplicates of the easy objects would fill a short list of proposals.
LIMITS_PER_OBJECT = {
    "detections.max_per_image": (2, 0),
    "proposals.test_after_nms": (2, 20),
    "proposals.train_after_nms": (2, 20),
    "proposals.test_before_nms": (8, 140),
    "proposals.train_before_nms": (8, 140),
}
MAX_MEAN_OBJECT_COUNT = 15

# An object's size is the square root of its box's area, in pixels after resizing.
SMALL_OBJECT_SIZE = 32  # two locations at stride 16
TINY_OBJECT_SIZE = 12  # below this, large images are tiled
TILED_OBJECT_SIZE = 16  # what tiling aims for; the number of tiles grows with its square
MAX_ENLARGEMENT = 2  # of the preset's image size
MAX_IMAGE_SIZE = 8192  # the config allows no more
MIN_CROP_SIZE = 288  # of an object crop's short side, in pixels after resizing
CROP_TO_OBJECT_RATIO = 2.5  # between that side and the long side of a large object
MAX_USEFUL_CROP = 0.7  # a larger fraction of each side saves too little
CROP_SCALE = 0.9  # `augment.min_crop` only enlarges, so this centers the zoom on the test size
FINER_STRIDES = {(16, 32): (8, 16), (16,): (8,)}

LIMIT_KEYS = tuple(LIMITS_PER_OBJECT)
IMAGE_SIZE_KEYS = ("image.min_size", "image.max_size", "tiles.size")
# Every key that `adapt_config` may change.
ADAPTED_KEYS = (
    *LIMIT_KEYS,
    *IMAGE_SIZE_KEYS,
    "image.adapt_to_objects",
    "pyramid.strides",
    "anchors.sizes",
    "anchors.ratios",
    "augment.scales",
    "augment.object_crop",
    "train.batch_size",
)


def adapt_config(config: Config, records: Records) -> Config:
    """Resolves each "auto", adapts the keys that the user did not set, and logs the changes."""
    annotations = records.annotations
    if config.image.adapt_to_objects:
        config = _adapt_to_object_size(config, annotations)
    limits = compute_required_limits(config, annotations)
    config = _adapt_and_log(config, limits, reason="These images are crowded")
    return estimate_anchors(config, annotations)


def estimate_anchors(config: Config, annotations: Sequence[Annotation]) -> Config:
    """Replaces each "auto" of the anchors by values that span the boxes after resizing."""
    box_sizes = _compute_resized_box_sizes(config, annotations)
    if not len(box_sizes):  # typical of everyday scenes
        box_sizes = config.image.min_size * np.array([[0.07, 0.14], [0.3, 0.3], [1.2, 0.6]])
    values: dict[str, Sequence[float]] = {}
    if config.anchors.ratios == "auto":
        values["anchors.ratios"] = _estimate_anchor_ratios(config, box_sizes)
    if config.anchors.sizes == "auto":
        values["anchors.sizes"] = _estimate_anchor_sizes(config, box_sizes)
    return _resolve(config, values)


def compute_required_limits(config: Config, annotations: Sequence[Annotation]) -> dict[str, int]:
    """Returns the required value of each top-k limit that is too low for these images."""
    counts, current = [len(annotation.boxes) for annotation in annotations], config.to_flat_dict()
    mean_count = min(sum(counts) / len(counts), MAX_MEAN_OBJECT_COUNT)
    required = {
        key: max(max_factor * max(counts), round(mean_factor * mean_count))
        for key, (max_factor, mean_factor) in LIMITS_PER_OBJECT.items()
    }
    return {key: value for key, value in required.items() if value > current[key]}


def compute_anchor_recall(
    config: Config, cell_anchors: np.ndarray, annotations: Sequence[Annotation]
) -> float:
    """Returns the fraction of boxes that one of `cell_anchors` [a, 4] matches if centered on it."""
    box_sizes = _compute_resized_box_sizes(config, annotations)
    best_ious = np.zeros(len(box_sizes))
    for anchor_size in cell_anchors[:, 2:] - cell_anchors[:, :2]:
        intersections = np.minimum(box_sizes, anchor_size).prod(axis=1)
        unions = box_sizes.prod(axis=1) + anchor_size.prod() - intersections
        best_ious = np.maximum(best_ious, intersections / unions)
    return float(np.mean(best_ious >= ANCHOR_RECALL_IOU))


def _adapt_to_object_size(config: Config, annotations: Sequence[Annotation]) -> Config:
    """For small objects: larger images or tiles, crops to train on, and finer feature maps."""
    # The result is final, so that fine-tuning keeps the strides that the weights were trained for.
    config = _resolve(config, {"image.adapt_to_objects": False})
    object_size = _compute_median_object_size(config, annotations)
    reason = f"The median object is {object_size:.0f} pixels after resizing"
    if object_size >= SMALL_OBJECT_SIZE:
        logger.info("%s, which suits the preset's image size and strides.", reason)
        return config

    values: dict[str, Any] = {}
    if config.explicit_keys.isdisjoint(IMAGE_SIZE_KEYS) and not config.tiles.size:
        values = _choose_image_size(config, annotations, object_size)
    enlarged = adapt(config, values)
    if crop_fraction := _choose_object_crop(enlarged, annotations):
        values |= {"augment.object_crop": crop_fraction, "augment.scales": (CROP_SCALE,)}
    training_size = enlarged.image.min_size * adapt(config, values).augment.object_crop
    area_factor = (training_size / config.image.min_size) ** 2
    if area_factor >= 2 and config.train.batch_size % (2 * config.train.accumulate) == 0:
        values["train.batch_size"] = config.train.batch_size // 2  # keeps the cost of a step
    if _compute_median_object_size(enlarged, annotations) < SMALL_OBJECT_SIZE:
        values.setdefault("augment.scales", (max(config.augment.scales),))
        if config.pyramid.enabled and config.pyramid.strides in FINER_STRIDES:
            values["pyramid.strides"] = FINER_STRIDES[config.pyramid.strides]
    return _adapt_and_log(config, values, reason)


def _choose_image_size(
    config: Config, annotations: Sequence[Annotation], object_size: float
) -> dict[str, int]:
    """Enlarges the images, but not beyond their stored resolution."""
    stored_sizes = _get_image_sizes(annotations)
    full_resolution = 1 / np.median(_compute_resize_factors(config, annotations))
    factor = min(SMALL_OBJECT_SIZE / object_size, full_resolution, MAX_ENLARGEMENT)
    if factor <= 1:
        return {}
    min_size = _round_up_size(config.image.min_size * factor)

    can_tile = not (config.uses_precomputed_proposals or config.train.alternating)
    if can_tile and object_size * factor < TINY_OBJECT_SIZE and full_resolution > 1.5 * factor:
        stored_object_size = object_size * full_resolution
        tile_size = _round_up_size(min_size * max(stored_object_size / TILED_OBJECT_SIZE, 1))
        return {"image.min_size": min_size, "image.max_size": min_size, "tiles.size": tile_size}

    max_aspect_ratio = np.max(stored_sizes.max(axis=1) / stored_sizes.min(axis=1))
    max_size = _round_up_size(min(config.image.max_size * factor, min_size * max_aspect_ratio))
    return {"image.min_size": min_size, "image.max_size": max_size}


def _choose_object_crop(config: Config, annotations: Sequence[Annotation]) -> float | None:
    """Returns the fraction of each side to train on, or None for entire images."""
    # Cached features cannot be cropped, and a user who turned cropping off has a reason.
    if "augment.object_crop" in config.explicit_keys or config.augment.min_crop == 1:
        return None
    large_side = np.quantile(_compute_resized_box_sizes(config, annotations).max(axis=1), 0.97)
    fraction = max(MIN_CROP_SIZE, CROP_TO_OBJECT_RATIO * large_side) / config.image.min_size
    return max(math.floor(20 * fraction), 1) / 20 if fraction <= MAX_USEFUL_CROP else None


def _round_up_size(size: float) -> int:
    return min(resizing.round_up(round(size), resizing.DEFAULT_SIZE_DIVISOR), MAX_IMAGE_SIZE)


def _estimate_anchor_ratios(config: Config, box_sizes: np.ndarray) -> list[float]:
    box_ratios = box_sizes[:, 0] / box_sizes[:, 1]
    if config.augment.quarter_turns:
        box_ratios = np.concatenate([box_ratios, 1 / box_ratios])
    low, median, high = np.quantile(box_ratios, [0.1, 0.5, 0.9])
    ratios = [median] if high / low < 1.5 else [low, median, high]
    return sorted({max(round(float(ratio), 2), 0.01) for ratio in ratios})


def _estimate_anchor_sizes(config: Config, box_sizes: np.ndarray) -> list[int]:
    smallest, largest = np.quantile(np.sqrt(box_sizes.prod(axis=1)), [0.03, 0.97])
    if config.pyramid.enabled and config.anchors.grow_with_stride:
        strides = config.pyramid.strides[: config.pyramid.outputs]
        smallest *= ANCHOR_REFERENCE_STRIDE / strides[0]
        largest = max(largest * ANCHOR_REFERENCE_STRIDE / strides[-1], smallest * math.sqrt(2))
    count = math.ceil(math.log(largest / smallest, ANCHOR_SIZE_FACTOR)) + 1
    sizes = np.geomspace(smallest, largest, min(count, MAX_ANCHOR_SIZE_COUNT))
    return sorted({max(round(float(size)), 1) for size in sizes})


def _compute_median_object_size(config: Config, annotations: Sequence[Annotation]) -> float:
    areas = _compute_resized_box_sizes(config, annotations).prod(axis=1)
    return math.sqrt(np.median(areas)) if len(areas) else math.inf


def _compute_resized_box_sizes(config: Config, annotations: Sequence[Annotation]) -> np.ndarray:
    """Returns the height and width [G, 2] of all objects after resizing."""
    if not annotations:
        return np.zeros([0, 2])
    factors = _compute_resize_factors(config, annotations)
    return np.concatenate(
        [
            (annotation.boxes[:, 2:] - annotation.boxes[:, :2])[~annotation.crowd] * factor
            for annotation, factor in zip(annotations, factors, strict=True)
        ]
    )


def _compute_resize_factors(config: Config, annotations: Sequence[Annotation]) -> np.ndarray:
    """Returns the factors [N, 2] by which the height and width of each image are resized."""
    windows = resizing.compute_window_size(_get_image_sizes(annotations), config.tiles)
    return resizing.compute_resized_size(windows, config.image).numpy() / windows.numpy()


def _get_image_sizes(annotations: Sequence[Annotation]) -> np.ndarray:
    return np.array([(annotation.height, annotation.width) for annotation in annotations], np.int32)


def _resolve(config: Config, values: Mapping[str, Any]) -> Config:
    """Replaces values that request an automatic choice, whether or not the user set them."""
    return override(config, values).with_explicit_keys(config.explicit_keys)


def _adapt_and_log(config: Config, values: Mapping[str, Any], reason: str) -> Config:
    adapted = adapt(config, values)
    previous = config.to_flat_dict()
    changes = [
        f"{key}={list(value) if isinstance(value, tuple) else value}"
        for key, value in adapted.to_flat_dict().items()
        if value != previous[key]
    ]
    if changes:
        logger.info("%s. Setting %s.", reason, ", ".join(changes))
    return adapted
