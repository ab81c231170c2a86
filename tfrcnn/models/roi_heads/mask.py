"""The mask branch of Mask R-CNN (He et al., 2017)."""

from typing import Any

import tensorflow as tf

from tfrcnn import layers
from tfrcnn.layers.base import Features, Layer
from tfrcnn.layers.mask_head import UPSAMPLING
from tfrcnn.layers.proposals import trim_padding
from tfrcnn.models.preprocessing import ImageBatch
from tfrcnn.models.roi_heads.extractors import RoIExtractor
from tfrcnn.ops.masks import BoxMasks, crop_masks
from tfrcnn.ops.sampling import batch_gather, top_k

ROI_COUNT_MULTIPLE = 4


class MaskBranch(Layer):
    """Predicts a mask inside each box."""

    is_weight_scope = False

    def __init__(self, roi_extractor: RoIExtractor, head: layers.MaskHead, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.roi_extractor, self.head = roi_extractor, head
        assert roi_extractor.pooler
        self.mask_size = UPSAMPLING * roi_extractor.pooler.size
        self._is_aligned = roi_extractor.pooler.method != "align_legacy"

    def compute_loss(
        self,
        images: ImageBatch,
        features: Features,
        rois: layers.SampledRoIs,
        masks: BoxMasks,
        max_positive_count: int,
    ) -> tf.Tensor:
        """Returns the binary cross-entropy [B] over the foreground RoIs whose object has a mask."""
        has_mask = (rois.classes > 0) & batch_gather(masks.is_valid, rois.gt_index)
        flags, index = top_k(tf.cast(has_mask, tf.float32), max(max_positive_count, 1))
        has_mask, index = trim_padding(flags > 0, index, multiple=ROI_COUNT_MULTIPLE)
        rois = rois.gather(index, has_mask)
        logits = self._predict_logits(images, features, rois.boxes, rois.classes)
        bitmaps, bitmap_boxes = (batch_gather(field, rois.gt_index) for field in masks[:2])
        targets = crop_masks(bitmaps, bitmap_boxes, rois.boxes, self.mask_size, self._is_aligned)
        losses = tf.nn.sigmoid_cross_entropy_with_logits(targets, logits)
        return layers.masked_mean(tf.reduce_mean(losses, axis=[2, 3]), has_mask)

    def predict_masks(
        self, images: ImageBatch, features: Features, boxes: tf.Tensor, classes: tf.Tensor
    ) -> tf.Tensor:
        """Boxes [B, D, 4] and classes [B, D], 0 in the padding -> probabilities [B, D, m, m]."""
        is_valid, used_boxes, used_classes = trim_padding(
            classes > 0, boxes, classes, multiple=ROI_COUNT_MULTIPLE
        )
        masks = tf.sigmoid(self._predict_logits(images, features, used_boxes, used_classes))
        masks *= tf.cast(is_valid, tf.float32)[..., None, None]
        padding = tf.shape(classes)[1] - tf.shape(is_valid)[1]
        return tf.pad(masks, [[0, 0], [0, padding], [0, 0], [0, 0]])

    def _predict_logits(
        self, images: ImageBatch, features: Features, boxes: tf.Tensor, classes: tf.Tensor
    ) -> tf.Tensor:
        pooled = self.roi_extractor.extract(images, features, boxes)
        logits = self.head(tf.reshape(pooled, [-1, *pooled.shape[2:]]), tf.reshape(classes, [-1]))
        return tf.reshape(logits, [tf.shape(boxes)[0], tf.shape(boxes)[1], *logits.shape[1:]])
