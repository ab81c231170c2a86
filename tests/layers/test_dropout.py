import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.tiny import tiny_model
from tfrcnn.layers.dropout import apply_dropout

SEEDS = tf.constant([[1, 2], [3, 4]], tf.int64)


def test_whole_channels_are_dropped_and_the_mean_is_kept():
    outputs = apply_dropout(tf.ones([2, 3, 3, 4000]), 0.2, SEEDS, 5, [1, 1, 4000]).numpy()
    assert_allclose(np.unique(outputs), [0, 1.25])
    assert_allclose(outputs.mean(axis=(1, 2, 3)), 1, atol=0.03)
    assert_array_equal(outputs.min(axis=(1, 2)), outputs.max(axis=(1, 2)))
    assert (outputs[0] != outputs[1]).any()


def test_channel_dropout_applies_in_training_only():
    model = tiny_model({"backbone.channel_dropout": 0.5, "pyramid.enabled": False})
    images, _ = model.preprocess_images(tf.random.stateless_uniform([2, 64, 64, 3], [0, 0], 0, 255))
    [expected] = model.backbone(images.pixels).values()
    [inference] = model.extract_features(images).values()
    [training] = model.extract_features(images, training=True, seeds=SEEDS).values()
    assert_array_equal(inference, expected)
    is_kept = training.numpy().any(axis=(1, 2), keepdims=True)
    assert 0.25 < is_kept.mean() < 0.75
    assert_allclose(training, 2 * expected.numpy() * is_kept, rtol=1e-5)
