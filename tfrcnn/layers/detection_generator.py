"""Turns the box head's outputs into detections."""

from typing import Any

import tensorflow as tf

from tfrcnn.layers.base import Layer
from tfrcnn.layers.box_coder import BoxCoder
from tfrcnn.layers.proposals import ProposalBatch, count_valid
from tfrcnn.ops import boxes as box_ops
from tfrcnn.ops import nms
from tfrcnn.ops.kernels import target
from tfrcnn.ops.sampling import batch_gather, top_k

MIN_BOX_SIZE = 0.01


class DetectionGenerator(Layer):
    """Decodes every pair of RoI and class above the score threshold, and applies NMS.

    Args:
        box_coder: decodes the deltas. With None the detections are the RoIs themselves.
        min_score: the confidence threshold.
        max_per_image: the number of detections D.
        nms_iou: the threshold of hard NMS.
        soft_sigma: turns on Gaussian Soft-NMS, which ignores `nms_iou`.
        class_agnostic: whether boxes of different classes suppress each other too.
        exclusive_classes: whether an RoI's scores sum to 1, which bounds the candidate count.
        objectness_power: each score is multiplied by its proposal's objectness to this power.
    """

    def __init__(
        self,
        box_coder: BoxCoder | None,
        min_score: float = 0.05,
        max_per_image: int = 100,
        nms_iou: float = 0.5,
        soft_sigma: float | None = None,
        class_agnostic: bool = False,
        exclusive_classes: bool = True,
        objectness_power: float = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.box_coder, self.min_score, self.max_per_image = box_coder, min_score, max_per_image
        self.nms_iou, self.soft_sigma = nms_iou, soft_sigma
        self.class_agnostic, self.exclusive_classes = class_agnostic, exclusive_classes
        self.objectness_power = objectness_power

    def call(
        self, scores: tf.Tensor, deltas: tf.Tensor, rois: ProposalBatch, image_sizes: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Takes scores [B, R, K + 1], deltas [B, R, K + 1 or 1, 4] and `image_sizes` [B, 2].

        Returns "boxes" [B, D, 4], "scores" and "classes" [B, D], and their "count" [B]. The rows
        after the count are zero.
        """
        if self.objectness_power and rois.objectness is not None:
            scores *= rois.objectness[:, : tf.shape(scores)[1], None] ** self.objectness_power
        is_candidate = rois.is_valid[..., None] & (tf.range(scores.shape[-1]) > 0)
        scores = tf.where(is_candidate, scores, 0.0)
        is_per_class = not self.class_agnostic and not self.soft_sigma
        if is_per_class and target.get_kernel_target() == "xla":
            result, boxes, classes = self._nms_by_class(scores, deltas, rois.boxes, image_sizes)
        else:
            result, boxes, classes = self._nms_on_pairs(scores, deltas, rois.boxes, image_sizes)
        return {
            "boxes": result.gather(boxes),
            "scores": tf.nn.relu(result.scores),
            "classes": result.gather(classes),
            "count": count_valid(result.is_valid),
        }

    def offset_boxes_by_class(self, boxes: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
        """Moves boxes [B, N, 4] so that only those overlap that may suppress each other."""
        return boxes if self.class_agnostic else nms.offset_boxes_by_group(boxes, classes)

    def _nms_on_pairs(
        self, scores: tf.Tensor, deltas: tf.Tensor, rois: tf.Tensor, image_sizes: tf.Tensor
    ) -> tuple[nms.NMSResult, tf.Tensor, tf.Tensor]:
        """One NMS for each image, on the pairs of RoI and class that can pass the threshold."""
        batch_size, output_count = tf.shape(scores)[0], scores.shape[-1]
        flat_scores = tf.reshape(scores, [batch_size, -1])
        if target.is_compiled():
            is_bounded = self.exclusive_classes and self.min_score > 0
            pairs_per_roi = int(1 / self.min_score) if is_bounded else output_count
            pair_count = tf.shape(scores)[1] * min(pairs_per_roi, output_count - 1)
        else:
            pair_count = tf.maximum(tf.reduce_max(count_valid(flat_scores > self.min_score)), 1)
        flat_scores, pairs = top_k(flat_scores, pair_count)
        roi_index, classes = pairs // output_count, pairs % output_count
        delta_index = roi_index if deltas.shape[2] == 1 else pairs
        boxes, flat_scores = self._decode(
            flat_scores,
            batch_gather(tf.reshape(deltas, [batch_size, -1, 4]), delta_index),
            batch_gather(rois, roi_index),
            image_sizes[:, None],
        )
        offset_boxes, count = self.offset_boxes_by_class(boxes, classes), self.max_per_image
        if self.soft_sigma:
            result = nms.soft_nms(offset_boxes, flat_scores, self.soft_sigma, self.min_score, count)
        else:
            result = nms.nms(offset_boxes, flat_scores, self.nms_iou, count)
        return result, boxes, classes

    def _nms_by_class(
        self, scores: tf.Tensor, deltas: tf.Tensor, rois: tf.Tensor, image_sizes: tf.Tensor
    ) -> tuple[nms.NMSResult, tf.Tensor, tf.Tensor]:
        """One NMS for each image and class: K small IoU matrices instead of one large one."""
        batch_size, roi_count, class_count = (
            tf.shape(scores)[0],
            tf.shape(scores)[1],
            scores.shape[2] - 1,
        )
        deltas = deltas if deltas.shape[2] == 1 else deltas[:, :, 1:]
        boxes, scores = self._decode(
            tf.transpose(scores[..., 1:], [0, 2, 1]),
            tf.transpose(deltas, [0, 2, 1, 3]),
            rois[:, None],
            image_sizes[:, None, None],
        )
        boxes = tf.broadcast_to(boxes, [batch_size, class_count, roi_count, 4])
        boxes, count = tf.reshape(boxes, [-1, roi_count, 4]), self.max_per_image
        by_class = nms.nms(boxes, tf.reshape(scores, [-1, roi_count]), self.nms_iou, count)
        top_scores, index = top_k(tf.reshape(by_class.scores, [batch_size, -1]), count)
        boxes = tf.reshape(by_class.gather(boxes), [batch_size, -1, 4])
        classes = tf.tile(tf.range(class_count * count)[None] // count + 1, [batch_size, 1])
        return nms.NMSResult(index, top_scores), boxes, classes

    def _decode(
        self, scores: tf.Tensor, deltas: tf.Tensor, rois: tf.Tensor, image_sizes: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the clipped boxes, and the scores with padding for those that do not count."""
        boxes = self.box_coder.decode(deltas, rois) if self.box_coder else rois
        boxes = box_ops.clip(boxes, image_sizes)
        has_area = tf.reduce_all(box_ops.get_box_sizes(boxes) >= MIN_BOX_SIZE, axis=-1)
        return boxes, tf.where(has_area & (scores > self.min_score), scores, nms.PADDING_SCORE)
