"""Thumbnails of the highest-scoring false positives and of the largest false negatives."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from tfrcnn.data.images.pil_io import open_rgb
from tfrcnn.evaluation.analysis.false_positives import BACKGROUND_IOU, FALSE_POSITIVE_TYPES
from tfrcnn.evaluation.dataset import Dataset
from tfrcnn.evaluation.metrics.matching import sort_by_score
from tfrcnn.evaluation.result import Evaluation
from tfrcnn.evaluation.tables import find_best_overlaps
from tfrcnn.structures.rle import decode_mask
from tfrcnn.utils.errors import InputError
from tfrcnn.utils.html import Outline, Thumbnail, create_thumbnail

logger = logging.getLogger(__name__)

MAX_THUMBNAIL_COUNT = 400
MAX_TOTAL_BYTES = 6_000_000
_THUMBNAIL_SIZE = 256
_MIN_CROP_SIZE = 128
_CROP_SCALE = 1.5


@dataclass(frozen=True)
class ErrorExample:
    """A false positive or a false negative, with the object and the detection that it involves."""

    error_type: str
    class_name: str
    caption: str
    image_index: int
    object_row: int | None
    detection_row: int | None
    priority: int  # the rank within its class and error type


@dataclass(frozen=True)
class GalleryEntry:
    example: ErrorExample
    filename: str
    thumbnail: Thumbnail


def create_gallery(evaluation: Evaluation, dataset: Dataset) -> list[GalleryEntry] | None:
    """Returns false positives by score, then false negatives by area, within the size limits.

    Selecting by priority takes the first of every class and error type before any second, so that
    no filter of the page is empty. The result is None if none of the images is available.
    """
    examples = [*_select_false_positives(evaluation), *_select_false_negatives(evaluation)]
    selected = sorted(examples, key=lambda example: example.priority)[:MAX_THUMBNAIL_COUNT]
    entries, total_bytes, errors = {}, 0, []
    for example in selected:
        filename = evaluation.annotations[example.image_index].filename
        try:
            pixels = open_rgb(dataset.read_image(example.image_index), upright=False, name=filename)
        except InputError as error:
            errors.append(error)
            continue
        image, outlines = Image.fromarray(pixels), _get_outlines(example, evaluation, dataset)
        crop = _compute_crop(outlines, image.size)
        thumbnail = create_thumbnail(image, outlines, _THUMBNAIL_SIZE, crop)
        total_bytes += len(thumbnail.uri)
        if total_bytes > MAX_TOTAL_BYTES:
            break
        entries[example] = GalleryEntry(example, filename, thumbnail)
    if errors and not entries:
        return None
    if errors:
        logger.warning("the report omits %d thumbnail(s): %s", len(errors), errors[0])
    return [entries[example] for example in examples if example in entries]


def _select_false_positives(evaluation: Evaluation) -> Iterator[ErrorExample]:
    matches, errors, names = evaluation.matches, evaluation.false_positives, [*evaluation.classes]
    detections = matches.detections
    ranking = sort_by_score(np.flatnonzero(matches.is_false_positive), detections.scores)
    groups = detections.class_indices * len(FALSE_POSITIVE_TYPES) + errors.error_types
    for priority, row in _rank_within_groups(ranking, groups):
        name, object_row, caption = names[detections.class_indices[row]], None, ""
        if errors.object_rows[row] >= 0:
            object_row = errors.object_rows[row]
            object_name = names[matches.ground_truth.class_indices[object_row]]
            caption = f"IoU {errors.ious[row]:.3f} with {object_name}"
            if object_name == name and matches.matched_detections[object_row] >= 0:
                caption += ", already detected"
        error_type, image_index = errors.error_types[row], detections.image_indices[row]
        yield ErrorExample(
            FALSE_POSITIVE_TYPES[error_type], name, caption, image_index, object_row, row, priority
        )


def _select_false_negatives(evaluation: Evaluation) -> Iterator[ErrorExample]:
    matches, names = evaluation.matches, [*evaluation.classes]
    object_rows = np.flatnonzero(matches.is_false_negative)
    objects = matches.ground_truth[object_rows]
    nearest_rows, ious = find_best_overlaps(objects, matches.detections)
    ranking = np.argsort(-objects.box_areas, kind="stable")
    for priority, row in _rank_within_groups(ranking, objects.class_indices):
        detection_row, caption = None, "no overlapping detection"
        if ious[row] >= BACKGROUND_IOU:
            detection_row = nearest_rows[row]
            label = _format_detection(evaluation, detection_row)
            caption = f"nearest is {label}, at IoU {ious[row]:.3f}"
        name, image_index = names[objects.class_indices[row]], objects.image_indices[row]
        yield ErrorExample(
            "missed", name, caption, image_index, object_rows[row], detection_row, priority
        )


def _rank_within_groups(ranking: np.ndarray, groups: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yields the rank in its group and the row, for the rows that could get a thumbnail."""
    ranked_groups = groups[ranking]
    order = np.argsort(ranked_groups, kind="stable")
    sorted_groups = ranked_groups[order]
    ranks = np.empty(len(ranking), int)
    ranks[order] = np.arange(len(ranking)) - np.searchsorted(sorted_groups, sorted_groups)
    for index in np.sort(np.argsort(ranks, kind="stable")[:MAX_THUMBNAIL_COUNT]):
        yield ranks[index], ranking[index]


def _get_outlines(example: ErrorExample, evaluation: Evaluation, dataset: Dataset) -> list[Outline]:
    objects, detections = evaluation.matches.ground_truth, evaluation.matches.detections
    outlines = []
    if (row := example.object_row) is not None:
        name = [*evaluation.classes][objects.class_indices[row]]
        first_row = int(np.searchsorted(objects.image_indices, example.image_index))
        rle = dataset.read_masks(example.image_index)[row - first_row]
        mask = decode_mask(rle) if rle else None
        outlines.append(Outline(objects.boxes[row], name, "ground-truth", mask))
    if (row := example.detection_row) is not None:
        box, label = detections.boxes[row], _format_detection(evaluation, row)
        if example.error_type == "missed":
            outlines.insert(0, Outline(box, style="dashed"))
        else:
            mask = decode_mask(rle) if (rle := detections.get_mask(row)) else None
            outlines.append(Outline(box, label, "false-positive", mask))
    return outlines


def _format_detection(evaluation: Evaluation, row: int) -> str:
    detections = evaluation.matches.detections
    return f"{[*evaluation.classes][detections.class_indices[row]]} {detections.scores[row]:.2f}"


def _compute_crop(outlines: Sequence[Outline], image_size: tuple[int, int]) -> list[float]:
    """Returns a square around the boxes, clipped to the image, so that small objects show."""
    corners = np.array([outline.box for outline in outlines]).reshape(-1, 2).clip(0, image_size)
    low, high = corners.min(axis=0), corners.max(axis=0)
    size = np.minimum(max(_CROP_SCALE * (high - low).max(), _MIN_CROP_SIZE), image_size)
    start = ((low + high - size) / 2).clip(0, image_size - size)
    return [*start, *(start + size)]
