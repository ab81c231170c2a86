"""The PASCAL VOC and COCO metrics, and proposal recall."""

from tfrcnn.evaluation.metrics.matching import MATCH_IOU
from tfrcnn.evaluation.metrics.mean_average_precision import (
    Metrics,
    check_metric,
    score_detections,
)
from tfrcnn.evaluation.metrics.proposal_recall import compute_best_ious

__all__ = [
    "MATCH_IOU",
    "Metrics",
    "check_metric",
    "compute_best_ious",
    "score_detections",
]
