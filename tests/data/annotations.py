"""Annotations and records for the tests of the input pipeline."""

import numpy as np

from tfrcnn.data.records.reader import Records
from tfrcnn.structures.annotation import Annotation


def create_annotation(boxes, size=(1080, 1920), classes=None):
    boxes = np.reshape(boxes, [-1, 4]).astype(np.float32)
    classes = np.array(np.ones(len(boxes)) if classes is None else classes, np.int32)
    flags = np.zeros(len(boxes), bool)
    return Annotation("a", "a.png", *size, boxes, classes, difficult=flags, crowd=flags)


def create_boxes(box_sizes):
    """Returns boxes with the given heights and widths, at the origin."""
    return np.pad(np.reshape(box_sizes, [-1, 2]), [(0, 0), (2, 0)])


def create_records_without_images(annotations):
    return Records(
        class_names=("a",), class_ids=(1,), annotations=annotations, locations=[], image_hashes=[]
    )


def take_batches(dataset, count):
    return list(dataset.take(count).as_numpy_iterator())
