"""The losses of both stages. Each image is normalized on its own, so a batch can be split."""

from dataclasses import dataclass

import tensorflow as tf

from tfrcnn.layers.base import Component
from tfrcnn.layers.box_coder import BoxCoder
from tfrcnn.layers.matcher import SampledRoIs
from tfrcnn.ops.losses import giou_loss, smooth_l1
from tfrcnn.ops.sampling import Sample

CODE_BETA, PAPER_BETA = 1 / 9, 1.0
PAPER_LAMBDA = 10
GIOU_WEIGHT = 10  # brings its gradient to about that of smooth L1 on the weighted deltas


def masked_mean(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Returns the mean [B] of `values` [B, N] where `mask` [B, N] is true, or 0 if nowhere."""
    return _masked_sum(values, mask) / _count_at_least_one(mask)


@dataclass(frozen=True)
class RPNLoss(Component):
    """Binary cross-entropy on the sampled anchors, and smooth L1 on the positive ones.

    Args:
        normalization: "code" divides both by the sample size, as the original code does. "paper"
            divides the box loss by a tenth of the number of anchor locations.
        sample_count: the divisor of the class loss under "paper".
    """

    normalization: str = "code"
    sample_count: int = 256

    def __call__(
        self,
        logits: tf.Tensor,
        deltas: tf.Tensor,
        target_deltas: tf.Tensor,
        sample: Sample,
        location_counts: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Logits [B, S], deltas [B, S, 4] and `location_counts` [B] -> class and box loss [B]."""
        labels = tf.cast(sample.is_positive, tf.float32)
        class_losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)
        class_divisor = box_divisor = _count_at_least_one(sample.is_valid)
        beta = CODE_BETA
        if self.normalization == "paper":
            class_divisor, box_divisor = self.sample_count, location_counts / PAPER_LAMBDA
            beta = PAPER_BETA
        return (
            _masked_sum(class_losses, sample.is_valid) / class_divisor,
            _masked_sum(smooth_l1(deltas, target_deltas, beta), sample.is_positive) / box_divisor,
        )


@dataclass(frozen=True)
class BoxHeadLoss(Component):
    """Softmax cross-entropy on all RoIs, and a box loss on the foreground ones.

    Args:
        box_loss: "smooth_l1", "giou" or "none".
        beta: the error at which smooth L1 turns from quadratic to linear.
    """

    box_loss: str = "smooth_l1"
    beta: float = 1

    def __call__(
        self, logits: tf.Tensor, deltas: tf.Tensor, rois: SampledRoIs, box_coder: BoxCoder
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Logits [B, R, K + 1] and deltas [B, R, K + 1 or 1, 4] -> class and box loss [B, R]."""
        class_losses = tf.nn.sparse_softmax_cross_entropy_with_logits(rois.classes, logits)
        if deltas.shape[2] == 1:
            deltas = tf.squeeze(deltas, 2)
        else:
            deltas = tf.gather(deltas, rois.classes, batch_dims=2)
        if self.box_loss == "none":
            box_losses = tf.zeros_like(class_losses)
        elif self.box_loss == "giou":
            boxes = box_coder.decode(deltas, rois.boxes)
            box_losses = GIOU_WEIGHT * giou_loss(boxes, rois.matched_gt_boxes)
        else:
            target_deltas = box_coder.encode(rois.matched_gt_boxes, rois.boxes)
            box_losses = smooth_l1(deltas, target_deltas, self.beta)
        return class_losses, tf.where(rois.classes > 0, box_losses, 0.0)


def _masked_sum(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.where(mask, values, 0.0), axis=1)


def _count_at_least_one(mask: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.reduce_sum(tf.cast(mask, tf.float32), axis=1), 1.0)
