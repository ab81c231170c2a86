"""Synthetic inputs, for the verification of an export and for its warm-up requests."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw

from tfrcnn.config import Config
from tfrcnn.inference import interface
from tfrcnn.inference.payloads import encode_example, encode_png

_NORMALIZED_PROPOSALS = np.array(
    [[y, x, y + size, x + size] for size in (0.2, 0.4) for y in (0, 0.3, 0.6) for x in (0.1, 0.5)],
    np.float32,
)


def draw_images() -> list[np.ndarray]:
    """Returns colored ellipses, uint8 [H, W, 3], in landscape and in portrait orientation."""
    rng = np.random.default_rng(0)
    image = Image.new("RGB", (320, 240), "lightgray")
    draw = ImageDraw.Draw(image)
    for _ in range(24):
        top_left = rng.integers(0, [280, 200])
        box = [*top_left, *(top_left + rng.integers(20, 90, 2))]
        draw.ellipse(box, fill=tuple(rng.integers(0, 256, 3)))
    return [np.array(image), np.array(image.transpose(Image.Transpose.ROTATE_90))]


def get_proposals(config: Config) -> list[np.ndarray]:
    """Returns one array of normalized boxes [R, 4] if the model takes proposals, or none."""
    return [_NORMALIZED_PROPOSALS] if config.uses_precomputed_proposals else []


def create_inputs(
    signature: str, rgb: np.ndarray, proposals: Sequence[np.ndarray], batch_size: int = 1
) -> list[tf.Tensor]:
    """Returns the inputs of `signature` for `batch_size` copies of one image."""
    encoders = {
        interface.PIXELS_SIGNATURE: lambda: rgb,
        interface.ENCODED_SIGNATURE: lambda: encode_png(rgb),
        interface.EXAMPLE_SIGNATURE: lambda: encode_example(encode_png(rgb)),
    }
    return [
        tf.stack([tf.constant(row)] * batch_size) for row in (encoders[signature](), *proposals)
    ]
