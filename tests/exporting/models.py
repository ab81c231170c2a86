"""The models that these tests export, and comparisons of their results."""

import numpy as np

from tests.tiny import tiny_model
from tfrcnn.inference.detector import Detector, get_first_row
from tfrcnn.structures.detections import create_detections

CLASS_NAMES = ("cat", 'the "dog"', "кіт")
CLASS_IDS = (7, 1, 30)  # with gaps, and not ascending
TRAINED_IMAGES = frozenset({"0123456789abcdef", "fedcba9876543210"})
CASCADE_WITH_MASKS = {
    "head.cascade_ious": [0.5, 0.6],
    "mask.enabled": True,
    "mask.channels": 8,
    "mask.conv_count": 1,
    "mask.pool_size": 7,
    "pyramid.outputs": 2,
    "pooling.method": "align",
    "image.canvas": "tight",
}


class EagerDetector(Detector):
    """The reference: a model's own call, without fusion or tracing."""

    worker_count = 1

    def __init__(self, model):
        self.model = model

    def _detect_batch(self, images):
        model, rgb = self.model, images[0].rgb
        outputs = get_first_row(model(rgb[None]))
        return [create_detections(outputs, model.class_names, model.class_ids, *rgb.shape[:2])]


def create_model(overrides=None):
    model = tiny_model(overrides, CLASS_NAMES)
    model.class_ids, model.trained_images = CLASS_IDS, TRAINED_IMAGES
    return model


def assert_same_masks(actual, expected):
    actual, expected = np.asarray(actual.masks), np.asarray(expected.masks)
    assert expected.any() and not expected.all()
    assert (actual != expected).mean() < 1e-3


def compute_matched_fraction(expected, actual, box_tolerance=3, score_tolerance=0.03):
    """Returns the fraction of `expected` that has a counterpart in `actual`."""
    is_match = np.abs(expected.boxes[:, None] - actual.boxes).max(axis=-1) < box_tolerance
    is_match &= np.abs(expected.scores[:, None] - actual.scores) < score_tolerance
    is_match &= np.array(expected.labels)[:, None] == actual.labels
    return is_match.any(axis=1).mean()
