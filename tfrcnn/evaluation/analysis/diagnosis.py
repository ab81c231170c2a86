"""Every number of the report. The field names are the keys of the JSON output."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfrcnn.evaluation.analysis.confusion import ConfusionMatrix, compute_confusion_matrix
from tfrcnn.evaluation.analysis.false_negatives import (
    BinCounts,
    count_by_aspect_ratio,
    count_by_size,
)
from tfrcnn.evaluation.analysis.false_positives import (
    ERROR_TYPES,
    FalsePositives,
    compute_delta_aps,
)
from tfrcnn.evaluation.analysis.thresholds import (
    OperatingPoint,
    ThresholdCurve,
    compute_class_recalls,
    compute_threshold_curve,
    find_best_f1,
)
from tfrcnn.evaluation.metrics.average_precision import (
    compute_average_precision,
    interpolate_precision,
)
from tfrcnn.evaluation.metrics.matching import Matches, sort_by_score
from tfrcnn.evaluation.metrics.mean_average_precision import COCO_IOU_TYPES
from tfrcnn.evaluation.metrics.proposal_recall import ProposalRecall, compute_proposal_recall
from tfrcnn.structures.annotation import Annotation

_FIRST_RANK_CUTOFF = 25


@dataclass(frozen=True)
class ClassDiagnosis:
    ap: float | None
    objects: int
    missed: int
    best_f1: OperatingPoint | None
    recall_at_shared_threshold: float  # at the `best_f1` of all classes together
    precision: list[float]  # interpolated at recall 0, 0.01 ... 1; empty without objects
    by_threshold: ThresholdCurve
    false_positives: dict[str, int]
    top_ranked: dict[str, int]  # true positives and error types among the top `objects` detections
    gains: dict[str, float]  # delta AP by error type; empty without objects


@dataclass(frozen=True)
class Diagnosis:
    metric: str  # of the APs and gains below
    images: int
    objects: int
    missed: int
    best_f1: OperatingPoint | None  # one threshold for all classes; None without a true positive
    by_threshold: ThresholdCurve
    false_positives: dict[str, int]
    false_positives_by_rank: dict[int, dict[str, int]]  # among the top k false positives
    gains: dict[str, float]  # delta mAP by error type
    classes: dict[str, ClassDiagnosis]
    by_size: dict[str, BinCounts]
    by_aspect: dict[str, BinCounts]
    confusion: ConfusionMatrix
    proposals: ProposalRecall | None


def compute_diagnosis(
    annotations: Sequence[Annotation],
    class_names: Sequence[str],
    matches: Matches,
    false_positives: FalsePositives,
    metric: str,
    proposals: Sequence[np.ndarray] | None = None,
) -> Diagnosis:
    """Analyzes the boxes at IoU 0.5. Under COCO's metrics, the APs and gains are "voc12"."""
    metric = "voc12" if metric in COCO_IOU_TYPES else metric
    object_count = int(matches.object_counts.sum())
    ranking = sort_by_score(np.flatnonzero(~matches.is_ignored), matches.detections.scores)
    false_positive_ranking = ranking[matches.is_false_positive[ranking]]
    best_f1 = find_best_f1(matches, ranking, object_count)
    min_score = best_f1.min_score if best_f1 else -np.inf
    recalls = compute_class_recalls(matches, min_score).tolist()
    classes = {
        name: _diagnose_class(matches, false_positives, index, metric, recalls[index])
        for index, name in enumerate(class_names)
    }
    return Diagnosis(
        metric=metric,
        images=len(annotations),
        objects=object_count,
        missed=int(matches.is_false_negative.sum()),
        best_f1=best_f1,
        by_threshold=compute_threshold_curve(matches, ranking, object_count),
        false_positives=false_positives.count_by_type(false_positive_ranking),
        false_positives_by_rank={
            cutoff: false_positives.count_by_type(false_positive_ranking[:cutoff])
            for cutoff in _get_rank_cutoffs(len(false_positive_ranking))
        },
        gains=_average_gains([result.gains for result in classes.values() if result.objects]),
        classes=classes,
        by_size=count_by_size(matches, min_score),
        by_aspect=count_by_aspect_ratio(matches, min_score),
        confusion=compute_confusion_matrix(matches, min_score),
        proposals=(
            compute_proposal_recall(annotations, proposals, matches)
            if proposals and object_count
            else None
        ),
    )


def _diagnose_class(
    matches: Matches,
    false_positives: FalsePositives,
    class_index: int,
    metric: str,
    recall_at_shared_threshold: float,
) -> ClassDiagnosis:
    ranking, object_count = matches.rankings[class_index], int(matches.object_counts[class_index])
    is_true_positive = matches.is_true_positive[ranking]
    precision = interpolate_precision(is_true_positive, object_count, step_count=100)
    return ClassDiagnosis(
        ap=compute_average_precision(is_true_positive, object_count, metric),
        objects=object_count,
        missed=object_count - int(is_true_positive.sum()),
        best_f1=find_best_f1(matches, ranking, object_count),
        recall_at_shared_threshold=recall_at_shared_threshold,
        precision=precision.round(4).tolist() if object_count else [],
        by_threshold=compute_threshold_curve(matches, ranking, object_count),
        false_positives=false_positives.count_by_type(ranking),
        top_ranked={
            "true_positive": int(is_true_positive[:object_count].sum()),
            **false_positives.count_by_type(ranking[:object_count]),
        },
        gains=(
            compute_delta_aps(matches, false_positives, class_index, metric) if object_count else {}
        ),
    )


def _average_gains(class_gains: Sequence[dict[str, float]]) -> dict[str, float]:
    return {
        error_type: sum(gains[error_type] for gains in class_gains) / max(len(class_gains), 1)
        for error_type in ERROR_TYPES
    }


def _get_rank_cutoffs(total: int) -> list[int]:
    """Returns 25, 50, 100 ... and `total` last."""
    cutoffs = [_FIRST_RANK_CUTOFF << step for step in range(total.bit_length())]
    return [cutoff for cutoff in cutoffs if cutoff < total] + [total] * bool(total)
