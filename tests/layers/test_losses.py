import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests import reference
from tfrcnn import layers

SEEDS = tf.constant([[0, 0]], tf.int64)
ALL_VALID = tf.ones([1, 63], bool)


def create_scene():
    """Returns three objects, and 63 candidates of which some lie close to them."""
    rng = np.random.default_rng(1)
    objects = reference.random_boxes(rng, 3, min_size=15)
    near = np.repeat(objects, 6, axis=0) + rng.normal(0, 2, (18, 4)).astype(np.float32)
    candidates = np.concatenate([near, reference.random_boxes(rng, 42, min_size=5), objects])
    ground_truth = layers.GroundTruth(
        tf.constant(objects[None]), tf.constant([[2, 1, 2]]), tf.zeros([1, 3], bool)
    )
    return rng, objects, candidates, ground_truth


@pytest.mark.parametrize("normalization", ["code", "paper"])
def test_rpn_loss_matches_the_reference(normalization):
    rng, objects, anchors, ground_truth = create_scene()
    anchors, is_valid = anchors[:60], rng.random(60) < 0.8
    logits, deltas = np.float32(rng.normal(size=60)), np.float32(rng.normal(0, 0.5, (60, 4)))
    matcher = layers.Matcher(0.7, 0.3, low_quality_match_count=1)
    labels = matcher(tf.constant(anchors[None]), tf.constant(is_valid[None]), ground_truth)
    sample = layers.BalancedSampler(256, 0.5)(labels.is_positive, labels.is_negative, SEEDS)
    targets = layers.BoxCoder().encode(objects[labels.gt_index[0]], anchors)
    sampled = (tf.gather(values, sample.index) for values in (logits, deltas, targets))
    actual = layers.RPNLoss(normalization)(*sampled, sample, tf.constant([60 / 3]))

    valid = np.flatnonzero(is_valid)
    ious = np.array([[reference.iou(anchors[i], box) for box in objects] for i in valid])
    class_sum = box_sum = count = 0
    for i, row in zip(valid, ious, strict=True):
        if row.max() >= 0.7 or ((row == ious.max(axis=0)) & (row > 0)).any():
            errors = deltas[i] - reference.encode(objects[row.argmax()], anchors[i])
            box_sum += reference.smooth_l1(errors, sigma=3 if normalization == "code" else 1)
            class_sum, count = class_sum + np.log1p(np.exp(-logits[i])), count + 1
        elif row.max() < 0.3:
            class_sum, count = class_sum + np.log1p(np.exp(logits[i])), count + 1
    assert box_sum and count < len(valid) < 60
    divisors = (count, count) if normalization == "code" else (256, 60 / 3 / 10)
    assert_allclose(np.ravel(actual), np.divide([class_sum, box_sum], divisors), rtol=1e-5)


def test_box_head_loss_matches_the_reference():
    rng, objects, proposals, ground_truth = create_scene()
    matcher = layers.Matcher(0.5, negative_min_iou=0.1)
    rois = matcher.assign_targets(proposals[None], ALL_VALID, ground_truth)
    logits, deltas = np.float32(rng.normal(size=(63, 3))), np.float32(rng.normal(size=(63, 3, 4)))
    losses = layers.BoxHeadLoss()(logits[None], deltas[None], rois, layers.BoxCoder((10, 10, 5, 5)))
    actual = [layers.masked_mean(loss, rois.is_valid) for loss in losses]

    class_losses, box_sum = [], 0
    for i, roi in enumerate(proposals):
        ious = [reference.iou(roi, box) for box in objects]
        label = [2, 1, 2][np.argmax(ious)] if max(ious) >= 0.5 else 0
        if max(ious) >= 0.1:
            class_losses.append(np.log(np.exp(logits[i]).sum()) - logits[i, label])
        if label:
            target = np.divide(
                reference.encode(objects[np.argmax(ious)], roi), [0.1, 0.1, 0.2, 0.2]
            )
            box_sum += reference.smooth_l1(deltas[i, label] - target, sigma=1)
    expected = [np.mean(class_losses), box_sum / len(class_losses)]
    assert_allclose(np.ravel(actual), expected, rtol=1e-5)


def test_hard_example_sampler_takes_the_highest_losses_after_nms():
    rng, _, proposals, ground_truth = create_scene()
    rois = layers.Matcher().assign_targets(proposals[None], ALL_VALID, ground_truth)
    per_roi_loss = rng.random(63, np.float32)
    actual = layers.HardExampleSampler(20)(rois, per_roi_loss[None])
    assert_allclose(actual.boxes[0], proposals[reference.nms(proposals, per_roi_loss, 0.7)[:20]])
