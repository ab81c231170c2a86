import numpy as np
import tensorflow as tf


def compile_for_any_shape(function, jit_compile=True):
    """Traces `function` with unknown batch and row sizes, as the training step is."""

    def get_spec(array):
        return tf.TensorSpec([None, None, *array.shape[2:]][: array.ndim], array.dtype)

    def call(*arrays):
        signature = [*map(get_spec, arrays)]
        return tf.function(function, signature, autograph=False, jit_compile=jit_compile)(*arrays)

    return call


def draw_features_and_rois(strides, image_size=256):
    """Some RoIs cross each border, and some are smaller than one location."""
    rng = np.random.default_rng(0)
    shapes = [(2, image_size // stride, image_size // stride + 1, 3) for stride in strides]
    feature_maps = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    corners = rng.uniform(-0.2 * image_size, image_size, (2, 30, 2))
    sizes = image_size * rng.uniform(0.05, 1, (2, 30, 2)) ** 2
    return feature_maps, np.concatenate([corners, corners + sizes], axis=-1).astype(np.float32)
