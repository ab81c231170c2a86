"""Matches anchors or proposals with the ground-truth boxes that they overlap."""

from typing import NamedTuple

import tensorflow as tf

from tfrcnn.ops import boxes as box_ops
from tfrcnn.ops.masks import BoxMasks

# Ground-truth boxes per pass. It bounds the memory where 2,000 of them meet 200,000 anchors.
CHUNK_SIZE = 64
IGNORED_AREA_FRACTION = 0.5


class GroundTruth(NamedTuple):
    boxes: tf.Tensor  # [B, G, 4]
    classes: tf.Tensor  # [B, G], 0 in the padding
    ignored: tf.Tensor  # [B, G], an area where nothing counts as background
    masks: BoxMasks | None = None

    @property
    def is_foreground(self) -> tf.Tensor:
        return (self.classes > 0) & ~self.ignored


class Match(NamedTuple):
    """For each candidate, [B, N]."""

    iou: tf.Tensor  # with the object that it overlaps most
    gt_index: tf.Tensor  # of that object
    is_low_quality_match: tf.Tensor  # it is among some object's `best_count` best candidates
    is_ignored: tf.Tensor  # it lies mostly inside an ignored area


def match(
    candidates: tf.Tensor, is_valid: tf.Tensor, ground_truth: GroundTruth, best_count: int = 1
) -> Match:
    """Matches `candidates` [B or 1, N, 4]. Those that are not `is_valid` [B, N] overlap nothing."""
    candidates = tf.where(is_valid[..., None], candidates, 0.0)[:, None]
    chunks = [
        _split_into_chunks(field)
        for field in (ground_truth.boxes, ground_truth.is_foreground, ground_truth.ignored)
    ]

    def merge_chunk(chunk_index: tf.Tensor, merged: Match) -> tuple[tf.Tensor, Match]:
        boxes, is_foreground, ignored = (tf.gather(field, chunk_index) for field in chunks)
        chunk = _match_chunk(candidates, boxes, is_foreground, ignored, best_count)
        gt_index = chunk.gt_index + chunk_index * CHUNK_SIZE
        return chunk_index + 1, Match(
            tf.maximum(chunk.iou, merged.iou),
            tf.where(chunk.iou > merged.iou, gt_index, merged.gt_index),
            chunk.is_low_quality_match | merged.is_low_quality_match,
            chunk.is_ignored | merged.is_ignored,
        )

    false = tf.zeros_like(is_valid)
    unmatched = Match(tf.cast(false, tf.float32), tf.cast(false, tf.int32), false, false)
    # XLA knows the trip count from the shape, so the loop never waits for the host.
    chunk_count = tf.shape(chunks[0])[0]
    return tf.while_loop(
        lambda chunk_index, _: chunk_index < chunk_count,
        merge_chunk,
        (tf.constant(0), unmatched),
        shape_invariants=(tf.TensorShape([]), Match(*[tf.TensorShape([None, None])] * 4)),
        parallel_iterations=1,
    )[1]


def _match_chunk(
    candidates: tf.Tensor,
    gt_boxes: tf.Tensor,
    is_foreground: tf.Tensor,
    ignored: tf.Tensor,
    best_count: int,
) -> Match:
    """Matches `candidates` [B, 1, N, 4] with all of `gt_boxes` [B, G, 4] at once."""
    gt_boxes = gt_boxes[:, :, None]
    iou = box_ops.iou(gt_boxes, candidates) * tf.cast(is_foreground, tf.float32)[..., None]
    if best_count == 1:  # much faster than top-k
        best_iou = tf.reduce_max(iou, axis=2, keepdims=True)
    else:
        best_iou = tf.math.top_k(iou, tf.minimum(best_count, tf.shape(iou)[2])).values[..., -1:]
    intersection = box_ops.intersection(gt_boxes, candidates)
    is_covered = intersection > IGNORED_AREA_FRACTION * box_ops.area(candidates)
    return Match(
        iou=tf.reduce_max(iou, axis=1),
        gt_index=tf.argmax(iou, axis=1, output_type=tf.int32),
        is_low_quality_match=tf.reduce_any((iou >= best_iou) & (iou > 0), axis=1),
        is_ignored=tf.reduce_any(is_covered & ignored[..., None], axis=1),
    )


def _split_into_chunks(values: tf.Tensor) -> tf.Tensor:
    """[B, G, ...] -> [chunks, B, at most CHUNK_SIZE, ...], padded with zeros. G may be 0."""
    batch_size, count = tf.shape(values)[0], tf.shape(values)[1]
    chunk_size = tf.clip_by_value(count, 1, CHUNK_SIZE)
    chunk_count = tf.maximum(-(-count // chunk_size), 1)
    row_shape = values.shape[2:].as_list()
    padding = [[0, 0], [0, chunk_count * chunk_size - count]] + [[0, 0]] * len(row_shape)
    chunks = tf.reshape(tf.pad(values, padding), [batch_size, chunk_count, chunk_size, *row_shape])
    return tf.transpose(chunks, [1, 0, *range(2, 3 + len(row_shape))])
