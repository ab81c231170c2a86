"""The confusion matrix of a detector."""

from dataclasses import dataclass

import numpy as np

from tfrcnn.evaluation.metrics.matching import (
    MATCH_IOU,
    Matches,
    select_first_per_object,
    sort_by_score,
)
from tfrcnn.evaluation.tables import find_best_overlaps


@dataclass(frozen=True)
class ConfusionMatrix:
    """Counts each object once, and each detection at or above the confidence threshold once."""

    counts: list[list[int]]  # [ground-truth class][predicted class]
    undetected: list[int]  # by ground-truth class
    unmatched: list[int]  # by predicted class: localization errors, duplicates and background

    def get_off_diagonal_counts(self) -> np.ndarray:
        """Returns `counts` [C, C] with zeros on the diagonal."""
        counts = np.array(self.counts)
        np.fill_diagonal(counts, 0)
        return counts


def compute_confusion_matrix(matches: Matches, min_score: float) -> ConfusionMatrix:
    """Pairs each false negative with the highest-scoring detection of another class on it."""
    class_count = len(matches.object_counts)
    ground_truth, detections = matches.ground_truth, matches.detections
    is_confident = detections.scores >= min_score
    false_negatives = ground_truth[ground_truth.is_counted & ~matches.is_recalled_at(min_score)]
    false_positives = detections[matches.is_false_positive & is_confident]
    is_other_class = ~np.eye(class_count, dtype=bool)
    object_rows, ious = find_best_overlaps(false_positives, false_negatives, is_other_class)
    candidates = sort_by_score(np.flatnonzero(ious >= MATCH_IOU), false_positives.scores)
    misclassified = select_first_per_object(candidates, object_rows)

    def count_by_class(is_selected: np.ndarray) -> np.ndarray:
        class_indices = detections.class_indices[is_selected & is_confident]
        return np.bincount(class_indices, minlength=class_count)

    counts = np.diag(count_by_class(matches.is_true_positive))
    true_classes = false_negatives.class_indices[object_rows[misclassified]]
    np.add.at(counts, (true_classes, false_positives.class_indices[misclassified]), 1)
    return ConfusionMatrix(
        counts.tolist(),
        undetected=(matches.object_counts - counts.sum(axis=1)).tolist(),
        unmatched=(count_by_class(~matches.is_ignored) - counts.sum(axis=0)).tolist(),
    )
