"""Labels anchors and proposals by their IoU with the ground truth."""

from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from tfrcnn.layers.base import Component
from tfrcnn.ops.matching import GroundTruth, match
from tfrcnn.ops.sampling import batch_gather

# Replaces padding and the target of a negative, so that encoding never takes the log of zero.
UNIT_BOX = (0.0, 0.0, 1.0, 1.0)


class MatchLabels(NamedTuple):
    """For each candidate, [B, N]. One that is neither positive nor negative is ignored."""

    gt_index: tf.Tensor  # of the object that it overlaps most
    is_positive: tf.Tensor
    is_negative: tf.Tensor


class SampledRoIs(NamedTuple):
    """RoIs with their training targets."""

    boxes: tf.Tensor  # [B, R, 4]
    classes: tf.Tensor  # [B, R], 0 for background
    matched_gt_boxes: tf.Tensor  # [B, R, 4], meaningful for foreground
    gt_index: tf.Tensor  # [B, R], meaningful for foreground
    is_valid: tf.Tensor  # [B, R]

    def gather(self, index: tf.Tensor, is_valid: tf.Tensor) -> SampledRoIs:
        """Returns the RoIs at `index` [B, S], of which `is_valid` [B, S] are not padding."""
        boxes, classes, gt_boxes, gt_index = (batch_gather(field, index) for field in self[:4])
        return SampledRoIs(boxes, tf.where(is_valid, classes, 0), gt_boxes, gt_index, is_valid)


@dataclass(frozen=True)
class Matcher(Component):
    """Labels candidate boxes as positive or negative.

    Args:
        positive_iou: a candidate with at least this IoU is positive.
        negative_iou: a candidate with less is negative. None is `positive_iou`.
        negative_min_iou: a candidate with less is ignored, unless the image has no object.
        low_quality_match_count: so many of each object's best candidates are always positive.
    """

    positive_iou: float = 0.5
    negative_iou: float | None = None
    negative_min_iou: float = 0
    low_quality_match_count: int = 0

    def __call__(
        self, candidates: tf.Tensor, is_valid: tf.Tensor, ground_truth: GroundTruth
    ) -> MatchLabels:
        """Labels `candidates` [B or 1, N, 4], of which only `is_valid` [B, N] take part."""
        best_count = max(self.low_quality_match_count, 1)
        iou, gt_index, is_low_quality_match, is_ignored = match(
            candidates, is_valid, ground_truth, best_count
        )
        is_positive = (iou >= self.positive_iou) & (iou > 0)
        if self.low_quality_match_count:
            is_positive |= is_low_quality_match
        is_negative = ~is_positive & ~is_ignored
        if self.negative_iou is not None:
            is_negative &= iou < self.negative_iou
        if self.negative_min_iou:
            is_empty = ~tf.reduce_any(ground_truth.is_foreground, axis=1, keepdims=True)
            is_negative &= (iou >= self.negative_min_iou) | is_empty
        return MatchLabels(gt_index, is_valid & is_positive, is_valid & is_negative)

    def assign_targets(
        self, boxes: tf.Tensor, is_valid: tf.Tensor, ground_truth: GroundTruth
    ) -> SampledRoIs:
        """Returns `boxes` [B, R, 4] with the class and the box of each one's object."""
        boxes = replace_invalid_boxes(boxes, is_valid)
        gt_index, is_positive, is_negative = self(boxes, is_valid, ground_truth)
        return SampledRoIs(
            boxes,
            tf.where(is_positive, batch_gather(ground_truth.classes, gt_index), 0),
            replace_invalid_boxes(batch_gather(ground_truth.boxes, gt_index), is_positive),
            gt_index,
            is_positive | is_negative,
        )


def replace_invalid_boxes(boxes: tf.Tensor, is_valid: tf.Tensor) -> tf.Tensor:
    return tf.where(is_valid[..., None], boxes, UNIT_BOX)
