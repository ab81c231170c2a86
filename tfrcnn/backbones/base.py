"""The interface of a feature extractor, and its usual form as a sequence of stages."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfrcnn.data.resizing import IMAGENET_MEAN, IMAGENET_STD
from tfrcnn.layers.base import Features, FeatureSpec, Layer
from tfrcnn.utils.errors import ConfigError


class Backbone(Layer):
    """Normalized images [B, H, W, 3] -> feature maps [B, H / stride, W / stride, C] by name.

    A subclass sets `output_specs` and implements `call(images, training=False)`.

    Attributes:
        output_specs: the channels and the stride of each feature map, fine to coarse.
        pixel_mean: subtracted from RGB values between 0 and 255.
        pixel_std: what they are then divided by.
        size_divisor: H and W are multiples of this.
        supports_pyramid: whether the feature sizes are exactly those, as a neck needs them.
        is_single_scale: whether it has one stride only, which the neck resamples to the others.
        uses_seeds: whether `call` also takes `seeds`, int64 [B, 2], for stateless randomness.
        depth_count: the number of values that `get_layer_depth` returns.
    """

    output_specs: dict[str, FeatureSpec]
    pixel_mean: Sequence[float] = tuple(IMAGENET_MEAN.tolist())
    pixel_std: Sequence[float] = tuple(IMAGENET_STD.tolist())
    size_divisor = 32
    supports_pyramid = True
    is_single_scale = False
    uses_seeds = False
    depth_count = 1

    def freeze(self, stage_count: int) -> None:
        """Excludes the first `stage_count` stages from training, if the backbone has stages."""

    def get_layer_depth(self, weight_name: str) -> int:
        """Returns a weight's depth, from 0 at the input, for layer-wise learning rate decay."""
        return 0

    def list_state_dict_keys(self, library: str) -> Iterator[StateDictKeys]:
        """Yields each layer with its keys in the model of "timm" or "torchvision"."""
        raise ConfigError(
            f"{type(self).__name__} cannot load backbone.weights. Set backbone.weights=none."
        )


class StateDictKeys(NamedTuple):
    """The location of a layer's weights in a PyTorch state dict."""

    layer: Layer
    key: str
    norm_key: str | None = None


class Stage(NamedTuple):
    output_spec: FeatureSpec
    layers: list[Layer]


class StagedBackbone(Backbone):
    """A backbone that runs its stages in sequence.

    Args:
        strides: of the feature maps to return. A stride selects the last stage that has it, and
            a repeated stride the last two.
    """

    def __init__(self, strides: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.strides = tuple(strides)
        stages = self.create_stages()
        self.out_indices = _find_out_indices([s.output_spec.stride for s in stages], self.strides)
        self.stages = [stage.layers for stage in stages[: self.out_indices[-1] + 1]]
        self.output_specs = {f"stage{i}": stages[i].output_spec for i in self.out_indices}
        self.depth_count = len(self.stages)

    def create_stages(self) -> list[Stage]:
        raise NotImplementedError

    def freeze(self, stage_count: int) -> None:
        for stage in self.stages[:stage_count]:
            for layer in stage:
                layer.trainable = False

    def get_layer_depth(self, weight_name: str) -> int:
        layer_name = weight_name.removeprefix(f"{self.name}/").partition("/")[0]
        names = [[layer.name for layer in stage] for stage in self.stages]
        return next(index for index, stage in enumerate(names) if layer_name in stage)

    def call(self, images: tf.Tensor, training: bool = False) -> Features:
        features, outputs = images, {}
        for index, stage in enumerate(self.stages):
            for layer in stage:
                features = layer(features)
            if index in self.out_indices:
                outputs[f"stage{index}"] = features
        return outputs


class MaxPool(Layer):
    """Max pooling at stride 2. Its input comes from a ReLU, so zero padding has no effect."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size

    def call(self, features: tf.Tensor) -> tf.Tensor:
        if margin := (self.size - 1) // 2:
            features = tf.pad(features, [[0, 0], [margin] * 2, [margin] * 2, [0, 0]])
        return tf.nn.max_pool2d(features, self.size, 2, "VALID")


def _find_out_indices(stage_strides: list[int], strides: Sequence[int]) -> tuple[int, ...]:
    indices = [len(stage_strides)]
    for stride in reversed(strides):
        matches = [index for index in range(indices[0]) if stage_strides[index] == stride]
        if not matches:
            raise ConfigError(
                f"pyramid.strides cannot be {list(strides)}. "
                f"Choose, in this order, from the backbone's {stage_strides}."
            )
        indices.insert(0, matches[-1])
    return tuple(indices[:-1])
