import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import reference
from tfrcnn.ops import boxes as box_ops

seeds = pytest.mark.parametrize("seed", range(3))


def draw_box_pairs(seed):
    rng = np.random.default_rng(seed)
    return reference.random_boxes(rng, 40, min_size=4), reference.random_boxes(rng, 40, min_size=4)


@seeds
def test_iou_of_all_pairs(seed):
    boxes1, boxes2 = draw_box_pairs(seed)
    expected = [[reference.iou(box1, box2) for box2 in boxes2] for box1 in boxes1]
    assert_allclose(box_ops.iou(boxes1[:, None], boxes2[None]), expected, atol=1e-6)


@seeds
def test_encode_equals_reference_and_decode_inverts_it(seed):
    boxes, anchors = draw_box_pairs(seed)
    deltas = box_ops.encode(boxes, anchors, box_ops.HEAD_WEIGHTS)
    unscaled = np.array([*map(reference.encode, boxes, anchors, strict=True)])
    expected = unscaled / [0.1, 0.1, 0.2, 0.2]
    assert_allclose(deltas, expected, rtol=1e-4, atol=1e-4)
    assert_allclose(box_ops.decode(deltas, anchors, box_ops.HEAD_WEIGHTS), boxes, atol=1e-3)


@seeds
def test_flip_is_an_involution(seed):
    boxes, _ = draw_box_pairs(seed)
    assert_allclose(box_ops.flip(box_ops.flip(boxes, 100), 100), boxes, atol=1e-4)


def test_huge_deltas_stay_finite():
    box = box_ops.decode(np.float32([0, 0, 500, 500]), np.float32([0, 0, 16, 16]))
    assert_allclose(box_ops.get_box_sizes(box), [1000, 1000], rtol=1e-5)


def test_iou_of_empty_boxes_is_zero():
    assert box_ops.iou(np.zeros(4, np.float32), np.zeros(4, np.float32)) == 0


@pytest.mark.parametrize(
    "box, expected", [([0, 0, 2, 2], 1), ([0, 4, 2, 6], -1 / 3), ([1, 1, 3, 3], 1 / 7 - 2 / 9)]
)
def test_generalized_iou(box, expected):
    actual = box_ops.generalized_iou(np.float32([0, 0, 2, 2]), np.float32(box))
    assert_allclose(actual, expected, atol=1e-6)
