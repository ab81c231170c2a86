"""Mean average precision under any of the metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tfrcnn.evaluation.metrics import coco
from tfrcnn.evaluation.metrics.average_precision import compute_class_aps
from tfrcnn.evaluation.metrics.matching import Matches, match_detections
from tfrcnn.evaluation.tables import DetectionTable, GroundTruthTable, MaskReader
from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.detections import Detections
from tfrcnn.utils.errors import ConfigError

METRIC_DESCRIPTIONS = {
    "voc07": "11-point AP at IoU 0.5",
    "voc12": "area AP at IoU 0.5",
    "coco": "101-point AP, averaged over IoU 0.5 to 0.95",
    "coco_segm": "101-point mask AP, averaged over IoU 0.5 to 0.95",
}
COCO_IOU_TYPES = {"coco": "bbox", "coco_segm": "segm"}


@dataclass(frozen=True)
class Metrics:
    """APs from 0 to 1. A class without objects has None and is excluded from the mean."""

    metric: str
    classes: dict[str, float | None]
    coco: dict[str, float | None] = field(default_factory=dict)  # COCO's twelve summary metrics

    @property
    def map(self) -> float | None:
        aps = [ap for ap in self.classes.values() if ap is not None]
        return sum(aps) / len(aps) if aps else None


def score_detections(
    annotations: Sequence[Annotation],
    class_names: Sequence[str],
    detections: Sequence[Detections],
    metric: str = "voc07",
    read_masks: MaskReader | None = None,
) -> Metrics:
    """Computes the mAP of a detector's results.

    Args:
        annotations: the ground truth of each image.
        class_names: the classes of `annotations`.
        detections: one result for each annotation, in the same order.
        metric: a key of `METRIC_DESCRIPTIONS`.
        read_masks: the source of the ground-truth masks. Only "coco_segm" calls it.

    Returns:
        The AP of each class, and their mean.
    """
    check_metric(metric)
    if len(annotations) != len(detections):
        raise ValueError(
            f"Expected one result for each of {len(annotations)} annotations. "
            f"Received: {len(detections)}"
        )
    uses_masks = metric == "coco_segm"
    class_indices = {name: index for index, name in enumerate(class_names)}
    matches = match_detections(
        GroundTruthTable.from_annotations(annotations, read_masks if uses_masks else None),
        DetectionTable.from_detections(detections, class_indices, include_masks=uses_masks),
        len(class_names),
    )
    return compute_metrics(annotations, class_names, matches, metric)


def compute_metrics(
    annotations: Sequence[Annotation],
    class_names: Sequence[str],
    matches: Matches,
    metric: str,
    max_detections: int = coco.DEFAULT_MAX_DETECTIONS,
) -> Metrics:
    """Computes `metric`. COCO's metrics count `max_detections` for each image and class."""
    if iou_type := COCO_IOU_TYPES.get(metric):
        aps, summary = coco.compute_coco_metrics(
            annotations,
            matches.ground_truth,
            matches.detections,
            len(class_names),
            iou_type,
            max_detections,
        )
    else:
        aps, summary = compute_class_aps(matches, metric), {}
    return Metrics(metric, dict(zip(class_names, aps, strict=True)), summary)


def check_metric(metric: str) -> None:
    """Raises ConfigError if `metric` is unknown."""
    if metric not in METRIC_DESCRIPTIONS:
        choices = ", ".join(METRIC_DESCRIPTIONS)
        raise ConfigError(f"Expected metric to be one of {choices}. Received: {metric!r}")
