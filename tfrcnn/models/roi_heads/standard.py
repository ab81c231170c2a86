"""One box head, and optionally a mask branch."""

from typing import Any

import tensorflow as tf

from tfrcnn import layers
from tfrcnn.layers.base import Features, Losses
from tfrcnn.layers.proposals import ProposalBatch, trim_padding
from tfrcnn.models.preprocessing import ImageBatch
from tfrcnn.models.roi_heads.base import BOX_OUTPUT_SPECS, OutputSpec, RoIHeads
from tfrcnn.models.roi_heads.extractors import RoIExtractor
from tfrcnn.models.roi_heads.mask import MaskBranch
from tfrcnn.ops.matching import GroundTruth


class StandardRoIHeads(RoIHeads):
    """The RoI heads of R-CNN to Mask R-CNN. Their losses are "head_class", "head_box" and "mask".

    Args:
        sigmoid_scores: whether the logits are the margins of one SVM per class, not a softmax's.
    """

    def __init__(
        self,
        roi_extractor: RoIExtractor,
        box_head: layers.BoxHead,
        box_coder: layers.BoxCoder,
        matcher: layers.Matcher,
        sampler: layers.BalancedSampler | layers.HardExampleSampler,
        box_loss: layers.BoxHeadLoss,
        detection_generator: layers.DetectionGenerator,
        mask_branch: MaskBranch | None = None,
        sigmoid_scores: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.roi_extractor, self.box_head, self.box_coder = roi_extractor, box_head, box_coder
        self.matcher, self.sampler, self.box_loss = matcher, sampler, box_loss
        self.detection_generator, self.mask_branch = detection_generator, mask_branch
        self.sigmoid_scores, self.in_features = sigmoid_scores, roi_extractor.in_features
        masks = {"masks": OutputSpec((mask_branch.mask_size,) * 2)} if mask_branch else {}
        self.output_specs = BOX_OUTPUT_SPECS | masks

    def compute_losses(
        self,
        images: ImageBatch,
        features: Features,
        proposals: ProposalBatch,
        ground_truth: GroundTruth,
        seeds: tf.Tensor,
        training: bool = True,
    ) -> Losses:
        rois = self.sample_rois(images, features, proposals, ground_truth, seeds)
        dropout_seeds = seeds if training else None
        losses = self.compute_box_losses(images, features, rois, ground_truth, dropout_seeds)
        if self.mask_branch and ground_truth.masks:
            losses["mask"] = self.mask_branch.compute_loss(
                images, features, rois, ground_truth.masks, self.sampler.max_positive_count
            )
        return losses

    def predict_detections(
        self, images: ImageBatch, features: Features, proposals: ProposalBatch
    ) -> dict[str, tf.Tensor]:
        is_valid, boxes = trim_padding(proposals.is_valid, proposals.boxes)
        scores, deltas, boxes = self.predict_boxes(images, features, boxes)
        rois = proposals._replace(boxes=boxes, is_valid=is_valid)
        detections = self.detection_generator(scores, deltas, rois, images.sizes)
        if self.mask_branch:
            detections["masks"] = self.mask_branch.predict_masks(
                images, features, detections["boxes"], detections["classes"]
            )
        return detections

    def sample_rois(
        self,
        images: ImageBatch,
        features: Features,
        proposals: ProposalBatch,
        ground_truth: GroundTruth,
        seeds: tf.Tensor,
    ) -> layers.SampledRoIs:
        """Returns the RoIs [B, S] to train on. The ground-truth boxes are candidates too."""
        rois = self.matcher.assign_targets(
            tf.concat([proposals.boxes, ground_truth.boxes], axis=1),
            tf.concat([proposals.is_valid, ground_truth.is_foreground], axis=1),
            ground_truth,
        )
        if isinstance(self.sampler, layers.HardExampleSampler):
            logits, deltas = self.box_head(self.roi_extractor.extract(images, features, rois.boxes))
            return self.sampler(rois, sum(self.box_loss(logits, deltas, rois, self.box_coder)))
        is_foreground = rois.classes > 0
        sample = self.sampler(is_foreground, rois.is_valid & ~is_foreground, seeds)
        return rois.gather(sample.index, sample.is_valid)

    def compute_box_losses(
        self,
        images: ImageBatch,
        features: Features,
        rois: layers.SampledRoIs,
        ground_truth: GroundTruth,
        dropout_seeds: tf.Tensor | None,
    ) -> Losses:
        pooled = self.roi_extractor.extract(images, features, rois.boxes, training=True)
        logits, deltas = self.box_head(pooled, dropout_seeds)
        per_roi_losses = self.box_loss(logits, deltas, rois, self.box_coder)
        class_loss, box_loss = (layers.masked_mean(loss, rois.is_valid) for loss in per_roi_losses)
        return {"head_class": class_loss, "head_box": box_loss}

    def predict_boxes(
        self, images: ImageBatch, features: Features, rois: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns scores [B, R, K + 1], deltas, and the boxes [B, R, 4] that the deltas refine."""
        logits, deltas = self.box_head(self.roi_extractor.extract(images, features, rois))
        return (tf.sigmoid if self.sigmoid_scores else tf.nn.softmax)(logits), deltas, rois
