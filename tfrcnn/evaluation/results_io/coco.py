"""COCO results: a JSON list of detections, or a COCO document whose annotations have scores."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

import numpy as np
import pydantic

from tfrcnn.evaluation.metrics.coco import get_coco_image_ids, measure_mask
from tfrcnn.evaluation.name_matching import ImageIndex
from tfrcnn.evaluation.results_io.coco_id_mapping import (
    CocoCategory,
    CocoIds,
    CocoImage,
    find_images_by_id,
    select_category_map,
    to_category_map,
)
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
from tfrcnn.structures.rle import RLE
from tfrcnn.utils.errors import DataError
from tfrcnn.utils.outputs import write_atomically

is_coco_output = re.compile(
    rb'\[(\]|\{"image_id": .+?, "category_id": \S+ "category_name": )'
).match


class _Result(TypedDict):
    image_id: int | str
    category_id: Annotated[int, pydantic.Field(ge=-(2**63), lt=2**63)]
    category_name: NotRequired[str | None]
    score: pydantic.FiniteFloat
    bbox: NotRequired[Box]
    segmentation: NotRequired[Any]


class _Document(TypedDict):
    annotations: Annotated[list[_Result], pydantic.FailFast()]
    images: NotRequired[list[CocoImage]]
    categories: NotRequired[list[CocoCategory]]


def read_coco_results(
    path: Path,
    value: Any,
    coco_ids: CocoIds,
    class_names: Sequence[str],
    images: ImageIndex,
    include_masks: bool,
) -> ParsedResults:
    """Takes the file's JSON value. A document's own images and categories define its ids."""
    document = _validate_document(value, path)
    results = document["annotations"]
    image_indices = _get_image_indices(document, coco_ids.annotations, images, path)
    detections = _create_table(results, image_indices, coco_ids.annotations, include_masks, path)
    if categories := document.get("categories"):
        coco_ids = replace(coco_ids, category_maps={"its categories": to_category_map(categories)})

    labels = [result.get("category_name") or "" for result in results]
    if unnamed_rows := [row for row, label in enumerate(labels) if not label]:
        category_ids = [results[row]["category_id"] for row in unnamed_rows]
        category_map = select_category_map(
            np.array(category_ids), detections[np.array(unnamed_rows)], coco_ids, class_names, path
        )
        for row, category_id in zip(unnamed_rows, category_ids, strict=True):
            labels[row] = category_map[category_id]
    label_indices, distinct_labels = factorize(labels)
    return ParsedResults(replace(detections, class_indices=label_indices), distinct_labels)


def write_coco_results(
    path: Path, detections: DetectionTable, coco_ids: CocoIds, class_names: Sequence[str]
) -> None:
    """Writes a list of results. Classes that the data lacks get the ids after its last."""
    categories = next(iter(coco_ids.category_maps.values()))
    category_ids = {name: category_id for category_id, name in categories.items()}
    new_names = [name for name in class_names if name not in category_ids]
    category_ids |= {name: n for n, name in enumerate(new_names, max(categories, default=0) + 1)}
    image_ids = get_coco_image_ids(coco_ids.annotations)
    names = [class_names[index] for index in detections.class_indices]
    columns = (detections.image_indices, detections.coco_boxes, detections.scores)
    results = [
        {
            "image_id": image_ids[image_index],
            "category_id": category_ids[name],
            "category_name": name,
            "bbox": box,
            "score": score,
        }
        for name, image_index, box, score in zip(
            names, *(column.tolist() for column in columns), strict=True
        )
    ]
    for row, result in enumerate(results):
        if mask := detections.get_mask(row):
            result["segmentation"] = mask
    write_atomically(path, json.dumps(results) + "\n")


def _validate_document(value: Any, path: Path) -> _Document:
    if isinstance(value, list):
        adapter = pydantic.TypeAdapter(Annotated[list[_Result], pydantic.FailFast()])
        return {"annotations": validate_value(adapter, value, path)}
    hint = "A COCO document holds detections if each annotation has a 'score'."
    return validate_value(pydantic.TypeAdapter(_Document), value, path, hint)


def _get_image_indices(
    document: _Document, annotations: Sequence[Annotation], images: ImageIndex, path: Path
) -> np.ndarray:
    """Returns [D] int."""
    id_indices, image_ids = factorize([result["image_id"] for result in document["annotations"]])
    entries = {str(entry["id"]): entry for entry in document.get("images", [])}
    if not entries:
        return np.array(find_images_by_id(image_ids, annotations, images, path), int)[id_indices]
    indices = []
    for image_id in image_ids:
        if not (entry := entries.get(str(image_id))):
            raise DataError(f"{path}: image_id {image_id!r} is not in its 'images'. Add it there.")
        indices.append(images.get_index(entry["file_name"], path))
        check_image_size(entry.get("width"), entry.get("height"), annotations[indices[-1]], path)
    return np.array(indices, int)[id_indices]


def _create_table(
    results: Sequence[_Result],
    image_indices: np.ndarray,
    annotations: Sequence[Annotation],
    include_masks: bool,
    path: Path,
) -> DetectionTable:
    """As in pycocotools, a result without a bbox takes its box and its area from its mask."""
    masks: list[RLE | None] = [None] * len(results)
    areas, coordinates = np.full(len(results), np.nan), []
    for row, result in enumerate(results):
        box = result.get("bbox")
        if include_masks or not box:
            image = annotations[image_indices[row]]
            masks[row] = parse_mask(result.get("segmentation"), image, f"{path}: [{row}]")
        if not box:
            if not (mask := masks[row]):
                raise DataError(f"{path}: [{row}]: expected a 'bbox' or a 'segmentation'.")
            box, areas[row] = measure_mask(mask)
        coordinates += box
    boxes = np.array(coordinates, float).reshape(-1, 4)
    boxes[:, 2:] = (boxes[:, :2] + boxes[:, 2:]).round(9)
    detections = DetectionTable(
        image_indices=image_indices,
        class_indices=np.zeros(len(results), int),
        boxes=boxes,
        scores=np.array([result["score"] for result in results]),
        declared_areas=areas,
    )
    return detections.with_masks(masks) if any(masks) else detections
