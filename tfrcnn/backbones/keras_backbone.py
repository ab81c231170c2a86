"""Any Keras model as a backbone."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfrcnn.backbones.base import Backbone
from tfrcnn.layers.base import Features, FeatureSpec
from tfrcnn.ops.kernels import onednn, target
from tfrcnn.utils.errors import ConfigError, format_suggestion
from tfrcnn.utils.private_api import list_sublayers

PROBE_SIZES = (256, 512)  # the feature sizes at these two image sizes give the strides
MAX_STRIDE = 128

# The classes of users' layers that this process has wrapped, so that they need no registration.
_custom_objects: dict[str, type] = {}


class KerasBackbone(Backbone):
    """Adapts a model from `keras.applications`, KerasHub or your own code.

    Its weights, `trainable` flags and dtype policy are used as they are, and it is called with
    `training`, so its batch normalization and dropout behave as in `fit`.

    Args:
        keras_model: a functional or sequential model on channels-last images.
        output_layers: the names of the layers, or the keys of KerasHub's `pyramid_outputs`, whose
            outputs are the feature maps. None takes the model's own outputs.
        pixel_mean: one value or three, on the scale of 0 to 255. The default is ImageNet's, or 0
            for a model with its own `Rescaling` or `Normalization` layer.
        pixel_std: likewise, or 1 for such a model. Values below 1 put both on the scale of 0 to 1.
        bgr: whether the model expects its channels reversed after the normalization.
    """

    def __init__(
        self,
        keras_model: keras.Model,
        output_layers: Sequence[str] | str | None = None,
        pixel_mean: Sequence[float] | float | None = None,
        pixel_std: Sequence[float] | float | None = None,
        bgr: bool = False,
        **kwargs: Any,
    ) -> None:
        # Setting `trainable` would overwrite the flags of the model's layers.
        super().__init__(**{"name": "backbone"} | kwargs)
        self.keras_model = _create_feature_extractor(keras_model, output_layers)
        self.bgr = bgr
        sublayers = list_sublayers(self.keras_model, recursive=True)
        _custom_objects.update(
            (type(layer).__name__, type(layer))
            for layer in sublayers
            if not type(layer).__module__.startswith("keras")
        )
        preprocessing = (keras.layers.Rescaling, keras.layers.Normalization)
        if any(isinstance(layer, preprocessing) for layer in sublayers):
            self.pixel_mean, self.pixel_std = (0.0,) * 3, (1.0,) * 3
        self._set_normalization(pixel_mean, pixel_std)
        specs = _measure_outputs(self.keras_model)
        self._output_order = sorted(range(len(specs)), key=lambda index: specs[index].stride)
        self.output_specs = {f"output{index}": specs[index] for index in self._output_order}
        self.size_divisor = max(self.size_divisor, *(spec.stride for spec in specs))
        self._constant_kernels: Any = None

    def call(self, images: tf.Tensor, training: bool = False) -> Features:
        inputs = images[..., ::-1] if self.bgr else images
        size, features = tf.shape(images)[1:3], {}
        outputs = keras.tree.flatten(self._call_model(inputs, training))
        for (name, spec), index in zip(self.output_specs.items(), self._output_order, strict=True):
            # Unpadded convolutions leave a map short of the size that its stride implies.
            rows, columns = tf.unstack(size // spec.stride, 2)
            level = tf.cast(outputs[index], images.dtype)[:, :rows, :columns]
            missing = [rows, columns] - tf.shape(level)[1:3]
            level = tf.pad(level, [[0, 0], [0, missing[0]], [0, missing[1]], [0, 0]])
            features[name] = tf.ensure_shape(level, [images.shape[0], None, None, spec.channels])
        return features

    def fuse(self, dtype: tf.DType) -> None:
        """Makes the kernels constants, which `onednn.is_slow_on_single_images` does not affect."""
        kernels = [weight for weight in self.keras_model.weights if weight.ndim == 4]
        values = [kernel.numpy() for kernel in kernels]
        self._constant_kernels = lambda: list(zip(kernels, values, strict=True))

    def get_config(self) -> dict[str, Any]:
        names = ("keras_model", "pixel_mean", "pixel_std", "bgr", "name")
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        with keras.saving.custom_object_scope(_custom_objects):
            return super().from_config(config)

    def _call_model(self, images: tf.Tensor, training: bool) -> Any:
        if self._constant_kernels:
            with keras.StatelessScope(self._constant_kernels()):
                return self.keras_model(images, training=False)
        is_slow = target.get_kernel_target() == "cpu" and onednn.is_slow_on_single_images()
        if not is_slow or images.shape[0] not in (1, None):
            return self.keras_model(images, training=training)
        # A second copy of a single image leaves the batch statistics as they are.
        batch_size = tf.shape(images)[0]
        images = tf.tile(images, [tf.where(batch_size == 1, 2, 1), 1, 1, 1])
        outputs = self.keras_model(images, training=training)
        return [output[:batch_size] for output in keras.tree.flatten(outputs)]

    def _set_normalization(self, mean: Any, std: Any) -> None:
        scale = 255 if std is not None and np.max(std) < 1 else 1
        for name, value in {"pixel_mean": mean, "pixel_std": std}.items():
            if value is None:
                continue
            if np.size(value) not in (1, 3) or (name == "pixel_std" and np.min(value) <= 0):
                raise ConfigError(
                    f"Expected 1 or 3 numbers, above 0 for pixel_std. Received: {name}={value}"
                )
            setattr(self, name, tuple(np.broadcast_to(np.ravel(value) * scale, 3).tolist()))


def _create_feature_extractor(
    model: keras.Model, output_layers: Sequence[str] | str | None
) -> keras.Model:
    """Returns a model with the same layers that takes any image size and returns those outputs."""
    if isinstance(model, keras.Sequential) and not model.built:
        model.build((None, None, None, 3))
    inputs = getattr(model, "inputs", None)
    if not isinstance(model, keras.Model) or not inputs or len(inputs) != 1:
        raise ConfigError(
            "Expected a functional or sequential Keras model with one input. Wrap another model as "
            f"keras.Model(x := keras.Input((None, None, 3)), model(x)). Received: {model!r}"
        )
    if len(inputs[0].shape) != 4 or inputs[0].shape[-1] != 3:
        raise ConfigError(f"Expected an input [B, H, W, 3]. Received: {inputs[0].shape}")
    has_fixed_size = inputs[0].shape[1:3] != (None, None)
    if output_layers is None and not has_fixed_size:
        return model
    names = [output_layers] if isinstance(output_layers, str) else output_layers
    outputs = [_find_output(model, name, inputs[0]) for name in names or ()] or model.outputs
    extractor = keras.Model(inputs[0], outputs, name="model")
    if not has_fixed_size:
        return extractor
    try:
        return keras.models.clone_model(
            extractor, keras.Input((None, None, 3)), clone_function=lambda layer: layer
        )
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"{model.name} runs at one image size only. Create it with the input shape "
            f"(None, None, 3) and without its classifier. Keras reports: {error}"
        ) from None


def _find_output(model: keras.Model, name: str, model_input: Any) -> Any:
    pyramid_outputs: Mapping[str, Any] = getattr(model, "pyramid_outputs", None) or {}
    layers = {layer.name: layer for layer in model.layers}
    if name in pyramid_outputs:
        return pyramid_outputs[name]
    if name not in layers:
        hint = format_suggestion(name, [*pyramid_outputs, *layers])
        raise ConfigError(f"output_layers: {model.name} has no layer {name!r}. {hint}")
    if isinstance(model, keras.Sequential):  # its layers get new outputs with each `add`
        output = model_input
        for layer in model.layers[: model.layers.index(layers[name]) + 1]:
            output = layer(output)
        return output
    return layers[name].output


def _measure_outputs(model: keras.Model) -> list[FeatureSpec]:
    small, large = (
        keras.tree.flatten(model.compute_output_spec(keras.KerasTensor((1, size, size, 3))))
        for size in PROBE_SIZES
    )
    specs = []
    for small_output, large_output in zip(small, large, strict=True):
        shape = large_output.shape
        growth = len(shape) == 4 and shape[1] - small_output.shape[1]
        stride = growth and (PROBE_SIZES[1] - PROBE_SIZES[0]) / growth
        if not 1 <= stride <= MAX_STRIDE or not math.log2(stride).is_integer():
            raise ConfigError(
                "Expected output_layers to name feature maps [B, h, w, C] whose strides are powers "
                f"of 2. Received an output of shape {shape} for {PROBE_SIZES[1]} pixels."
            )
        specs.append(FeatureSpec(shape[-1], int(stride)))
    return specs
