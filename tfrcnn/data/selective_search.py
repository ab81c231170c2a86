"""Selective Search (Uijlings et al., 2013), by OpenCV's implementation in its fast mode."""

import numpy as np
from PIL import Image

from tfrcnn.utils.errors import InputError

LONG_SIDE = 500  # images are resized to this, which the thresholds were tuned for
MIN_SIDE = 20  # of a proposal, at that size
DEFAULT_COUNT = 2000


def selective_search(rgb: np.ndarray, count: int = DEFAULT_COUNT) -> np.ndarray:
    """Returns up to `count` proposals [R, 4] y1, x1, y2, x2 for pixels [H, W, 3], best first."""
    try:
        from cv2.ximgproc.segmentation import createSelectiveSearchSegmentation
    except ImportError:
        raise InputError(
            "Selective Search needs OpenCV. Run `pip install opencv-contrib-python-headless`."
        ) from None
    size = np.array(rgb.shape[:2])
    height, width = np.maximum(size * LONG_SIDE // size.max(), MIN_SIDE)
    resized = np.asarray(Image.fromarray(rgb).resize((width, height), Image.Resampling.BILINEAR))
    search = createSelectiveSearchSegmentation()
    search.setBaseImage(np.ascontiguousarray(resized[..., ::-1]))
    search.switchToSelectiveSearchFast()
    x, y, w, h = np.reshape(search.process(), [-1, 4]).T
    boxes = np.stack([y, x, y + h, x + w], axis=1)[np.minimum(w, h) >= MIN_SIDE][:count]
    return (boxes * np.tile(size / [height, width], 2)).astype(np.float32)
