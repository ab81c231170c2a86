"""The base classes of the layers, and what several layers share."""

import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

MAX_NORM_GROUPS = 32

type Features = dict[str, tf.Tensor]  # feature maps [B, h, w, C] by name
type Losses = dict[str, tf.Tensor]  # any keys, each [B]; the training step sums them all


class FeatureSpec(NamedTuple):
    channels: int
    stride: int


def hard_sigmoid(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu6(x + 3.0) * (1 / 6)


ACTIVATIONS: dict[str | None, Callable[[tf.Tensor], tf.Tensor]] = {
    None: lambda x: x,
    "relu": tf.nn.relu,
    "gelu": lambda x: 0.5 * x * (1 + tf.math.erf(x * 0.5**0.5)),  # ONNX lacks tf.nn.gelu's Erfc
    "hard_sigmoid": hard_sigmoid,
    "hard_swish": lambda x: x * hard_sigmoid(x),
}


class Layer(keras.layers.Layer):
    """A layer with float32 weights that never casts its inputs, so that boxes stay in float32.

    Subclasses are registered with Keras. To be serializable, a subclass stores each argument of
    its constructor in the attribute of the same name.
    """

    # False for a layer that only groups others, and so has no part in their stored names.
    is_weight_scope = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32", "autocast": False})

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _register(cls)

    def build(self, *input_shapes: Any) -> None:
        """Sublayers build themselves when they are first called."""

    def fuse(self, dtype: tf.DType) -> None:
        """Precomputes what depends on the weights only. Afterwards the layer cannot train."""

    def get_config(self) -> dict[str, Any]:
        constructors = (vars(cls).get("__init__") for cls in type(self).__mro__)
        names = {
            name
            for constructor in filter(None, constructors)
            for name in inspect.signature(constructor).parameters
            if name in vars(self)
        }
        config = {name: getattr(self, name) for name in sorted(names)}
        return config | {"name": self.name, "trainable": self.trainable}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{name: _deserialize(value) for name, value in config.items()})


class Component:
    """The base of the frozen dataclasses that layers hold, such as a matcher or a sampler."""

    def __init_subclass__(cls) -> None:
        _register(cls)

    def get_config(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{name: _deserialize(value) for name, value in config.items()})


def create_group_norm(channels: int) -> keras.layers.Layer:
    groups = math.gcd(MAX_NORM_GROUPS, max(channels // 2, 1), channels)
    return keras.layers.GroupNormalization(groups, epsilon=1e-5, dtype="float32", name="norm")


def create_initializer(stddev: float | None, gain: float = 2) -> keras.Initializer:
    """Returns a normal initializer with `stddev`, or without it one that scales with fan-in."""
    if stddev is None:
        return keras.initializers.VarianceScaling(gain, distribution="uniform")
    return keras.initializers.RandomNormal(stddev=stddev)


def _register(cls: type) -> None:
    package = "tfrcnn" if cls.__module__.startswith("tfrcnn.") else "Custom"
    keras.saving.register_keras_serializable(package)(cls)


def _deserialize(value: Any) -> Any:
    if isinstance(value, dict) and "class_name" in value:
        return keras.saving.deserialize_keras_object(value)
    if isinstance(value, list | tuple):
        return [*map(_deserialize, value)]
    return value
