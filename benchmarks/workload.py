"""The work that every engine is timed on."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

NETWORKS = ("vgg16", "resnet50_fpn", "mobilenet_fpn")
MASK_NETWORK = "resnet50_fpn_masks"  # always with 100 detections
CLASS_COUNT, MIN_SIZE, MAX_SIZE = 20, 600, 1000
MATRIX_SIZE = 4096  # of the matrix product that measures the machine's peak rate
IMAGE_SIZE, IMAGE_COUNT = (500, 375), 6  # the network sees 800 x 600
# The ground truth of each image in training on a CPU: x1, y1, x2, y2, and the class.
BOXES = np.float32([[40, 60, 260, 330], [250, 120, 470, 300], [300, 20, 360, 90]])
CLASSES = np.array([3, 7, 15])


def read_images(directory):
    """Returns the first landscape images of `directory`, as uint8 [375, 500, 3]."""
    images = (Image.open(path) for path in sorted(Path(directory).rglob("*.jpg")))
    landscapes = (image for image in images if image.width > image.height)
    selected = [next(landscapes) for _ in range(IMAGE_COUNT)]
    return [np.array(image.convert("RGB").resize(IMAGE_SIZE)) for image in selected]


def draw_ellipse(size, box):
    """Returns a uint8 mask of `size` (width, height), 255 in the ellipse that fills `box`."""
    mask = Image.new("L", size)
    ImageDraw.Draw(mask).ellipse([*box], 255)
    return np.array(mask)


def load_config(network, overrides):
    """Returns the preset of `network` at the benchmark's size. Its weights barely change."""
    import tfrcnn

    values = {"image.min_size": MIN_SIZE, "image.max_size": MAX_SIZE}
    values |= {"optimizer.learning_rate": 1e-5}
    if network == MASK_NETWORK:
        values |= {"detections.min_score": 0}
        return tfrcnn.load_config("mask_rcnn_resnet50_fpn", values | overrides)
    return tfrcnn.load_config(f"faster_rcnn_{network}", values | overrides)
