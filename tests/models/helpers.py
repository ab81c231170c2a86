import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose

import tfrcnn

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 70, 100, 3), np.uint8)
SHAPE_CLASSES = ["circle", "square", "triangle"]


def assert_same_detections(actual, expected):
    assert np.all(expected["count"] > 0)
    for key in {"count", "classes", "scores", "boxes", "masks"} & expected.keys():
        assert_allclose(
            actual[key], expected[key], atol=0.05 if key == "boxes" else 2e-4, err_msg=key
        )


def assert_close_in_norm(actual, expected, tolerance):
    for tensor, reference in zip(*map(tf.nest.flatten, (actual, expected)), strict=True):
        assert np.linalg.norm(tensor - reference) <= tolerance * np.linalg.norm(reference) + 1e-6


def compute_losses_and_gradients(model, batch, xla=False):
    @tf.function(jit_compile=xla, autograph=False)
    def run(batch):
        losses = model.compute_losses(batch)
        weights = [weight.value for weight in model.trainable_weights]
        return losses, tf.gradients(sum(losses.values()), weights, unconnected_gradients="zero")

    return run(batch)


def get_first_batch(model, records):
    """Returns a training batch. For a mask head, each object gets the ellipse in its box."""
    config = tfrcnn.config.loading.override(model.config, {"mask.enabled": False})
    batch = next(iter(tfrcnn.dataset(config, records)))
    if model.config.mask.enabled:
        ellipse = np.uint8(np.hypot(*np.mgrid[-1:1:56j, -1:1:56j]) < 1) * 255
        masks = tf.broadcast_to(ellipse, [*batch["classes"].shape, 56, 56])
        batch |= {"masks": masks, "mask_boxes": batch["boxes"], "has_mask": batch["classes"] > 0}
    return batch
