"""Non-maximum suppression (NMS) on batches, with results of a fixed size."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tfrcnn.ops import boxes as box_ops
from tfrcnn.ops.kernels import bitmask_nms, target
from tfrcnn.ops.sampling import batch_gather

PADDING_SCORE = -math.inf  # the score of a box that is padding or was filtered out
GROUPS_PER_ROW = 32


class NMSResult(NamedTuple):
    """The surviving boxes [B, count], by descending score."""

    index: tf.Tensor
    scores: tf.Tensor  # PADDING_SCORE after the last survivor

    @property
    def is_valid(self) -> tf.Tensor:
        return self.scores > PADDING_SCORE

    def gather(self, values: tf.Tensor) -> tf.Tensor:
        """Returns the survivors' rows of `values` [B, N, ...], padded with zeros."""
        is_valid = self.is_valid[(..., *[None] * (values.shape.rank - 2))]
        return tf.where(is_valid, batch_gather(values, self.index), tf.zeros([], values.dtype))


def offset_boxes_by_group(boxes: tf.Tensor, groups: tf.Tensor) -> tf.Tensor:
    """Translates `boxes` [B, N, 4] so that only those with equal `groups` [B, N] can overlap.

    The offsets lie on a grid, not a line, so that float32 stays precise with 1,000 classes.
    """
    spacing = tf.reduce_max(boxes, axis=[1, 2], keepdims=True) + 1
    grid_index = tf.stack([groups // GROUPS_PER_ROW, groups % GROUPS_PER_ROW], axis=-1)
    return boxes + box_ops.to_box_coordinates(grid_index) * spacing


def nms(boxes: tf.Tensor, scores: tf.Tensor, max_iou: float, count: int) -> NMSResult:
    """Greedy NMS.

    Args:
        boxes: [B, N, 4].
        scores: [B, N], PADDING_SCORE for boxes that take no part.
        max_iou: a box whose IoU with a better survivor exceeds this is suppressed.
        count: the size of the result.
    """
    kernel_target = target.get_kernel_target()
    if kernel_target == "xla":
        return _select_best(_suppress_scores(boxes, scores, max_iou), count)
    kernel = _run_litert_kernel if kernel_target == "litert" else _run_greedy_kernel
    index, valid_count = kernel(boxes, scores, max_iou, count)
    index = tf.reshape(index, [tf.shape(scores)[0], count])
    is_valid = tf.range(count) < valid_count[:, None]
    return NMSResult(index, tf.where(is_valid, batch_gather(scores, index), PADDING_SCORE))


def nms_by_level(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    level_counts: Sequence[tf.Tensor | int],
    max_iou: float,
    count: int,
) -> NMSResult:
    """`nms` within each pyramid level. The N boxes are `level_counts` of each level in turn."""
    if len(level_counts) == 1:
        return nms(boxes, scores, max_iou, count)
    if target.get_kernel_target() != "xla":
        levels = [tf.fill([1, size], level) for level, size in enumerate(level_counts)]
        return nms(offset_boxes_by_group(boxes, tf.concat(levels, axis=1)), scores, max_iou, count)

    # The levels become rows of one batch, because the kernel's cost is quadratic in a row's length.
    def stack_levels(values: tf.Tensor, fill_value: float) -> tf.Tensor:
        levels = tf.split(values, tf.stack(level_counts), axis=1, num=len(level_counts))
        row_length = tf.reduce_max(level_counts)
        return tf.concat([_pad_rows(level, row_length, fill_value) for level in levels], axis=0)

    scores = _suppress_scores(stack_levels(boxes, 0), stack_levels(scores, PADDING_SCORE), max_iou)
    rows = zip(tf.split(scores, len(level_counts)), level_counts, strict=True)
    return _select_best(tf.concat([level[:, :size] for level, size in rows], axis=1), count)


def soft_nms(
    boxes: tf.Tensor, scores: tf.Tensor, sigma: float, min_score: float, count: int
) -> NMSResult:
    """Gaussian Soft-NMS: each kept box multiplies the other scores by exp(-IoU² / sigma).

    Args:
        boxes: [B, N, 4].
        scores: [B, N], from 0 to 1, or PADDING_SCORE.
        sigma: the width of the Gaussian.
        min_score: a box is dropped once its score has decayed to this.
        count: the size of the result.
    """

    def keep_best(state: tuple[tf.Tensor, ...], _: tf.Tensor) -> tuple[tf.Tensor, ...]:
        remaining = state[0]
        best = tf.argmax(remaining, axis=1, output_type=tf.int32)
        iou = box_ops.iou(batch_gather(boxes, best[:, None]), boxes)
        is_other = 1 - tf.one_hot(best, tf.shape(scores)[1])
        decayed = remaining * is_other * tf.exp(-tf.square(iou) / sigma)
        return tf.reshape(decayed, tf.shape(remaining)), best, tf.reduce_max(remaining, axis=1)

    initial_state = tf.nn.relu(scores), tf.zeros_like(scores[:, 0], tf.int32), scores[:, 0]
    _, index, kept_scores = tf.scan(keep_best, tf.range(count), initial_state)
    kept_scores = tf.where(kept_scores > min_score, kept_scores, PADDING_SCORE)
    return NMSResult(tf.transpose(index), tf.transpose(kept_scores))


def _suppress_scores(boxes: tf.Tensor, scores: tf.Tensor, max_iou: float) -> tf.Tensor:
    """Returns `scores` with PADDING_SCORE for each suppressed box."""
    is_kept = bitmask_nms.find_survivors(boxes, scores, scores > PADDING_SCORE, max_iou)
    return tf.where(is_kept, scores, PADDING_SCORE)


def _select_best(scores: tf.Tensor, count: int) -> NMSResult:
    padded = _pad_rows(scores, tf.maximum(tf.shape(scores)[1], count), PADDING_SCORE)
    scores, index = tf.math.top_k(padded, count)
    return NMSResult(tf.where(scores > PADDING_SCORE, index, 0), scores)


def _pad_rows(values: tf.Tensor, length: tf.Tensor, fill_value: float) -> tf.Tensor:
    """[B, N, ...] -> [B, length, ...]."""
    padding = [[0, 0], [0, length - tf.shape(values)[1]], *[[0, 0]] * (len(values.shape) - 2)]
    return tf.pad(values, padding, constant_values=fill_value)


def _run_greedy_kernel(
    boxes: tf.Tensor, scores: tf.Tensor, max_iou: float, count: int
) -> tuple[tf.Tensor, tf.Tensor]:
    def suppress_image(image: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        index = tf.image.non_max_suppression(*image, count, max_iou, score_threshold=PADDING_SCORE)
        return tf.pad(index, [[0, count - tf.size(index)]]), tf.size(index)

    return tf.map_fn(suppress_image, (boxes, scores), fn_output_signature=(tf.int32, tf.int32))


def _run_litert_kernel(
    boxes: tf.Tensor, scores: tf.Tensor, max_iou: float, count: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """LiteRT has only this form of the greedy kernel, and takes one image."""
    index, valid_count = tf.raw_ops.NonMaxSuppressionV4(
        boxes=boxes[0],
        scores=scores[0],
        max_output_size=count,
        iou_threshold=max_iou,
        score_threshold=PADDING_SCORE,
        pad_to_max_output_size=True,
    )
    return index[None], valid_count[None]
