"""The region proposal network of Faster R-CNN (Ren et al., 2015)."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrcnn import layers
from tfrcnn.layers.base import Features, Losses
from tfrcnn.layers.matcher import replace_invalid_boxes
from tfrcnn.layers.proposals import ProposalBatch, count_valid
from tfrcnn.models.preprocessing import ImageBatch
from tfrcnn.models.proposal_generators.base import ProposalGenerator
from tfrcnn.ops import boxes as box_ops
from tfrcnn.ops.matching import GroundTruth
from tfrcnn.ops.nms import PADDING_SCORE
from tfrcnn.ops.sampling import batch_gather


class RegionProposalNetwork(ProposalGenerator):
    """Scores and refines anchors. Its losses are "rpn_class" and "rpn_box".

    Args:
        in_features: the feature maps that `head` runs on, in the order of the anchors' strides.
        ignore_border_anchors: whether anchors that cross the image border are left out of the loss.
        mask_padding: whether anchors in the padding are left out. torchvision keeps them.
    """

    def __init__(
        self,
        in_features: Sequence[str],
        anchor_generator: layers.AnchorGenerator,
        head: layers.RPNHead,
        proposal_layer: layers.ProposalLayer,
        matcher: layers.Matcher,
        sampler: layers.BalancedSampler,
        rpn_loss: layers.RPNLoss,
        ignore_border_anchors: bool = False,
        mask_padding: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.in_features, self.anchor_generator = tuple(in_features), anchor_generator
        self.head, self.proposal_layer = head, proposal_layer
        self.matcher, self.sampler, self.rpn_loss = matcher, sampler, rpn_loss
        self.ignore_border_anchors, self.mask_padding = ignore_border_anchors, mask_padding

    def generate_proposals(
        self, images: ImageBatch, features: Features, precomputed: tf.Tensor | None = None
    ) -> ProposalBatch:
        return self.proposal_layer(
            *self.predict_anchors(images, features), images.sizes, training=False
        )

    def compute_losses(
        self,
        images: ImageBatch,
        features: Features,
        ground_truth: GroundTruth,
        seeds: tf.Tensor,
        precomputed: tf.Tensor | None = None,
    ) -> tuple[ProposalBatch, Losses]:
        logits, deltas, anchors = self.predict_anchors(images, features)
        proposals = self.proposal_layer(logits, deltas, anchors, images.sizes, training=True)
        if not self.trainable:
            return proposals, {}

        anchors = tf.concat(anchors, axis=0)
        is_valid = inside_image_mask = tf.concat(logits, axis=1) != PADDING_SCORE
        if self.ignore_border_anchors:
            clipped = box_ops.clip(anchors[None], images.sizes[:, None])
            is_valid &= tf.reduce_all(clipped == anchors, axis=-1)
        labels = self.matcher(anchors[None], is_valid, ground_truth)
        sample = self.sampler(labels.is_positive, labels.is_negative, seeds)
        gt_boxes = batch_gather(ground_truth.boxes, batch_gather(labels.gt_index, sample.index))
        target_deltas = box_ops.encode(
            replace_invalid_boxes(gt_boxes, sample.is_positive), tf.gather(anchors, sample.index)
        )
        levels = [features[name] for name in self.in_features]
        outputs = self.head.predict_sampled_anchors(levels, sample.index)
        anchor_counts = tf.cast(count_valid(inside_image_mask), tf.float32)
        class_loss, box_loss = self.rpn_loss(
            *outputs, target_deltas, sample, anchor_counts / self.head.anchors_per_location
        )
        return proposals, {"rpn_class": class_loss, "rpn_box": box_loss}

    def predict_anchors(
        self, images: ImageBatch, features: Features
    ) -> tuple[list[tf.Tensor], list[tf.Tensor], list[tf.Tensor]]:
        """Returns for each level the logits [B, A], deltas [B, A, 4] and anchors [A, 4]."""
        levels = [features[name] for name in self.in_features]
        anchors = self.anchor_generator(levels, images.padded_size)
        logits, deltas = map(list, zip(*map(self.head, levels), strict=True))
        if self.mask_padding:
            masks = self.anchor_generator.compute_valid_masks(anchors, images.sizes)
            logits = [tf.where(*pair, PADDING_SCORE) for pair in zip(masks, logits, strict=True)]
        return logits, deltas, anchors
