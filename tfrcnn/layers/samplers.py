"""Chooses the anchors and RoIs that a training step computes its losses on."""

from dataclasses import dataclass

import tensorflow as tf

from tfrcnn.layers.base import Component
from tfrcnn.layers.matcher import SampledRoIs
from tfrcnn.ops import nms
from tfrcnn.ops.sampling import Sample, random_uniform, sample_balanced


@dataclass(frozen=True)
class BalancedSampler(Component):
    """Draws positives up to their fraction of the sample, and fills it with negatives.

    Args:
        count: the sample size S for each image.
        positive_fraction: the largest fraction of positives.
        stream: samplers that get the same seeds draw independently if their streams differ.
    """

    count: int
    positive_fraction: float
    stream: int = 0

    @property
    def max_positive_count(self) -> int:
        return int(self.count * self.positive_fraction)

    def __call__(self, is_positive: tf.Tensor, is_negative: tf.Tensor, seeds: tf.Tensor) -> Sample:
        """Masks [B, N] and int64 `seeds` [B, 2] -> a sample [B, S], positives first."""
        random_values = random_uniform(seeds, self.stream, [tf.shape(is_positive)[1]])
        return sample_balanced(
            is_positive, is_negative, random_values, self.count, self.positive_fraction
        )


@dataclass(frozen=True)
class HardExampleSampler(Component):
    """Online hard example mining: takes the RoIs with the highest loss, after NMS.

    Args:
        count: the sample size S for each image.
        nms_iou: of two RoIs with a higher IoU, only the one with the higher loss is taken.
    """

    count: int
    nms_iou: float = 0.7

    @property
    def max_positive_count(self) -> int:
        return self.count

    def __call__(self, rois: SampledRoIs, per_roi_loss: tf.Tensor) -> SampledRoIs:
        """RoIs and their losses [B, R] -> RoIs [B, S]."""
        scores = tf.where(rois.is_valid, tf.stop_gradient(per_roi_loss), nms.PADDING_SCORE)
        result = nms.nms(rois.boxes, scores, self.nms_iou, self.count)
        return rois.gather(result.index, result.is_valid)
