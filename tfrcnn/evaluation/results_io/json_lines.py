"""The JSON Lines that `tfrcnn detect --json` writes: one image a line."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
import pydantic

from tfrcnn.evaluation.name_matching import ImageIndex
from tfrcnn.evaluation.results_io.parsing import (
    Box,
    ParsedResults,
    check_image_size,
    factorize,
    parse_mask,
    validate_value,
)
from tfrcnn.evaluation.tables import DetectionTable
from tfrcnn.structures.annotation import Annotation
from tfrcnn.utils.errors import DataError
from tfrcnn.utils.text import format_names

logger = logging.getLogger(__name__)


class _Detection(TypedDict):
    label: str | int
    score: pydantic.FiniteFloat
    box: Box
    segmentation: NotRequired[Any]


class _Line(TypedDict):
    image: str | int
    width: NotRequired[int | None]
    height: NotRequired[int | None]
    detections: list[_Detection]


_LINE_ADAPTER = pydantic.TypeAdapter(_Line)


def read_json_lines(
    path: Path,
    values: Iterable[tuple[int, Any]],
    annotations: Sequence[Annotation],
    images: ImageIndex,
    include_masks: bool,
) -> ParsedResults:
    """Takes the file's JSON values, each with its line number."""
    line_numbers: dict[int, int] = {}  # by image index
    image_indices, labels, scores, coordinates, masks = [], [], [], [], []
    for line_number, value in values:
        location = f"{path}, line {line_number}"
        line = validate_value(_LINE_ADAPTER, value, location)
        image_index = images.get_index(str(line["image"]), location)
        image = annotations[image_index]
        if image_index in line_numbers:
            raise DataError(
                f"{location}: line {line_numbers[image_index]} also has image {image.filename!r}. "
                "Keep one line for each image."
            )
        line_numbers[image_index] = line_number
        check_image_size(line.get("width"), line.get("height"), image, location)
        for detection in line["detections"]:
            image_indices.append(image_index)
            labels.append(detection["label"])
            scores.append(detection["score"])
            coordinates += detection["box"]
            if include_masks:
                masks.append(parse_mask(detection.get("segmentation"), image, location))

    absent = [image.filename for i, image in enumerate(annotations) if i not in line_numbers]
    if absent:
        logger.warning(
            "%s has no line for %s: their objects count as missed", path, format_names(absent)
        )
    label_indices, distinct_labels = factorize(labels)
    detections = DetectionTable(
        image_indices=np.array(image_indices, int),
        class_indices=label_indices,
        boxes=np.reshape(coordinates, (-1, 4)),
        scores=np.array(scores),
    )
    return ParsedResults(
        detections.with_masks(masks) if any(masks) else detections,
        [str(label).strip() for label in distinct_labels],
    )
