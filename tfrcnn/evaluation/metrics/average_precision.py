"""Average precision, as the PASCAL VOC devkit defines it."""

import numpy as np

from tfrcnn.evaluation.metrics.matching import Matches


def compute_class_aps(matches: Matches, metric: str) -> list[float | None]:
    """Returns each class's AP under "voc07" or "voc12", or None for a class without objects."""
    return [
        compute_average_precision(matches.is_true_positive[rows], object_count, metric)
        for rows, object_count in zip(matches.rankings, matches.object_counts, strict=True)
    ]


def compute_average_precision(
    is_true_positive: np.ndarray, object_count: int, metric: str
) -> float | None:
    """Returns the AP of one class. `is_true_positive` is [D] bool, by descending score."""
    if not object_count:
        return None
    if metric == "voc12":
        return float(_compute_precision_envelope(is_true_positive).sum() / object_count)
    return float(interpolate_precision(is_true_positive, object_count, step_count=10).mean())


def interpolate_precision(
    is_true_positive: np.ndarray, object_count: int, step_count: int
) -> np.ndarray:
    """Returns [step_count + 1] precisions at recall 0 to 1, with 0 where it is not reached."""
    envelope = _compute_precision_envelope(is_true_positive)
    # In integers, because 3 * 0.1 exceeds a recall of 3 / 10.
    required_counts = -(-np.arange(step_count + 1) * object_count // step_count)
    return np.append(envelope, 0.0)[np.clip(required_counts - 1, 0, len(envelope))]


def _compute_precision_envelope(is_true_positive: np.ndarray) -> np.ndarray:
    """Returns, for each true positive, the highest precision at its recall or above."""
    ranks = np.flatnonzero(is_true_positive) + 1
    precision = np.arange(1, len(ranks) + 1) / ranks
    return np.maximum.accumulate(precision[::-1])[::-1]
