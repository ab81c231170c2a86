"""The VOC devkit's assignment of detections to ground-truth objects.

Shapes: D detections, G objects, C classes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfrcnn.evaluation.tables import DetectionTable, GroundTruthTable, find_best_overlaps, ioa

MATCH_IOU = 0.5


@dataclass(frozen=True, eq=False)
class Matches:
    """Which detections are true positives, and which objects they match."""

    ground_truth: GroundTruthTable
    detections: DetectionTable
    is_true_positive: np.ndarray  # [D] bool
    is_ignored: np.ndarray  # [D] bool: on a difficult object or in a crowd
    matched_detections: np.ndarray  # [G] int: the row of each object's true positive, or -1
    rankings: list[np.ndarray]  # for each class, its detections that are not ignored, by score
    object_counts: np.ndarray  # [C] int: the objects that count toward recall

    @cached_property
    def is_false_positive(self) -> np.ndarray:
        """[D] bool"""
        return ~(self.is_true_positive | self.is_ignored)

    @cached_property
    def is_false_negative(self) -> np.ndarray:
        """[G] bool: the objects without a true positive at any score."""
        return self.ground_truth.is_counted & (self.matched_detections < 0)

    def is_recalled_at(self, min_score: float) -> np.ndarray:
        """[G] bool: the objects whose true positive scores at least `min_score`."""
        return np.append(self.detections.scores >= min_score, False)[self.matched_detections]


def match_detections(
    ground_truth: GroundTruthTable,
    detections: DetectionTable,
    class_count: int,
    iou_threshold: float = MATCH_IOU,
) -> Matches:
    """Assigns each detection to the object of its class that it overlaps most.

    An object's highest-scoring detection is its true positive. The others are false positives,
    even where they also overlap an unmatched object.
    """
    is_same_class = np.eye(class_count, dtype=bool)
    instance_rows = np.flatnonzero(~ground_truth.is_crowd)
    best_rows, ious = find_best_overlaps(detections, ground_truth[instance_rows], is_same_class)
    object_rows = np.append(instance_rows, -1)[best_rows]
    is_overlapping = ious >= iou_threshold
    is_on_difficult = is_overlapping & np.append(ground_truth.is_difficult, False)[object_rows]
    is_candidate = is_overlapping & ~is_on_difficult

    rankings = _rank_by_class(detections, class_count)
    is_true_positive = np.zeros(len(detections), bool)
    for rows in rankings:
        is_true_positive[select_first_per_object(rows[is_candidate[rows]], object_rows)] = True
    matched_detections = np.full(len(ground_truth), -1)
    matched_detections[object_rows[is_true_positive]] = np.flatnonzero(is_true_positive)

    crowds = ground_truth[ground_truth.is_crowd]
    _, crowd_overlaps = find_best_overlaps(detections, crowds, is_same_class, ioa)
    is_ignored = is_on_difficult | (~is_true_positive & (crowd_overlaps >= iou_threshold))
    counted_classes = ground_truth.class_indices[ground_truth.is_counted]
    return Matches(
        ground_truth,
        detections,
        is_true_positive,
        is_ignored,
        matched_detections,
        rankings=[rows[~is_ignored[rows]] for rows in rankings],
        object_counts=np.bincount(counted_classes, minlength=class_count),
    )


def select_first_per_object(rows: np.ndarray, object_rows: np.ndarray) -> np.ndarray:
    """Returns the first of `rows` for each distinct value of `object_rows[rows]`."""
    return rows[np.unique(object_rows[rows], return_index=True)[1]]


def sort_by_score(rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Returns `rows` by descending score, and ties by ascending row."""
    # Two of NumPy's vectorized sorts take a fraction of the time of its stable sort.
    ranks = np.unique(-scores[rows], return_inverse=True)[1]
    return np.sort(ranks * len(scores) + rows) % len(scores)


def _rank_by_class(detections: DetectionTable, class_count: int) -> list[np.ndarray]:
    # NumPy sorts integers of up to 16 bits in linear time.
    class_indices = detections.class_indices.astype(np.min_scalar_type(class_count))
    ends = np.cumsum(np.bincount(class_indices, minlength=class_count))
    rows_by_class = np.split(np.argsort(class_indices, kind="stable"), ends)[:-1]
    return [sort_by_score(rows, detections.scores) for rows in rows_by_class]
