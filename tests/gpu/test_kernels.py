"""Each kernel on a GPU, compiled and uncompiled, against the CPU's uncompiled kernel."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests import reference
from tests.ops.helpers import draw_features_and_rois
from tfrcnn.ops import nms, roi_pooling
from tfrcnn.ops.kernels.target import use_kernel_target
from tfrcnn.ops.matching import GroundTruth, match
from tfrcnn.ops.sampling import random_uniform, sample_balanced

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.parametrize("xla", [False, True], ids=["uncompiled", "xla"]),
]
POOLING_FUNCTIONS = {
    "align": partial(roi_pooling.roi_align, aligned=True),
    "crop_max": roi_pooling.crop_and_max_pool,
    "max": partial(roi_pooling.roi_max_pool, max_roi_size=256),
}


def run_on_gpu_and_cpu(function, inputs, xla):
    """Returns pairs of each output on the GPU and on the CPU."""
    with tf.device("GPU:0"):
        actual = tf.function(function, jit_compile=xla, autograph=False)(*inputs)
    with tf.device("CPU:0"), use_kernel_target("cpu"):
        expected = tf.function(function, autograph=False)(*inputs)
    return zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True)


def test_nms_by_level(xla):
    rng = np.random.default_rng(0)
    # Integer coordinates keep every IoU away from the threshold by more than a rounding error.
    boxes = np.stack([reference.random_boxes(rng, 3000, min_size=10).round() for _ in range(2)])
    scores = np.float32(rng.permutation(6000).reshape(2, -1))
    scores[:, ::7] = nms.PADDING_SCORE

    def suppress(boxes, scores):
        return nms.nms_by_level(boxes, scores, [2000, 900, 100], 0.60001, 1000)

    for actual, expected in run_on_gpu_and_cpu(suppress, [boxes, scores], xla):
        assert_array_equal(actual, expected)


def test_matching_and_sampling(xla):
    rng = np.random.default_rng(0)
    anchors = reference.random_boxes(rng, 20_000, min_size=4).round()[None]
    boxes = np.stack([reference.random_boxes(rng, 70, min_size=4).round() for _ in range(2)])

    def sample_anchors(anchors, boxes, seeds):
        ground_truth = GroundTruth(boxes, tf.ones([2, 70], tf.int32), tf.zeros([2, 70], bool))
        iou = match(anchors, tf.ones([2, 20_000], bool), ground_truth).iou
        random_values = random_uniform(seeds, 1, [20_000])
        return random_values, sample_balanced(iou > 0.60001, iou < 0.30001, random_values, 256, 0.5)

    inputs = [anchors, boxes, np.int64([[1, 2], [3, 4]])]
    for actual, expected in run_on_gpu_and_cpu(sample_anchors, inputs, xla):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("method", POOLING_FUNCTIONS)
def test_roi_pooling_values_and_gradients(method, xla):
    strides = [8, 16]

    def pool(feature_maps, rois):
        pooled = POOLING_FUNCTIONS[method](feature_maps, strides, rois, 4)
        return pooled, tf.gradients(tf.reduce_sum(tf.sin(pooled)), feature_maps)

    for actual, expected in run_on_gpu_and_cpu(pool, draw_features_and_rois(strides), xla):
        assert_allclose(actual, expected, atol=2e-3)
