"""Turns the RPN's outputs into proposals."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfrcnn.layers.base import Layer
from tfrcnn.ops import boxes as box_ops
from tfrcnn.ops import nms
from tfrcnn.ops.kernels import target
from tfrcnn.ops.sampling import batch_gather, top_k


class ProposalBatch(NamedTuple):
    boxes: tf.Tensor  # [B, R, 4], best first
    is_valid: tf.Tensor  # [B, R], false in the padding, which comes last
    objectness: tf.Tensor | None = None  # [B, R] from 0 to 1, if the generator scores its boxes


class ProposalLayer(Layer):
    """Decodes the best anchors of each level and applies NMS to them. No gradient passes.

    Args:
        pre_nms_counts: the anchors to decode for each level, in training and in inference.
        post_nms_counts: the proposals R for each image, in training and in inference.
        nms_iou: the NMS threshold.
        min_size: the shortest side of a proposal, in pixels.
        min_score: the lowest objectness, as a probability.
    """

    def __init__(
        self,
        pre_nms_counts: Sequence[int] = (2000, 1000),
        post_nms_counts: Sequence[int] = (2000, 1000),
        nms_iou: float = 0.7,
        min_size: float = 1e-3,
        min_score: float = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.pre_nms_counts, self.post_nms_counts = tuple(pre_nms_counts), tuple(post_nms_counts)
        self.nms_iou, self.min_size, self.min_score = nms_iou, min_size, min_score

    def call(
        self,
        logits: list[tf.Tensor],
        deltas: list[tf.Tensor],
        anchors: list[tf.Tensor],
        image_sizes: tf.Tensor,
        training: bool = False,
    ) -> ProposalBatch:
        """Takes for each level logits [B, A], deltas [B, A, 4] and anchors [A, 4].

        An anchor whose logit is minus infinity is never proposed. `image_sizes` are [B, 2].
        """
        mode = 0 if training else 1
        candidates = []
        for level, level_anchors in enumerate(anchors):
            scores, index = top_k(tf.stop_gradient(logits[level]), self.pre_nms_counts[mode])
            top_deltas = batch_gather(tf.stop_gradient(deltas[level]), index)
            boxes = box_ops.decode(top_deltas, tf.gather(level_anchors, index))
            candidates.append((boxes, scores))
        level_counts = [tf.shape(scores)[1] for _, scores in candidates]
        boxes, scores = (tf.concat(part, axis=1) for part in zip(*candidates, strict=True))

        boxes = box_ops.clip(boxes, image_sizes[:, None])
        is_valid = tf.reduce_all(box_ops.get_box_sizes(boxes) >= self.min_size, axis=-1)
        if self.min_score:
            is_valid &= scores >= math.log(self.min_score / (1 - self.min_score))
        scores = tf.where(is_valid, scores, nms.PADDING_SCORE)
        count = self.post_nms_counts[mode]
        result = nms.nms_by_level(boxes, scores, level_counts, self.nms_iou, count)
        return ProposalBatch(result.gather(boxes), result.is_valid, tf.sigmoid(result.scores))


def count_valid(is_valid: tf.Tensor) -> tf.Tensor:
    """[B, N] -> int32 [B]."""
    return tf.reduce_sum(tf.cast(is_valid, tf.int32), axis=1)


def trim_padding(is_valid: tf.Tensor, *tensors: tf.Tensor, multiple: int = 32) -> list[tf.Tensor]:
    """Cuts off the trailing padding that all images share, unless shapes have to be static.

    Args:
        is_valid: [B, N], with the valid entries first.
        tensors: each [B, N, ...].
        multiple: the length is rounded up to this, because oneDNN prepares each new shape.

    Returns:
        `is_valid` and `tensors`, with at most N entries.
    """
    if target.is_compiled():
        return [is_valid, *tensors]
    length = (tf.reduce_max(count_valid(is_valid)) // multiple + 1) * multiple
    return [tensor[:, :length] for tensor in (is_valid, *tensors)]
