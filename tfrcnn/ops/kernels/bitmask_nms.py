"""Greedy NMS as a fixed-point iteration on a bit matrix, with no sort and no loop over boxes.

A box survives if no surviving box with a higher score overlaps it. Applying that rule to all boxes
at once settles at least the best unsettled box, and in practice all of them within 10 to 20 rounds.
"""

import numpy as np
import tensorflow as tf

from tfrcnn.ops import boxes as box_ops

WORD_BITS = 32
BIT_VALUES = (np.uint32(1) << np.arange(WORD_BITS, dtype=np.uint32)).view(np.int32)
ROUNDS_PER_CHECK = 8  # each check for convergence makes a GPU wait for the host


def find_survivors(
    boxes: tf.Tensor, scores: tf.Tensor, is_valid: tf.Tensor, max_iou: float
) -> tf.Tensor:
    """Returns which boxes [B, N] survive. Of two equal scores, the lower index wins.

    Args:
        boxes: [B, N, 4], in any order.
        scores: [B, N].
        is_valid: [B, N], false for boxes that take no part.
        max_iou: a box with a higher IoU is suppressed.
    """
    box_count = tf.shape(scores)[1]
    padding = [[0, 0], [0, -box_count % WORD_BITS]]
    is_valid = tf.pad(is_valid, padding)
    suppressors = _compute_suppressors(
        tf.pad(boxes, [*padding, [0, 0]]), tf.pad(scores, padding), max_iou
    )

    def run_rounds(is_kept: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        for _ in range(ROUNDS_PER_CHECK):
            was_kept, kept_words = is_kept, _pack_bits(_split_into_words(is_kept[..., None]))
            is_suppressed = tf.reduce_any(tf.bitwise.bitwise_and(suppressors, kept_words) != 0, 1)
            is_kept = is_valid & ~is_suppressed
        return tf.ensure_shape(is_kept, is_valid.shape), tf.reduce_any(is_kept != was_kept)

    is_kept, _ = tf.while_loop(lambda _, has_changed: has_changed, run_rounds, (is_valid, True))
    return is_kept[:, :box_count]


def _compute_suppressors(boxes: tf.Tensor, scores: tf.Tensor, max_iou: float) -> tf.Tensor:
    """Returns int32 [B, N / 32, N]: for each box, a bit for each box that would suppress it."""
    index = tf.range(tf.shape(scores)[1])
    other_scores, scores = _split_into_words(scores[..., None]), scores[:, None, None]
    has_lower_index = _split_into_words(index[None, :, None]) < index
    has_priority = (other_scores > scores) | ((other_scores == scores) & has_lower_index)
    iou = box_ops.iou(_split_into_words(boxes)[..., None, :], boxes[:, None, None])
    return _pack_bits(has_priority & (iou > max_iou))


def _split_into_words(values: tf.Tensor) -> tf.Tensor:
    """[B, N, C] -> [B, N / 32, 32, C]."""
    return tf.reshape(values, [tf.shape(values)[0], -1, WORD_BITS, values.shape[-1]])


def _pack_bits(bits: tf.Tensor) -> tf.Tensor:
    """Booleans [..., 32, C] -> int32 [..., C]."""
    return tf.reduce_sum(tf.where(bits, BIT_VALUES[:, None], 0), axis=-2)
