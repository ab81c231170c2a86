"""Every use of private TensorFlow and Keras API. Each function has a test that guards it."""

from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.framework import ops
from tensorflow.python.util._pywrap_util_port import IsMklEnabled


def is_onednn_enabled() -> bool:
    return IsMklEnabled()


def is_tracing_for_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None


def generate_uid() -> int:
    """Advances the counter whose value ends the name of each traced function."""
    return ops.uid()


def list_sublayers(layer: keras.Layer, recursive: bool = False) -> list[Any]:
    """Returns the layers that `layer` holds, in the order of their assignment."""
    return layer._flatten_layers(include_self=False, recursive=recursive)


def list_own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """Returns the weights of `layer` without those of its sublayers, in Keras's stored order."""
    return layer._trainable_variables + layer._non_trainable_variables


def get_weights_file(store: Any) -> Any:
    """Returns the whole HDF5 file behind the argument of `load_own_variables`."""
    return store.h5_file
