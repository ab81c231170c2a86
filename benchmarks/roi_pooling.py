"""Times Fast R-CNN's RoI pooling beside torchvision's, on VGG16's features at 600 x 800.

Usage: python -m benchmarks.roi_pooling
"""

import timeit

import numpy as np
import tensorflow as tf
import torch
import torchvision

from tfrcnn.ops.roi_pooling import roi_max_pool


def compare_speed(count, backward):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(1, 38, 50, 512)).astype(np.float32)
    rois = np.sort(rng.uniform(0, [600, 800], (count, 2, 2)), axis=1).astype(np.float32)

    @tf.function(autograph=False)
    def run_tfrcnn(features, rois):
        pooled = roi_max_pool([features], [16], rois, 7, max_roi_size=1000)
        return (pooled, tf.gradients(pooled, features)) if backward else pooled

    torch_features = (
        torch.tensor(features).permute(0, 3, 1, 2).contiguous().requires_grad_(backward)
    )
    boxes = [torch.tensor(rois[..., ::-1].reshape(-1, 4))]

    def run_torchvision():
        pooled = torchvision.ops.roi_pool(torch_features, boxes, 7, 1 / 16)
        return pooled.backward(torch.ones_like(pooled)) if backward else pooled

    calls = (lambda: run_tfrcnn(features, rois.reshape(1, -1, 4)), run_torchvision)
    times = [1000 * np.median(timeit.repeat(call, number=1, repeat=7)) for call in calls]
    label = f"{count} RoIs{', with the gradient' if backward else ''}"
    print(f"{label}: {times[0]:.0f} ms, torchvision {times[1]:.0f} ms")


if __name__ == "__main__":
    for case in [(2000, False), (300, False), (128, True), (64, True)]:
        compare_speed(*case)
