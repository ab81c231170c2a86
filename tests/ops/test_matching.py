import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests import reference
from tests.ops.helpers import compile_for_any_shape
from tfrcnn.ops.matching import CHUNK_SIZE, GroundTruth, match


@pytest.mark.parametrize("best_count", [1, 4])
@pytest.mark.parametrize("object_count", [1, 5, CHUNK_SIZE, 2 * CHUNK_SIZE + 3])
def test_match_equals_full_iou_matrix(object_count, best_count):
    rng = np.random.default_rng(object_count)
    candidates, objects = (reference.random_boxes(rng, n) for n in (80, object_count))
    is_valid = rng.random(80) < 0.8
    padded = np.pad(objects, [(0, 2), (0, 0)])
    classes = np.int32([1] * object_count + [0, 0])
    ground_truth = GroundTruth(
        *(tf.constant(field[None]) for field in (padded, classes, classes < 0))
    )

    matched = match(candidates[None], tf.constant(is_valid[None]), ground_truth, best_count)

    matrix = np.array([[reference.iou(c, o) for o in objects] for c in candidates])
    matrix *= is_valid[:, None]
    assert_allclose(matched.iou[0], matrix.max(axis=1), atol=1e-6)
    assert_array_equal(matched.gt_index[0], matrix.argmax(axis=1))
    better_count = (matrix[:, None] > matrix).sum(axis=0)
    assert_array_equal(
        matched.is_low_quality_match[0], ((better_count < best_count) & (matrix > 0)).any(axis=1)
    )


def test_match_ignores_candidates_inside_crowd_boxes():
    ground_truth = GroundTruth(
        tf.constant([[[0.0, 0, 50, 50]]]), tf.constant([[1]]), tf.constant([[True]])
    )
    candidates = tf.constant([[[0.0, 0, 50, 50], [10, 10, 15, 15], [45, 45, 60, 60]]])
    matched = match(candidates, tf.ones([1, 3], bool), ground_truth)
    assert not np.any(matched.iou) and not np.any(matched.is_low_quality_match)
    assert_array_equal(matched.is_ignored, [[True, True, False]])


@pytest.mark.parametrize("object_count", [0, CHUNK_SIZE + 3])
def test_compiled_match_equals_uncompiled_with_any_object_count(object_count):
    rng = np.random.default_rng(0)
    candidates, boxes = (reference.random_boxes(rng, count)[None] for count in (80, object_count))
    classes, ignored = np.ones([1, object_count], np.int32), rng.random([1, object_count]) < 0.2
    inputs = candidates, np.ones([1, 80], bool), boxes, classes, ignored

    def run(candidates, is_valid, *fields):
        return match(candidates, is_valid, GroundTruth(*fields))

    expected = run(*map(tf.constant, inputs))
    assert np.any(expected.iou) == bool(object_count)
    for actual, field in zip(compile_for_any_shape(run)(*inputs), expected, strict=True):
        assert_allclose(np.float32(actual), np.float32(field), atol=1e-6)
