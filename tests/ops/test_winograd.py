import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfrcnn.ops.kernels import winograd


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 8, 12), (3, 7, 5), (1, 38, 50)])
def test_winograd_equals_direct_convolution(shape):
    rng = np.random.default_rng(0)
    features = tf.constant(rng.normal(size=(*shape, 16)), tf.float32)
    kernel = tf.constant(rng.normal(size=(3, 3, 16, 5)) / 12, tf.float32)

    def compute_values_and_gradients(convolve):
        with tf.GradientTape() as tape:
            tape.watch([features, kernel])
            outputs = convolve(features, kernel)
            loss = tf.sin(outputs)
        return outputs, *tape.gradient(loss, [features, kernel])

    direct = compute_values_and_gradients(lambda *inputs: tf.nn.conv2d(*inputs, 1, "SAME"))
    for actual, expected in zip(compute_values_and_gradients(winograd.conv2d), direct, strict=True):
        assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max())
