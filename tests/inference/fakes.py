"""A detector whose correct results are known in advance, and helpers around it."""

import json
from pathlib import Path

import numpy as np

from tfrcnn.inference.detector import Detector
from tfrcnn.structures.detections import create_detections


class ColorDetector(Detector):
    """Returns the bounding box of each primary color. Its score is the color's intensity."""

    class_names = ("red", "green", "blue")
    class_ids = (1, 2, 7)

    def __init__(self, with_masks=False):
        self.with_masks = with_masks

    def _detect_batch(self, images):
        return [self._detect_colors(image.rgb) for image in images]

    def _detect_colors(self, rgb):
        rows = []
        for channel in range(3):
            values = rgb[..., channel]
            if values.max() > 40:
                mask = values > values.max() / 2
                ys, xs = np.nonzero(mask)
                box = [ys.min(), xs.min(), ys.max() + 1, xs.max() + 1]
                rows.append((np.median(values[mask]) / 255, box, channel + 1))
        scores, boxes, classes = zip(*sorted(rows, reverse=True), (0, [0] * 4, 0), strict=True)
        outputs = {"boxes": boxes, "scores": scores, "classes": classes, "count": len(rows)}
        if self.with_masks:
            outputs["masks"] = np.ones((len(rows), 28, 28))
        return create_detections(outputs, self.class_names, self.class_ids, *rgb.shape[:2])


def draw_rectangles(height=48, width=72, **rectangles):
    """Returns a black image with a rectangle for each argument: red=([x1, y1, x2, y2], score)."""
    rgb = np.zeros((height, width, 3), np.uint8)
    for name, ((x1, y1, x2, y2), score) in rectangles.items():
        rgb[y1:y2, x1:x2, ColorDetector.class_names.index(name)] = round(255 * score)
    return rgb


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]
