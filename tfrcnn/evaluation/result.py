"""The result of `evaluate`."""

import dataclasses
import json
import logging
import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tfrcnn.evaluation.analysis.diagnosis import Diagnosis, compute_diagnosis
from tfrcnn.evaluation.analysis.false_positives import FalsePositives, classify_false_positives
from tfrcnn.evaluation.analysis.findings import format_findings
from tfrcnn.evaluation.analysis.similarity import ClassGroups, create_similarity_matrix
from tfrcnn.evaluation.metrics.coco import DEFAULT_MAX_DETECTIONS
from tfrcnn.evaluation.metrics.matching import match_detections
from tfrcnn.evaluation.metrics.mean_average_precision import METRIC_DESCRIPTIONS, compute_metrics
from tfrcnn.evaluation.report.terminal import print_summary
from tfrcnn.evaluation.tables import DetectionTable, GroundTruthTable, MaskReader
from tfrcnn.structures.annotation import Annotation

logger = logging.getLogger(__name__)

is_evaluation_json = re.compile(rb'\{\s*"metric": "(voc07|voc12|coco)",\s*"map": ').match


class Evaluation:
    """A detector's metrics and, computed on first use, its error analysis.

    Attributes:
        metric: "voc07", "voc12" or "coco".
        iou_type: "bbox", or "segm" if `map` and `classes` are mask APs.
        map: the mean of the APs, from 0 to 1, or None if there are no objects.
        classes: each class's AP. A class without objects has None and is not in the mean.
        coco: COCO's twelve summary metrics under that metric, and otherwise empty.
        trained_image_count: how many of the images the model was trained on, or None if unknown.
    """

    def __init__(
        self,
        annotations: Sequence[Annotation],
        class_names: Sequence[str],
        detections: DetectionTable,
        metric: str = "voc07",
        *,
        iou_type: str = "bbox",
        read_masks: MaskReader | None = None,
        similar_groups: ClassGroups = (),
        proposals: Sequence[np.ndarray] | None = None,
        coco_cap: int = DEFAULT_MAX_DETECTIONS,
        trained_image_count: int | None = None,
    ) -> None:
        self.annotations, self.metric, self.iou_type = annotations, metric, iou_type
        self.similar_groups, self.trained_image_count = similar_groups, trained_image_count
        self._proposals = proposals
        ground_truth = GroundTruthTable.from_annotations(
            annotations, read_masks if iou_type == "segm" else None
        )
        self.matches = match_detections(ground_truth, detections, len(class_names))
        metric_key = "coco_segm" if iou_type == "segm" else metric
        metrics = compute_metrics(annotations, class_names, self.matches, metric_key, coco_cap)
        self.map, self.classes, self.coco = metrics.map, metrics.classes, metrics.coco
        self.metric_description = METRIC_DESCRIPTIONS[metric_key]
        if metric == "coco":
            _warn_about_coco_limits(ground_truth, len(class_names), coco_cap)

    def __repr__(self) -> str:
        return f"Evaluation(metric={self.metric!r}, map={self.map}, classes={self.classes})"

    @cached_property
    def false_positives(self) -> FalsePositives:
        is_similar = create_similarity_matrix(self.similar_groups, list(self.classes))
        return classify_false_positives(self.matches, is_similar)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """The error analysis of the boxes at IoU 0.5."""
        return compute_diagnosis(
            self.annotations,
            list(self.classes),
            self.matches,
            self.false_positives,
            self.metric,
            self._proposals,
        )

    @property
    def thresholds(self) -> dict[str, float]:
        """Each class's confidence threshold with the best F1, for `detect(min_score=...)`.

        A class without a true positive has the best threshold over all classes.
        """
        if not (shared := self.diagnosis.best_f1):
            return {}
        classes = self.diagnosis.classes
        return {name: (result.best_f1 or shared).min_score for name, result in classes.items()}

    @property
    def findings(self) -> list[str]:
        """The diagnosis in a few sentences."""
        findings = format_findings(self.diagnosis)
        if self.trained_image_count:
            findings.insert(0, format_trained_images(self.trained_image_count, self.annotations))
        return findings

    def to_json(self) -> str:
        """Returns the text that `evaluate --json` writes."""
        fields = {
            "metric": self.metric,
            "map": self.map,
            "iou_type": self.iou_type,
            "classes": self.classes,
            **({"coco": self.coco} if self.coco else {}),
            "thresholds": self.thresholds,
            "trained_image_count": self.trained_image_count,
            "findings": self.findings,
            "diagnosis": dataclasses.asdict(self.diagnosis),
        }
        return json.dumps(fields) + "\n"

    def print(self) -> None:
        """Prints the table of classes, the mAP and the findings."""
        print_summary(self)


def format_trained_images(count: int, annotations: Sequence[Annotation]) -> str:
    return (
        f"The model was trained on {count:,} of these {len(annotations):,} images, so the mAP "
        "overstates its accuracy on new images."
    )


def _warn_about_coco_limits(ground_truth: GroundTruthTable, class_count: int, cap: int) -> None:
    objects = ground_truth[ground_truth.is_counted]
    groups = objects.image_indices * class_count + objects.class_indices
    if (max_count := np.unique(groups, return_counts=True)[1].max(initial=0)) > cap:
        logger.warning(
            f"an image has {max_count} objects of one class, but the metric counts only the top "
            f"{cap} detections. --coco_cap raises that limit."
        )
    if objects.masks is not None and (missing_count := np.sum(~objects.masks.astype(bool))):
        logger.warning(f"mask AP ignores the {missing_count:,} objects that have no mask")
