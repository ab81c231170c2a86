"""Guards the private TensorFlow and Keras API that `utils.private_api` uses."""

import keras
import tensorflow as tf

from tfrcnn.utils import private_api


def test_xla_context_is_recognized():
    def report(jit_compile):
        return tf.function(private_api.is_tracing_for_xla, jit_compile=jit_compile)()

    assert report(True) and not report(False)


def test_onednn_state_is_a_boolean():
    assert isinstance(private_api.is_onednn_enabled(), bool)


def test_sublayers_and_own_weights_are_listed():
    norm = keras.layers.BatchNormalization()
    model = keras.Sequential([inner := keras.Sequential([norm])])
    model.build((None, 2))
    assert inner in private_api.list_sublayers(model) and norm not in private_api.list_sublayers(
        model
    )
    assert norm in private_api.list_sublayers(model, recursive=True)
    assert [w.name for w in private_api.list_own_weights(norm)] == [w.name for w in norm.weights]
    assert not private_api.list_own_weights(inner)
