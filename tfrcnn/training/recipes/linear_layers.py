"""The last stages of R-CNN and SPPnet: an SVM and a ridge regression for each class."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrcnn.config import SVMConfig
from tfrcnn.data.images.pil_io import open_rgb
from tfrcnn.data.records.reader import Records
from tfrcnn.layers import Dense
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.ops import boxes as box_ops
from tfrcnn.training.datasets import get_object_mask
from tfrcnn.training.recipes.svm import HardNegativeSVM, LinearModel, ReservoirSampler
from tfrcnn.utils.progress import track_progress

logger = logging.getLogger(__name__)

# For each of the positives, the negatives and the regression examples, over all classes.
MAX_CACHE_BYTES = 2**30
TARGET_MEAN_NORM = 20
NEGATIVE_IOU = 0.3
PROPOSALS_PER_IMAGE_FOR_NORM = 8


class RoIFeatures(NamedTuple):
    """The RoIs of one image: its G ground-truth boxes, then its proposals."""

    boxes: np.ndarray  # [N, 4]
    pooled: np.ndarray  # [N, inputs of the box head]
    hidden: np.ndarray  # [N, units of its last hidden layer]
    gt_classes: np.ndarray  # [G]
    ious: np.ndarray  # [N, G]
    is_ignored: np.ndarray  # [N]: overlaps a crowd, or a difficult object that is left out


def fit_linear_layers(model: GeneralizedRCNN, records: Records) -> None:
    """Sets the box head's `scores` and `deltas`, in two passes over the records."""
    config, box_head = model.config.svm, model.roi_heads.box_head
    rng, extractor = np.random.default_rng(model.config.train.seed), _Extractor(model, records)
    labels = range(1, len(model.class_names) + 1)
    svm_capacity, ridge_capacity = (
        max(MAX_CACHE_BYTES // (tf.float32.size * layer.kernel.shape[0] * len(labels)), 1)
        for layer in (box_head.scores, box_head.deltas)
    )

    positives, norms = {label: ReservoirSampler(svm_capacity, rng) for label in labels}, []
    for rois in extractor.iterate_images(PROPOSALS_PER_IMAGE_FOR_NORM, "Reading the objects"):
        norms.append([np.linalg.norm(x, axis=1).mean() for x in (rois.pooled, rois.hidden)])
        for label, features in zip(rois.gt_classes, rois.hidden, strict=False):
            positives[label].add(features)
    pooled_scale, hidden_scale = TARGET_MEAN_NORM / np.maximum(np.mean(norms, axis=0), 1e-6)

    svms = [
        HardNegativeSVM(positives.pop(label).to_array(), hidden_scale, config.cost, svm_capacity)
        for label in labels
    ]
    examples = {label: ReservoirSampler(ridge_capacity, rng) for label in labels}
    proposal_count = model.config.proposals.train_after_nms
    for rois in extractor.iterate_images(proposal_count, "Mining hard negatives"):
        for label, svm in zip(labels, svms, strict=True):
            best_ious = rois.ious[:, rois.gt_classes == label].max(axis=1, initial=0)
            svm.mine_negatives(rois.hidden[(best_ious < NEGATIVE_IOU) & ~rois.is_ignored])
        for label, example in _iterate_regression_examples(rois, config):
            examples[label].add(example)

    _assign_weights(box_head.scores, [svm.compute_weights() for svm in svms])
    ridges = [_fit_ridge(examples.pop(label).to_array(), pooled_scale, config) for label in labels]
    _assign_weights(box_head.deltas, ridges)


class _Extractor:
    """Extracts the features of each record's ground-truth boxes and proposals."""

    def __init__(self, model: GeneralizedRCNN, records: Records) -> None:
        self._config, self._records = model.config, records
        signature = [tf.TensorSpec([1, None, None, 3], tf.uint8), tf.TensorSpec([1, None, 4])]
        self._extract_features = tf.function(
            model.extract_roi_features, input_signature=signature, autograph=False
        )

    def iterate_images(self, proposal_count: int, description: str) -> Iterator[RoIFeatures]:
        logger.info("%s.", description)
        high_bit_depth = self._config.image.high_bit_depth
        for index, image in enumerate(track_progress(self._records.annotations, description)):
            assert image.proposals is not None
            is_object = get_object_mask(image, self._config.train.use_difficult)
            boxes = np.concatenate([image.boxes[is_object], image.proposals[:proposal_count]])
            if not len(boxes):
                continue
            encoded = self._records.read_image(index)
            rgb = open_rgb(encoded, upright=False, high_bit_depth=high_bit_depth)
            pooled, hidden = map(np.asarray, self._extract_features(rgb[None], boxes[None]))
            ious = box_ops.iou(boxes[:, None], image.boxes[None]).numpy()
            is_ignored = (ious[:, ~is_object] >= NEGATIVE_IOU).any(axis=1)
            gt_classes = image.classes[is_object]
            yield RoIFeatures(boxes, pooled, hidden, gt_classes, ious[:, is_object], is_ignored)


def _iterate_regression_examples(
    rois: RoIFeatures, config: SVMConfig
) -> Iterator[tuple[int, np.ndarray]]:
    """For each RoI that matches an object, yields its class, and its features and four deltas."""
    if len(rois.gt_classes):
        indices = np.flatnonzero(rois.ious.max(axis=1) > config.ridge_iou)
        gt_indices = rois.ious[indices].argmax(axis=1)
        deltas = box_ops.encode(rois.boxes[gt_indices], rois.boxes[indices], box_ops.HEAD_WEIGHTS)
        examples = np.hstack([rois.pooled[indices], deltas])
        yield from zip(rois.gt_classes[gt_indices], examples, strict=True)


def _fit_ridge(examples: np.ndarray, scale: float, config: SVMConfig) -> LinearModel:
    """Returns the kernel [inputs, 4] and the bias [4], for unscaled features."""
    from sklearn.linear_model import Ridge

    if not len(examples):
        return 0, 0
    ridge = Ridge(config.ridge_lambda / scale**2).fit(examples[:, :-4], examples[:, -4:])
    return ridge.coef_.T, ridge.intercept_


def _assign_weights(layer: Dense, class_models: list[LinearModel]) -> None:
    """Sets a layer from each class's kernel and bias. Those of the background are zero."""
    label_count = len(class_models) + 1
    kernel = np.zeros([layer.kernel.shape[0], label_count, layer.units // label_count])
    bias = np.zeros(kernel.shape[1:])
    for label, class_model in enumerate(class_models, start=1):
        kernel[:, label], bias[label] = class_model
    layer.kernel.assign(kernel.reshape(layer.kernel.shape))
    layer.bias.assign(bias.ravel())
