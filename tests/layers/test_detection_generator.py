import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests import reference
from tfrcnn import layers
from tfrcnn.ops.kernels.target import use_kernel_target


@pytest.mark.parametrize("target", ["cpu", "litert", "xla"])
@pytest.mark.parametrize(("count", "min_score"), [(2, 0.05), (30, 0), (30, 0.3)])
def test_detections_are_the_nms_of_all_candidates(target, count, min_score):
    # 100 near-duplicates of one object outscore every other candidate.
    rng = np.random.default_rng(count)
    duplicates = np.float32([10, 10, 50, 50] + rng.normal(0, 0.5, (100, 4)))
    rois = np.concatenate([duplicates, reference.random_boxes(rng, 60, min_size=5)])
    logits = np.float32(rng.normal(size=(160, 5)))
    logits[:100, 1] += 9
    scores = tf.nn.softmax(logits).numpy()
    expected = sorted(
        (-scores[i, k], k, *rois[i])
        for k in range(1, 5)
        for i in reference.nms(rois, scores[:, k], 0.5)
        if scores[i, k] > min_score
    )[:count]

    layer = layers.DetectionGenerator(layers.BoxCoder(), min_score, count, nms_iou=0.5)
    proposals = layers.ProposalBatch(tf.constant(rois[None]), tf.ones([1, 160], bool))
    generate = tf.function(layer.__call__, jit_compile=target == "xla", autograph=False)
    with use_kernel_target(target):
        outputs = generate(
            scores[None], tf.zeros([1, 160, 5, 4]), proposals, tf.constant([[999, 999]])
        )
    actual = np.column_stack([-outputs["scores"][0], outputs["classes"][0], outputs["boxes"][0]])
    assert outputs["count"][0] == len(expected)
    assert_allclose(actual[: len(expected)], np.maximum(expected, [-1, 0, 0, 0, 0, 0]), atol=1e-4)


@pytest.mark.parametrize(("power", "expected"), [(0, [0.9, 0.8]), (0.5, [0.8 * 0.9, 0.9 * 0.5])])
def test_scores_are_weighted_by_objectness(power, expected):
    rois, objectness = (
        tf.constant([[[0.0, 0, 9, 9], [20, 20, 29, 29]]]),
        tf.constant([[0.25, 0.81]]),
    )
    layer = layers.DetectionGenerator(None, max_per_image=2, objectness_power=power)
    proposals = layers.ProposalBatch(rois, tf.ones([1, 2], bool), objectness)
    scores = tf.constant([[[0.1, 0.9], [0.2, 0.8]]])
    outputs = layer(scores, tf.zeros([1, 2, 2, 4]), proposals, tf.constant([[99, 99]]))
    assert_allclose(outputs["scores"][0], expected, rtol=1e-6)
