"""Precision and recall as functions of the confidence threshold."""

import math
from dataclasses import dataclass

import numpy as np

from tfrcnn.evaluation.metrics.matching import Matches

_CURVE_THRESHOLDS = np.arange(51) / 50


@dataclass(frozen=True)
class OperatingPoint:
    min_score: float
    f1: float
    precision: float
    recall: float


@dataclass(frozen=True)
class ThresholdCurve:
    """At thresholds 0, 0.02 ... 1, up to the highest that keeps a detection."""

    min_score: list[float]
    precision: list[float]
    recall: list[float]


def find_best_f1(matches: Matches, ranking: np.ndarray, object_count: int) -> OperatingPoint | None:
    """Returns the best threshold for the detections in `ranking`, or None if all are false."""
    is_true_positive = matches.is_true_positive[ranking]
    if not is_true_positive.any():
        return None
    scores = matches.detections.scores[ranking]
    # A threshold cannot separate equal scores, so only the last of each run is a candidate.
    kept_counts = np.flatnonzero(np.append(scores[:-1] > scores[1:], True)) + 1
    true_positive_counts = np.cumsum(is_true_positive)[kept_counts - 1]
    f1 = 2 * true_positive_counts / (kept_counts + object_count)
    best = f1.argmax()
    return OperatingPoint(
        min_score=float(scores[kept_counts[best] - 1]),
        f1=float(f1[best]),
        precision=float(true_positive_counts[best] / kept_counts[best]),
        recall=float(true_positive_counts[best] / object_count),
    )


def compute_threshold_curve(
    matches: Matches, ranking: np.ndarray, object_count: int
) -> ThresholdCurve:
    """Takes the rows of the detections to include, by descending score."""
    scores = matches.detections.scores[ranking]
    kept_counts = np.searchsorted(-scores, -_CURVE_THRESHOLDS, side="right")
    kept_counts = kept_counts[kept_counts > 0]
    true_positive_counts = np.cumsum(matches.is_true_positive[ranking])[kept_counts - 1]
    return ThresholdCurve(
        min_score=_CURVE_THRESHOLDS[: len(kept_counts)].tolist(),
        precision=(true_positive_counts / kept_counts).round(4).tolist(),
        recall=(true_positive_counts / max(object_count, 1)).round(4).tolist(),
    )


def compute_class_recalls(matches: Matches, min_score: float) -> np.ndarray:
    """Returns each class's recall [C] at `min_score`, or 0 for a class without objects."""
    recalled_classes = matches.ground_truth.class_indices[matches.is_recalled_at(min_score)]
    recalled_counts = np.bincount(recalled_classes, minlength=len(matches.object_counts))
    return recalled_counts / matches.object_counts.clip(1)


def format_threshold(min_score: float) -> str:
    """Rounds down, so that the printed threshold keeps the detection that it came from."""
    return f"{math.floor(min_score * 1000 + 1e-9) / 1000:.3f}"
