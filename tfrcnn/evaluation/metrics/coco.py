"""COCO's box and mask metrics, through faster-coco-eval."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrcnn.evaluation.tables import BoxTable, DetectionTable, GroundTruthTable
from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.rle import RLE
from tfrcnn.utils.errors import DataError

logger = logging.getLogger(__name__)

DEFAULT_MAX_DETECTIONS = 100
LOWER_DETECTION_LIMITS = (1, 10)  # of AR1 and AR10

# COCO has no difficult flag, but it ignores an object whose area is outside every range.
_IGNORED_AREA = -1.0


def get_coco_image_ids(annotations: Sequence[Annotation]) -> list[int | str]:
    """Returns the `coco_id`s if all are distinct, or else the `image_id`s, numeric if possible."""
    coco_ids = [image.coco_id for image in annotations if image.coco_id is not None]
    if len(set(coco_ids)) == len(annotations):
        return coco_ids
    names: list[int | str] = [image.image_id for image in annotations]
    numbers: list[int | str] = [int(name) for name in map(str, names) if name.isdecimal()]
    return numbers if len(set(numbers)) == len(names) else names


def compute_coco_metrics(
    annotations: Sequence[Annotation],
    ground_truth: GroundTruthTable,
    detections: DetectionTable,
    class_count: int,
    iou_type: str,
    max_detections: int,
) -> tuple[list[float | None], dict[str, float | None]]:
    """Runs the COCO evaluator.

    Args:
        annotations: the images.
        ground_truth: their objects.
        detections: the detections.
        class_count: the number of classes.
        iou_type: "bbox", or "segm" for the tables' masks.
        max_detections: how many detections count for each image and class.

    Returns:
        Each class's AP, and COCO's twelve summary metrics by name. None stands for no objects.
    """
    from faster_coco_eval import COCO, COCOeval_faster

    object_columns = {"iscrowd": ground_truth.is_crowd.astype(int)}
    detection_columns = {"score": detections.scores, "area": _get_areas(detections)}
    if iou_type == "segm":
        object_columns["segmentation"], areas = _get_object_masks(ground_truth, annotations)
        detection_columns["segmentation"] = _get_detection_masks(detections)
    else:
        areas = _get_areas(ground_truth)
    object_columns["area"] = np.where(ground_truth.is_difficult, _IGNORED_AREA, areas)

    # Ties rank in the order of the image ids, so the ranks of the ids can replace them.
    image_ranks = np.argsort(np.argsort(np.array(get_coco_image_ids(annotations)), kind="stable"))
    header = {
        "images": [
            {"id": rank, "height": image.height, "width": image.width}
            for rank, image in zip(image_ranks.tolist(), annotations, strict=True)
        ],
        "categories": [{"id": index} for index in range(class_count)],
    }
    evaluator = COCOeval_faster(
        COCO(header | {"annotations": _create_rows(ground_truth, image_ranks, object_columns)}),
        COCO(header | {"annotations": _create_rows(detections, image_ranks, detection_columns)}),
        iou_type,
        print_function=logger.debug,
    )
    evaluator.params.maxDets = [*LOWER_DETECTION_LIMITS, max_detections]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., -1]  # [IoU, recall, class, area range]
    class_aps = [_compute_mean(precision[:, :, index, 0]) for index in range(class_count)]
    return class_aps, _summarize(precision, evaluator.eval["recall"], evaluator.params.maxDets)


def measure_mask(mask: RLE) -> tuple[list[float], float]:
    """Returns a mask's bounding box, as x, y, width, height, and its area."""
    from faster_coco_eval.core import mask as coco_mask

    return coco_mask.toBbox(mask).tolist(), coco_mask.area(mask)


def _get_areas(table: BoxTable, default_areas: np.ndarray | None = None) -> np.ndarray:
    """Returns the declared area of each row, or else the default, which is the box's."""
    areas = table.box_areas if default_areas is None else default_areas
    if table.declared_areas is None:
        return areas
    return np.where(np.isnan(table.declared_areas), areas, table.declared_areas)


def _get_object_masks(
    ground_truth: GroundTruthTable, annotations: Sequence[Annotation]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns masks [G] and areas [G]. An object without a mask is ignored over its box."""
    from faster_coco_eval.core import mask as coco_mask

    masks = np.full(len(ground_truth), None) if ground_truth.masks is None else ground_truth.masks
    has_mask, masks = masks.astype(bool), masks.copy()
    if len(masks) and not has_mask.any():
        raise DataError("mask AP needs ground-truth masks, and the data has only boxes.")
    for row in np.flatnonzero(~has_mask):
        image = annotations[ground_truth.image_indices[row]]
        box = ground_truth[row : row + 1].coco_boxes
        [masks[row]] = coco_mask.frPyObjects(box, image.height, image.width)
    mask_areas = np.array([coco_mask.area(mask) for mask in masks], float)
    return masks, np.where(has_mask, _get_areas(ground_truth, mask_areas), _IGNORED_AREA)


def _get_detection_masks(detections: DetectionTable) -> np.ndarray:
    masks = np.full(len(detections), None) if detections.masks is None else detections.masks
    if missing_count := np.sum(~masks.astype(bool)):
        raise DataError(
            f"mask AP needs a mask for every detection, and {missing_count:,} have none. "
            "Evaluate a model with mask.enabled=true, or results with a 'segmentation'."
        )
    return masks


def _create_rows(
    table: BoxTable, image_ids: np.ndarray, extra_columns: dict[str, np.ndarray]
) -> list[dict[str, Any]]:
    columns = {
        "id": np.arange(len(table)) + 1,
        "image_id": image_ids[table.image_indices],
        "category_id": table.class_indices,
        "bbox": table.coco_boxes,
        **extra_columns,
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _summarize(
    precision: np.ndarray, recall: np.ndarray, detection_limits: Sequence[int]
) -> dict[str, float | None]:
    """Takes precision [IoU, recall, class, area range] and recall [IoU, class, range, limit]."""
    area_ranges = list(enumerate(["small", "medium", "large"], 1))
    summary = {
        "AP": precision[..., 0],
        "AP50": precision[0, ..., 0],
        "AP75": precision[5, ..., 0],
        **{f"AP_{name}": precision[..., index] for index, name in area_ranges},
        **{f"AR{limit}": recall[..., 0, index] for index, limit in enumerate(detection_limits)},
        **{f"AR_{name}": recall[..., index, -1] for index, name in area_ranges},
    }
    return {name: _compute_mean(values) for name, values in summary.items()}


def _compute_mean(values: np.ndarray) -> float | None:
    """The evaluator writes -1 where a class has no objects."""
    defined = values[values > -1]
    return float(defined.mean()) if defined.size else None
