"""Times the forward pass of DINOv2-S and ConvNeXt-T on a CPU, beside transformers'.

Usage: python -m benchmarks.backbone_speed
"""

import functools
import timeit

import tensorflow as tf
import torch
import transformers

from tfrcnn.backbones.convnext import ConvNeXtTiny
from tfrcnn.backbones.dinov2 import PATCH_SIZE, PRETRAINED_PATCH_SIZE, DINOv2Small

HEIGHT, WIDTH = 320, 448
BATCH_SIZES = (1, 4)


def measure_milliseconds(function, images):
    """Returns the best time per image. The first of the calls traces the function."""
    seconds = timeit.repeat(functools.partial(function, images), number=1, repeat=5)
    return 1000 * min(seconds) / len(images)


def compare_speed(name, backbone, reference, reference_scale=1):
    backbone(tf.zeros([1, 32, 32, 3]))
    forward = tf.function(backbone, [tf.TensorSpec([None, None, None, 3])], autograph=False)
    reference = reference.eval().requires_grad_(False)
    reference_size = [round(size * reference_scale) for size in (HEIGHT, WIDTH)]
    for batch_size in BATCH_SIZES:
        own_time = measure_milliseconds(forward, tf.random.normal([batch_size, HEIGHT, WIDTH, 3]))
        peer_time = measure_milliseconds(reference, torch.randn(batch_size, 3, *reference_size))
        print(f"| {name} | {batch_size} | {own_time:.0f} | {peer_time:.0f} |", flush=True)


def main():
    print(f"| {HEIGHT} x {WIDTH} | batch size | tfrcnn, ms per image | transformers |")
    print("|---|---|---|---|")
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    scale = PRETRAINED_PATCH_SIZE / PATCH_SIZE  # for the same number of patches
    compare_speed("DINOv2-S", DINOv2Small([16]), transformers.Dinov2Model(config), scale)
    convnext = transformers.ConvNextModel(transformers.ConvNextConfig())
    compare_speed("ConvNeXt-T", ConvNeXtTiny([32]), convnext)


if __name__ == "__main__":
    main()
