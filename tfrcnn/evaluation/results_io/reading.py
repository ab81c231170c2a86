"""Reads a file of detections in any of the formats, and checks its plausibility."""

import itertools
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfrcnn.evaluation.name_matching import ClassIndex, ImageIndex
from tfrcnn.evaluation.results_io.coco import read_coco_results
from tfrcnn.evaluation.results_io.coco_id_mapping import CocoIds
from tfrcnn.evaluation.results_io.devkit import find_devkit_files, read_devkit_results
from tfrcnn.evaluation.results_io.json_lines import read_json_lines
from tfrcnn.evaluation.results_io.parsing import ParsedResults, parse_json_values, read_text
from tfrcnn.evaluation.tables import DetectionTable
from tfrcnn.utils.errors import DataError

logger = logging.getLogger(__name__)

_SUSPICIOUS_MIN_SCORE = 0.25
_MAX_NORMALIZED_COORDINATE = 2


def read_detections(
    path: Path, coco_ids: CocoIds, classes: ClassIndex, include_masks: bool = False
) -> DetectionTable:
    """Reads detections, and matches their images and classes to the data's.

    Args:
        path: a results file, or a directory of devkit files. The content determines the format.
        coco_ids: the data's images and category ids.
        classes: the data's classes. Labels that it lacks are added to it.
        include_masks: whether to parse the segmentations.
    """
    detections, labels = _parse_results(path, coco_ids, classes, include_masks)
    _check_value_ranges(detections, path)
    class_indices = classes.map_labels(labels, path)
    label_to_class = np.array([class_indices[label] for label in labels], int)
    return replace(
        detections,
        class_indices=label_to_class[detections.class_indices],
        boxes=_collapse_inverted_boxes(detections, path),
    )


def _parse_results(
    path: Path, coco_ids: CocoIds, classes: ClassIndex, include_masks: bool
) -> ParsedResults:
    annotations = coco_ids.annotations
    images = ImageIndex(
        [image.filename for image in annotations], [image.image_id for image in annotations]
    )
    if path.is_dir() or find_devkit_files(path):
        return read_devkit_results(path, images)
    values = parse_json_values(path, read_text(path))
    if not (first := next(values, None)):
        raise DataError(f"{path} is empty. Write the detections again.")
    _, value = first
    if not (isinstance(value, list) or isinstance(value, dict) and "annotations" in value):
        lines = itertools.chain([first], values)
        return read_json_lines(path, lines, annotations, images, include_masks)
    if next(values, None):
        raise DataError(f"{path}: more JSON follows the COCO results. Merge them into one list.")
    return read_coco_results(path, value, coco_ids, classes.names, images, include_masks)


def _check_value_ranges(detections: DetectionTable, path: Path) -> None:
    if not len(detections):
        logger.warning("%s holds no detections", path)
    elif detections.boxes[:, 2:].max() < _MAX_NORMALIZED_COORDINATE:
        raise DataError(f"{path}: the boxes are normalized to the image. Write them in pixels.")
    elif (min_score := detections.scores.min()) >= _SUSPICIOUS_MIN_SCORE:
        logger.warning(
            f"{path}: the lowest score is {min_score:.2f}. A confidence threshold lowers AP, so "
            "keep detections down to about 0.01 (`tfrcnn detect --min_score 0`)."
        )


def _collapse_inverted_boxes(detections: DetectionTable, path: Path) -> np.ndarray:
    """Returns boxes [D, 4] in which inverted ones are empty, and so are false positives."""
    inverted_count = np.sum((detections.box_sizes < 0).any(axis=1))
    summary = (
        f"{path}: {inverted_count:,} of {len(detections):,} boxes have a negative width or height"
    )
    if inverted_count > len(detections) / 2:
        raise DataError(
            f"{summary}. Devkit files and JSON Lines hold x1, y1, x2, y2, and COCO results hold "
            "x, y, width, height."
        )
    if inverted_count:
        logger.warning("%s, and count as false positives", summary)
    top_left, bottom_right = np.hsplit(detections.boxes, 2)
    return np.hstack([top_left, np.maximum(top_left, bottom_right)])
