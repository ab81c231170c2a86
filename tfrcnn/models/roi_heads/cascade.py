"""Cascade R-CNN (Cai and Vasconcelos, 2018)."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrcnn import layers
from tfrcnn.layers.base import Features, Losses
from tfrcnn.models.preprocessing import ImageBatch
from tfrcnn.models.roi_heads.standard import StandardRoIHeads
from tfrcnn.ops import boxes as box_ops
from tfrcnn.ops.matching import GroundTruth


class CascadeRoIHeads(StandardRoIHeads):
    """Each stage refines the boxes of the one before, and trains at a higher IoU threshold.

    The arguments of `StandardRoIHeads` describe the first stage. The detection generator decodes
    the last stage's deltas, with the mean score of all stages. The losses are sums over the stages.

    Args:
        later_heads: the class-agnostic box head of each further stage.
        later_coders: their box coders.
        later_matchers: their matchers.
    """

    def __init__(
        self,
        later_heads: Sequence[layers.BoxHead],
        later_coders: Sequence[layers.BoxCoder],
        later_matchers: Sequence[layers.Matcher],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.later_heads, self.later_coders = list(later_heads), list(later_coders)
        self.later_matchers = list(later_matchers)

    def compute_box_losses(
        self,
        images: ImageBatch,
        features: Features,
        rois: layers.SampledRoIs,
        ground_truth: GroundTruth,
        dropout_seeds: tf.Tensor | None,
    ) -> Losses:
        stages, is_valid = self._list_stages(), rois.is_valid
        class_loss = box_loss = 0.0
        for index, (head, box_coder) in enumerate(stages):
            pooled = self.roi_extractor.extract(images, features, rois.boxes, training=True)
            logits, deltas = head(_scale_gradient(pooled, 1 / len(stages)), dropout_seeds)
            class_losses, box_losses = self.box_loss(logits, deltas, rois, box_coder)
            class_loss += layers.masked_mean(class_losses, rois.is_valid)
            box_loss += layers.masked_mean(box_losses, rois.is_valid)
            if index < len(self.later_matchers):
                boxes = _refine_boxes(rois.boxes, deltas, box_coder, images.sizes)
                is_valid &= tf.reduce_all(box_ops.get_box_sizes(boxes) > 0, axis=-1)
                rois = self.later_matchers[index].assign_targets(boxes, is_valid, ground_truth)
        return {"head_class": class_loss, "head_box": box_loss}

    def predict_boxes(
        self, images: ImageBatch, features: Features, rois: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        stages, scores = self._list_stages(), []
        for index, (head, box_coder) in enumerate(stages):
            logits, deltas = head(self.roi_extractor.extract(images, features, rois))
            scores.append(tf.nn.softmax(logits))
            if index < len(self.later_heads):
                rois = _refine_boxes(rois, deltas, box_coder, images.sizes)
        return sum(scores) / len(scores), deltas, rois

    def _list_stages(self) -> list[tuple[layers.BoxHead, layers.BoxCoder]]:
        later_stages = zip(self.later_heads, self.later_coders, strict=True)
        return [(self.box_head, self.box_coder), *later_stages]


def _refine_boxes(
    boxes: tf.Tensor, deltas: tf.Tensor, box_coder: layers.BoxCoder, image_sizes: tf.Tensor
) -> tf.Tensor:
    refined = box_coder.decode(tf.stop_gradient(tf.squeeze(deltas, 2)), boxes)
    return box_ops.clip(refined, image_sizes[:, None])


def _scale_gradient(tensor: tf.Tensor, scale: float) -> tf.Tensor:
    """Returns `tensor` with a scaled gradient, so that the stages together weigh as one head."""
    constant = tf.stop_gradient(tensor)
    return constant + (tensor - constant) * scale
