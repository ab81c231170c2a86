"""The recall of a proposal generator, by the number of proposals and the IoU threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfrcnn.evaluation.metrics.matching import MATCH_IOU, Matches
from tfrcnn.evaluation.tables import GroundTruthTable, iou
from tfrcnn.structures.annotation import Annotation

_TOP_K_LIMITS = [1, 3, 10, 30, 100, 300, 1000]
_IOU_THRESHOLDS = [step / 20 for step in range(10, 20)]


@dataclass(frozen=True)
class ProposalRecall:
    counts: list[int]  # each k for which the top k proposals of every image are evaluated
    ious: list[float]
    recall: list[list[float]]  # [count][IoU]
    missed_unproposed: int  # false negatives without a proposal at IoU 0.5
    missed_proposed: int  # false negatives with one


def compute_best_ious(
    annotations: Sequence[Annotation], proposals: Sequence[np.ndarray]
) -> tuple[list[int], np.ndarray]:
    """Computes each object's highest IoU with the top k proposals of its image.

    Args:
        annotations: the images, with G objects that are neither difficult nor crowds.
        proposals: for each image, boxes [R, 4] as x1, y1, x2, y2, by descending score.

    Returns:
        K values of k, of which the last includes all proposals, and the IoUs [G, K].
    """
    max_count = max(1, *map(len, proposals))
    counts = [count for count in _TOP_K_LIMITS if count < max_count] + [max_count]
    ground_truth = GroundTruthTable.from_annotations(annotations)
    objects = ground_truth[ground_truth.is_counted]
    best_ious = np.zeros((len(objects), len(counts)))
    offsets = np.searchsorted(objects.image_indices, np.arange(len(proposals) + 1))
    for start, end, boxes in zip(offsets, offsets[1:], proposals, strict=False):
        ious = iou(objects.boxes[start:end, None], boxes[None])
        for column, count in enumerate(counts):
            best_ious[start:end, column] = ious[:, :count].max(axis=1, initial=0)
    return counts, best_ious


def compute_proposal_recall(
    annotations: Sequence[Annotation], proposals: Sequence[np.ndarray], matches: Matches
) -> ProposalRecall:
    """Computes the recall table. `annotations` must have at least one object."""
    counts, best_ious = compute_best_ious(annotations, proposals)
    is_false_negative = matches.is_false_negative[matches.ground_truth.is_counted]
    is_proposed = best_ious[is_false_negative, -1] >= MATCH_IOU
    return ProposalRecall(
        counts,
        _IOU_THRESHOLDS,
        recall=(best_ious[:, :, None] >= np.array(_IOU_THRESHOLDS)).mean(axis=0).tolist(),
        missed_unproposed=int(np.sum(~is_proposed)),
        missed_proposed=int(np.sum(is_proposed)),
    )
