from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests import reference
from tests.ops.helpers import draw_features_and_rois
from tfrcnn.ops.kernels.target import use_kernel_target
from tfrcnn.ops.roi_pooling import assign_levels, crop_and_max_pool, roi_align

POOLING_FUNCTIONS = {
    "crop_max": crop_and_max_pool,
    "align": partial(roi_align, aligned=True),
    "align_legacy": partial(roi_align, aligned=False),
}


def compute_values_and_gradients(pool, feature_maps, strides, rois, xla=False):
    @tf.function(jit_compile=xla, autograph=False)
    def run(feature_maps, rois):
        pooled = pool(feature_maps, strides, rois, 4)
        return pooled, tf.gradients(tf.reduce_sum(tf.sin(pooled)), feature_maps)

    return run(feature_maps, rois)


def test_crop_and_max_pool_equals_reference():
    feature_maps, rois = draw_features_and_rois([16])
    expected = [
        [reference.crop_and_max_pool(features, box, 16, 4) for box in boxes]
        for features, boxes in zip(feature_maps[0], rois, strict=True)
    ]
    assert_allclose(crop_and_max_pool(feature_maps, [16], rois, 4), expected, atol=2e-4)


@pytest.mark.parametrize("method", POOLING_FUNCTIONS)
@pytest.mark.parametrize("strides", [[16], [4, 8, 16]], ids=["one_map", "pyramid"])
def test_all_kernels_equal_crop_and_resize(method, strides):
    feature_maps, rois = draw_features_and_rois(strides)
    run = partial(
        compute_values_and_gradients, POOLING_FUNCTIONS[method], feature_maps, strides, rois
    )
    with use_kernel_target("gpu"):
        expected_results = tf.nest.flatten(run())
    for results in (run(), run(xla=True)):
        for expected, actual in zip(expected_results, tf.nest.flatten(results), strict=True):
            assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("aligned", [True, False])
def test_roi_align_equals_torchvision(aligned):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    feature_maps, rois = draw_features_and_rois([16])
    pooled, [gradient] = compute_values_and_gradients(
        partial(roi_align, aligned=aligned), feature_maps, [16], rois
    )

    features = torch.tensor(feature_maps[0], requires_grad=True)
    boxes = list(torch.tensor(rois[..., [1, 0, 3, 2]]))
    expected = torchvision.ops.roi_align(features.permute(0, 3, 1, 2), boxes, 4, 1 / 16, 2, aligned)
    expected.sin().sum().backward()
    assert_allclose(np.concatenate(pooled), expected.detach().permute(0, 2, 3, 1), atol=1e-4)
    assert_allclose(gradient, features.grad, atol=1e-3)


def test_level_assignment_equals_fpn_paper():
    rois = np.float32([[[0, 0, size, size] for size in (0, 111, 112, 223, 224, 448, 2000)]])
    assert_array_equal(assign_levels(rois, [4, 8, 16, 32]), [[0, 0, 1, 1, 2, 3, 3]])


def test_compiled_kernel_accumulates_bfloat16_gradients_in_float32():
    features = tf.ones([1, 2, 2, 3], tf.bfloat16)
    rois = tf.tile([[[0.0, 0, 32, 32]]], [1, 512, 1])

    @tf.function(jit_compile=True, autograph=False)
    def run(features):
        pooled = roi_align([features], [16], rois, 4, aligned=True)
        return pooled, tf.gradients(pooled, features)[0]

    pooled, gradient = run(features)
    assert pooled.dtype == tf.bfloat16
    assert_array_equal(tf.cast(gradient, tf.float32), 512 * 16 / 4)
