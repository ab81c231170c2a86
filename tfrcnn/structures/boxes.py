"""Conversion between the internal box order and the public one."""

import numpy as np


def swap_box_axes(boxes: np.ndarray) -> np.ndarray:
    """Converts boxes [..., 4] from y1, x1, y2, x2 to x1, y1, x2, y2, or back."""
    return boxes[..., [1, 0, 3, 2]]
