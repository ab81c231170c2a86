import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tfrcnn.ops.anchors import compute_cell_anchors, compute_grid_anchors

SIZES, RATIOS = (128, 256, 512), (0.5, 1, 2)
# What py-faster-rcnn generates: x1, y1, x2, y2 with inclusive ends.
PUBLISHED = [
    [-84, -40, 99, 55],
    [-176, -88, 191, 103],
    [-360, -184, 375, 199],
    [-56, -56, 71, 71],
    [-120, -120, 135, 135],
    [-248, -248, 263, 263],
    [-36, -80, 51, 95],
    [-80, -168, 95, 183],
    [-168, -344, 183, 359],
]


def test_caffe_anchors_equal_the_published_table():
    expected = (np.array(PUBLISHED) + [0, 0, 1, 1])[:, [1, 0, 3, 2]]
    assert_array_equal(compute_cell_anchors(SIZES, RATIOS, 16, "caffe"), expected)


def test_centered_anchors_have_the_exact_area_and_ratio():
    y1, x1, y2, x2 = compute_cell_anchors([50], [3], 8, "centred")[0]
    assert_allclose([(y2 - y1) * (x2 - x1), (y2 - y1) / (x2 - x1), y1 + y2], [2500, 3, 8], 1e-5)


def test_grid_anchors_are_ordered_by_row_column_and_anchor():
    cell_anchors = compute_cell_anchors(SIZES, RATIOS, 16, "caffe")
    expected = [
        anchor + 16 * np.array([row, column, row, column])
        for row in range(38)
        for column in range(50)
        for anchor in cell_anchors
    ]
    assert len(expected) == 17_100
    assert_array_equal(compute_grid_anchors(cell_anchors, [38, 50], 16), expected)
