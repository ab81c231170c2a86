"""Fast R-CNN's RoI pooling, SPPnet's pyramid and R-CNN's warp."""

import math

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests import reference
from tests.ops.helpers import draw_features_and_rois
from tfrcnn.ops.roi_pooling import roi_max_pool, spatial_pyramid, warp


@pytest.mark.parametrize("xla", [False, True], ids=["uncompiled", "xla"])
def test_roi_max_pool_equals_torchvision_with_ties(xla):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    [features], rois = draw_features_and_rois([4], image_size=200)
    features, rois = features.round() + 0, rois.round()  # many ties, and halves to round
    upstream = np.float32(np.random.default_rng(1).normal(size=(2, 30, 7, 7, 3)))

    @tf.function(jit_compile=xla, autograph=False)
    def run(features):
        pooled = roi_max_pool([features], [4], rois, 7, max_roi_size=200)
        return pooled, tf.gradients(pooled, features, upstream)[0]

    torch_features = torch.tensor(features, requires_grad=True)
    boxes = list(torch.tensor(rois[..., [1, 0, 3, 2]]))
    expected = torchvision.ops.roi_pool(torch_features.permute(0, 3, 1, 2), boxes, 7, 1 / 4)
    expected = expected.permute(0, 2, 3, 1).reshape(upstream.shape)
    expected.backward(torch.tensor(upstream))
    pooled, gradient = run(features)
    assert_array_equal(pooled, expected.detach())
    assert_allclose(gradient, torch_features.grad, atol=1e-4)


def compute_reference_pyramid(feature_maps, strides, box):
    scaled_areas = [reference.area(box) * (16 / stride) ** 2 for stride in strides]
    level = np.argmin(np.abs(np.subtract(scaled_areas, 224**2)))
    features, projected, edges = feature_maps[level], box / strides[level], []
    for axis in (0, 1):
        first = min(math.floor(projected[axis]) + 1, features.shape[axis] - 1)
        edges.append(slice(first, max(math.ceil(projected[axis + 2]), first + 1)))
    window = features[tuple(edges)]

    def get_bin(index, bins, length):
        return slice(index * length // bins, math.ceil((index + 1) * length / bins))

    return [
        window[get_bin(row, bins, window.shape[0]), get_bin(column, bins, window.shape[1])].max(
            (0, 1)
        )
        for bins in (6, 3, 2, 1)
        for row in range(bins)
        for column in range(bins)
    ]


@pytest.mark.parametrize("strides", [[16], [32, 16, 8]], ids=["one_scale", "three"])
def test_spatial_pyramid_equals_reference(strides):
    feature_maps, rois = draw_features_and_rois(strides, image_size=512)
    rois = rois.clip(0, 512)
    expected = [
        [
            compute_reference_pyramid([level[image] for level in feature_maps], strides, box)
            for box in rois[image]
        ]
        for image in (0, 1)
    ]
    assert_array_equal(spatial_pyramid(feature_maps, strides, rois, max_roi_size=512), expected)


def test_warp_adds_context_and_reads_zeros_outside_the_image():
    image = np.float32(np.random.default_rng(0).normal(size=(40, 50, 3)))
    rois = np.float32([[12, 10, 28, 38], [1, 30, 25, 50]])
    padded = np.pad(np.pad(image, [(1, 1), (1, 1), (0, 0)], "edge"), [(0, 1), (0, 1), (0, 0)])
    for box, window in zip(rois, warp(image[None], rois[None], 20, 4), strict=True):
        step = (box[2:] - box[:2]) / 12  # the RoI fills the 12 pixels in the middle
        for row, column in np.ndindex(20, 20):
            y, x = box[:2] + (np.array([row, column]) - 4 + 0.5) * step - 0.5
            is_near = -1 <= y <= 40 and -1 <= x <= 50
            expected = reference.bilinear(padded, y + 1, x + 1) if is_near else 0
            assert_allclose(window[row, column], expected, atol=1e-4)
