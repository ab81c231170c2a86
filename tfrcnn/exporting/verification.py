"""Compares an export with its model, before the export is published."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from tfrcnn.exporting import samples
from tfrcnn.exporting.options import ExportOptions
from tfrcnn.exporting.outputs import Outputs, add_class_names, convert_outputs
from tfrcnn.exporting.runners import create_runner, resize_to_bucket
from tfrcnn.inference import interface
from tfrcnn.inference.detector import get_first_row
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.structures.detections import Detections
from tfrcnn.utils.errors import InputError

type EntryPoint = Callable[[np.ndarray], Detections]  # takes uint8 [H, W, 3]

BOX_TOLERANCE = 0.5  # pixels
SCORE_TOLERANCE = 0.005
MASK_TOLERANCE = 0.05  # the fraction of a box's pixels that may differ
# Rounding reorders near-ties, and NMS then keeps the other box of a pair.
MAX_UNMATCHED_FRACTION = 0.2


def compare_with_model(
    model: GeneralizedRCNN, options: ExportOptions, entry_points: Mapping[str, EntryPoint]
) -> None:
    """Raises InputError unless all `entry_points` give the model's results on the sample images.

    Proposals count too, because a trained model may correctly detect nothing in these images.
    """
    detect = _create_reference(model, options)
    references = [(rgb, detect(rgb)) for rgb in samples.draw_images()]
    mismatches = [
        name
        for name, entry_point in sorted(entry_points.items())
        if not all(detections_agree(expected, entry_point(rgb)) for rgb, expected in references)
    ]
    if mismatches:
        raise InputError(
            f"nothing was published, because the export and the checkpoint disagree on "
            f"{', '.join(mismatches)}. Check with `tfrcnn evaluate` that the model works."
        )


def parse_first_row(outputs: Outputs, rgb: np.ndarray) -> Detections:
    """Converts the outputs of a signature for a batch that starts with the image `rgb`."""
    return interface.parse_signature_outputs(get_first_row(outputs), *rgb.shape[:2])


def detections_agree(expected: Detections, actual: Detections) -> bool:
    """Returns whether nearly every detection and proposal has a counterpart, in any order."""
    matches = (
        (np.array(expected.labels, str)[:, None] == np.array(actual.labels, str))
        & (np.abs(expected.scores[:, None] - actual.scores) <= SCORE_TOLERANCE)
        & _match_boxes(expected.boxes, actual.boxes)
    )
    if expected.masks is not None and actual.masks is not None:
        box_areas = np.prod(expected.boxes[:, 2:] - expected.boxes[:, :2] + 1, axis=1)
        for row, column in np.argwhere(matches).tolist():
            error_count = np.count_nonzero(expected.masks[row] != actual.masks[column])
            matches[row, column] = error_count <= MASK_TOLERANCE * box_areas[row]
    if expected.proposals is None or actual.proposals is None:
        return _is_mostly_matched(matches)
    proposal_matches = _match_boxes(expected.proposals, actual.proposals)
    return _is_mostly_matched(matches) and _is_mostly_matched(proposal_matches)


def _create_reference(model: GeneralizedRCNN, options: ExportOptions) -> EntryPoint:
    """Returns the unfused model or, for lossy `options`, the model with those applied."""
    runner = None if options.is_exact else create_runner(model, options)
    proposals = [boxes[None] for boxes in samples.get_proposals(model.config)]

    def detect(rgb: np.ndarray) -> Detections:
        images, size = tf.constant(rgb[None]), rgb.shape[:2]
        if runner:
            outputs = runner.detect(lambda _: images, tf.constant([0]), *proposals)
        elif options.xla:
            padded, sizes = resize_to_bucket(images, model.config.image)
            outputs = convert_outputs(model, model.detect_padded(padded, sizes), sizes)
        else:
            pixel_boxes = (tf.constant(boxes * (size * 2), tf.float32) for boxes in proposals)
            outputs = convert_outputs(model, model.detect(images, *pixel_boxes), [size])
        return parse_first_row(add_class_names(model, outputs), rgb)

    return detect


def _match_boxes(boxes1: np.ndarray, boxes2: np.ndarray) -> np.ndarray:
    """[M, 4] and [N, 4] -> bool [M, N]."""
    return (np.abs(boxes1[:, None] - boxes2) <= BOX_TOLERANCE).all(axis=-1)


def _is_mostly_matched(matches: np.ndarray) -> bool:
    """Returns whether nearly every row and every column of bool [M, N] has a match."""
    return all(
        np.count_nonzero(~has_match) <= max(1, MAX_UNMATCHED_FRACTION * has_match.size)
        for has_match in (matches.any(axis=0), matches.any(axis=1))
    )
