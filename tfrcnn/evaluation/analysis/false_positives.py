"""Hoiem's types of false positive, and the AP that fixing each type would add."""

from dataclasses import dataclass

import numpy as np

from tfrcnn.evaluation.metrics.average_precision import compute_average_precision
from tfrcnn.evaluation.metrics.matching import Matches, select_first_per_object
from tfrcnn.evaluation.tables import find_best_overlaps

FALSE_POSITIVE_TYPES = ("localisation", "similar", "other", "background")  # keys of the JSON output
ERROR_TYPES = (*FALSE_POSITIVE_TYPES, "missed")
LOCALIZATION, SIMILAR, OTHER, BACKGROUND = range(len(FALSE_POSITIVE_TYPES))
NO_ERROR = -1
BACKGROUND_IOU = 0.1  # a detection below this IoU with every object is on background


@dataclass(frozen=True, eq=False)
class FalsePositives:
    """The error type of each of D detections."""

    error_types: np.ndarray  # [D] int: an index into FALSE_POSITIVE_TYPES, or NO_ERROR
    object_rows: np.ndarray  # [D] int: the ground-truth object that determined the type, or -1
    ious: np.ndarray  # [D] float: the IoU with that object

    def count_by_type(self, rows: np.ndarray) -> dict[str, int]:
        types = self.error_types[rows]
        counts = np.bincount(types[types != NO_ERROR], minlength=len(FALSE_POSITIVE_TYPES))
        return dict(zip(FALSE_POSITIVE_TYPES, counts.tolist(), strict=True))


def classify_false_positives(matches: Matches, is_similar: np.ndarray) -> FalsePositives:
    """Assigns the first type that applies. `is_similar` is [C, C] bool, over pairs of classes."""
    error_types = np.where(matches.is_false_positive, BACKGROUND, NO_ERROR)
    object_rows, ious = np.full(len(error_types), -1), np.zeros(len(error_types))
    instance_rows = np.flatnonzero(~matches.ground_truth.is_crowd)
    instances = matches.ground_truth[instance_rows]
    is_same_class = np.eye(len(is_similar), dtype=bool)
    class_relations = {LOCALIZATION: is_same_class, SIMILAR: is_similar, OTHER: ~is_same_class}
    for error_type, is_related in class_relations.items():
        rows = np.flatnonzero(error_types == BACKGROUND)
        best_rows, best_ious = find_best_overlaps(matches.detections[rows], instances, is_related)
        is_on_object = best_ious >= BACKGROUND_IOU
        rows = rows[is_on_object]
        error_types[rows] = error_type
        object_rows[rows] = instance_rows[best_rows[is_on_object]]
        ious[rows] = best_ious[is_on_object]
    return FalsePositives(error_types, object_rows, ious)


def compute_delta_aps(
    matches: Matches, false_positives: FalsePositives, class_index: int, metric: str
) -> dict[str, float]:
    """Returns the AP that a class with objects would gain if one error type alone were fixed.

    False positives are removed, except that the highest-scoring localization error on a false
    negative becomes its true positive. The other false negatives have no score, and ranking them
    first would overstate the gain: they are removed or ranked last, whichever gives the higher AP.
    """
    rows, object_count = matches.rankings[class_index], matches.object_counts[class_index]
    is_true_positive = matches.is_true_positive[rows]
    error_types, object_rows = false_positives.error_types[rows], false_positives.object_rows[rows]

    localization_errors = np.flatnonzero(error_types == LOCALIZATION)
    correctable = localization_errors[matches.is_false_negative[object_rows[localization_errors]]]
    corrected = is_true_positive.copy()
    corrected[select_first_per_object(correctable, object_rows)] = True

    def compute_ap(ranking: np.ndarray, count: int = object_count) -> float:
        return compute_average_precision(ranking, count, metric) or 0.0

    fixed_aps = {
        name: compute_ap(is_true_positive[error_types != error_type])
        for error_type, name in enumerate(FALSE_POSITIVE_TYPES)
    }
    fixed_aps["localisation"] = compute_ap(corrected[corrected | (error_types != LOCALIZATION)])
    localized_count = int(corrected.sum())
    ranked_last = np.append(is_true_positive, np.ones(object_count - localized_count, bool))
    fixed_aps["missed"] = max(
        compute_ap(is_true_positive, localized_count), compute_ap(ranked_last)
    )
    baseline_ap = compute_ap(is_true_positive)
    return {name: ap - baseline_ap for name, ap in fixed_aps.items()}
