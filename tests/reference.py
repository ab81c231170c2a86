"""Slow NumPy versions of the box math, one box at a time. Boxes are y1, x1, y2, x2."""

import math

import numpy as np


def random_boxes(rng, count, image_size=100, min_size=1):
    corners = rng.uniform(0, image_size * 0.7, (count, 2))
    sizes = rng.uniform(min_size, image_size * 0.3, (count, 2))
    return np.concatenate([corners, corners + sizes], axis=1).astype(np.float32)


def area(box):
    return (box[2] - box[0]) * (box[3] - box[1])


def iou(box1, box2):
    height = max(0, min(box1[2], box2[2]) - max(box1[0], box2[0]))
    width = max(0, min(box1[3], box2[3]) - max(box1[1], box2[1]))
    return height * width / (area(box1) + area(box2) - height * width)


def encode(box, anchor):
    height, width = anchor[2] - anchor[0], anchor[3] - anchor[1]
    return [
        (box[0] + box[2] - anchor[0] - anchor[2]) / 2 / height,
        (box[1] + box[3] - anchor[1] - anchor[3]) / 2 / width,
        math.log((box[2] - box[0]) / height),
        math.log((box[3] - box[1]) / width),
    ]


def nms(boxes, scores, max_iou):
    kept = []
    for index in np.argsort(-scores, kind="stable"):
        if all(iou(boxes[index], boxes[other]) <= max_iou for other in kept):
            kept.append(index)
    return kept


def soft_nms(boxes, scores, sigma):
    """Returns pairs of index and final score, by descending score."""
    remaining, kept = dict(enumerate(scores)), []
    while remaining:
        best = max(remaining, key=remaining.get)
        kept.append((best, remaining.pop(best)))
        for other in remaining:
            remaining[other] *= math.exp(-(iou(boxes[best], boxes[other]) ** 2) / sigma)
    return kept


def bilinear(features, y, x):
    top, left = int(y), int(x)
    bottom, right = min(top + 1, len(features) - 1), min(left + 1, len(features[0]) - 1)
    upper = features[top, left] + (features[top, right] - features[top, left]) * (x - left)
    lower = features[bottom, left] + (features[bottom, right] - features[bottom, left]) * (x - left)
    return upper + (lower - upper) * (y - top)


def crop_and_max_pool(features, box, stride, size):
    """Location i lies at pixel (i + 0.5) * stride."""
    last = np.array(features.shape[:2] * 2) - 1
    y1, x1, y2, x2 = np.clip(np.array(box) / stride - 0.5, 0, last)
    ys, xs = np.linspace(y1, y2, 2 * size), np.linspace(x1, x2, 2 * size)
    crop = np.array([[bilinear(features, y, x) for x in xs] for y in ys])
    return crop.reshape(size, 2, size, 2, -1).max(axis=(1, 3))


def smooth_l1(errors, sigma):
    """The formula of py-faster-rcnn, where beta is 1 / sigma²."""
    return sum(
        0.5 * (sigma * error) ** 2 if abs(error) < 1 / sigma**2 else abs(error) - 0.5 / sigma**2
        for error in errors
    )
