import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests import reference
from tests.ops.helpers import compile_for_any_shape
from tfrcnn.ops import nms

with_and_without_xla = pytest.mark.parametrize("xla", [False, True], ids=["uncompiled", "xla"])


def draw_scored_boxes(count):
    rng = np.random.default_rng(count)
    boxes = np.stack([reference.random_boxes(rng, count, min_size=10) for _ in range(2)])
    return boxes, rng.random((2, count), np.float32)


def get_indices(result, image):
    return result.index[image][result.is_valid[image]].numpy().tolist()


@with_and_without_xla
@pytest.mark.parametrize("box_count, count", [(30, 50), (600, 40)])
def test_nms_equals_reference(box_count, count, xla):
    boxes, scores = draw_scored_boxes(box_count)
    scores[1] = scores[1].round(1)  # ties
    scores[:, 20:25] = nms.PADDING_SCORE
    result = compile_for_any_shape(lambda *inputs: nms.nms(*inputs, 0.3, count), xla)(boxes, scores)
    assert result.index.shape == (2, count)
    for image in range(2):
        survivors = reference.nms(boxes[image], scores[image], 0.3)
        expected = [index for index in survivors if scores[image, index] > nms.PADDING_SCORE]
        assert get_indices(result, image) == expected[:count]


def test_compiled_nms_converges_on_a_chain_and_keeps_boxes_at_the_threshold():
    left = np.arange(100, dtype=np.float32)
    chain = np.stack([0 * left, left, 0 * left + 1, left + 6], axis=1)  # IoUs of 5/7, 1/2, ...
    scores = np.stack([-left, np.full(100, nms.PADDING_SCORE, np.float32)])
    result = compile_for_any_shape(lambda *x: nms.nms(*x, 0.5, 60))(np.stack([chain] * 2), scores)
    assert get_indices(result, 0) == list(range(0, 100, 2))
    assert get_indices(result, 1) == []


@with_and_without_xla
def test_nms_by_level_suppresses_only_within_a_level(xla):
    boxes, scores = draw_scored_boxes(150)

    def suppress(boxes, scores):
        level_counts = [70, tf.shape(scores)[1] - 75, 5]
        return nms.nms_by_level(boxes, scores, level_counts, 0.3, 80)

    result = compile_for_any_shape(suppress, xla)(boxes, scores)
    for image in range(2):
        survivors = [
            start + index
            for start, end in [(0, 70), (70, 145), (145, 150)]
            for index in reference.nms(boxes[image, start:end], scores[image, start:end], 0.3)
        ]
        expected = sorted(survivors, key=lambda index: -scores[image, index])  # noqa: B023
        assert get_indices(result, image) == expected[:80]


@with_and_without_xla
def test_soft_nms_equals_reference(xla):
    boxes, scores = draw_scored_boxes(40)
    result = tf.function(nms.soft_nms, jit_compile=xla, autograph=False)(
        boxes, scores, 0.5, 0.2, 45
    )
    for image in range(2):
        pairs = np.array(reference.soft_nms(boxes[image], scores[image], 0.5))
        indices, expected_scores = pairs[pairs[:, 1] > 0.2].T
        assert_array_equal(get_indices(result, image), indices)
        assert_allclose(result.scores[image][result.is_valid[image]], expected_scores, 1e-4)


def test_1000_groups_do_not_suppress_each_other():
    boxes = tf.tile([[[0.0, 0, 1333, 1333]]], [1, 2000, 1])
    offset_boxes = nms.offset_boxes_by_group(boxes, tf.range(2000)[None] % 1000)
    assert np.sum(nms.nms(offset_boxes, tf.ones([1, 2000]), 0.01, 2000).is_valid) == 1000
