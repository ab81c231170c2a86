import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests import reference
from tfrcnn import layers
from tfrcnn.ops.masks import crop_masks


@pytest.mark.parametrize("aligned", [False, True])
def test_crop_masks_matches_torchvisions_adaptive_roi_align(aligned):
    torch, ops = pytest.importorskip("torch"), pytest.importorskip("torchvision.ops")
    rng = np.random.default_rng(0)
    bitmaps = np.uint8(rng.random((20, 56, 70)) < 0.5) * 255
    rois = reference.random_boxes(rng, 20, min_size=3) * np.float32(0.8) - 8
    indexed_rois = torch.tensor(np.column_stack([range(20), rois[:, [1, 0, 3, 2]]]))
    expected = ops.roi_align(
        torch.tensor(bitmaps[:, None] / 255), indexed_rois, 28, aligned=aligned
    )
    # The bitmaps cover a box at (5, 7) with pixels of side 2.
    bitmap_boxes = tf.constant([[5.0, 7, 117, 147]] * 20)
    image_rois = 2 * rois + np.float32([5, 7, 5, 7])
    actual = crop_masks(tf.constant(bitmaps), bitmap_boxes, image_rois, 28, aligned)
    assert_allclose(actual, expected[:, 0], atol=1e-4)


def test_mask_head_matches_a_transposed_convolution_over_all_classes():
    rng, head = np.random.default_rng(0), layers.MaskHead(class_count=3, channels=6, conv_count=0)
    pooled, classes = (
        tf.constant(rng.normal(size=(4, 5, 5, 2)), "float32"),
        tf.constant([1, 3, 2, 1]),
    )
    head(pooled, classes)
    for weight in head.weights:
        weight.assign(rng.normal(size=weight.shape))
    kernel = tf.transpose(head.upsample.kernel, [1, 2, 3, 0])
    hidden = tf.nn.conv2d_transpose(pooled, kernel, [4, 10, 10, 6], 2) + head.upsample.bias
    logits = tf.nn.relu(hidden) @ head.logits.kernel + head.logits.bias
    assert_allclose(
        head(pooled, classes), tf.gather(logits, classes, axis=3, batch_dims=1), atol=1e-4
    )
