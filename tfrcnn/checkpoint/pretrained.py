"""A backbone's pretrained weights, and the pixel statistics that they were trained with."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrcnn.backbones.base import Backbone
from tfrcnn.checkpoint import hub
from tfrcnn.checkpoint.backbone_import import import_backbone
from tfrcnn.config import BackboneConfig, Config
from tfrcnn.config.loading import adapt
from tfrcnn.data.resizing import IMAGENET_MEAN, IMAGENET_STD
from tfrcnn.layers.box_head import BoxHead
from tfrcnn.utils.errors import ConfigError, DataError

logger = logging.getLogger(__name__)

# What backbone.weights=imagenet stands for. All of them expect ImageNet's pixel statistics.
DEFAULT_WEIGHTS = {
    "vgg16": "timm/vgg16.tv_in1k",
    "resnet18": "timm/resnet18.tv_in1k",
    "resnet34": "timm/resnet34.tv_in1k",
    "resnet50": "timm/resnet50.tv_in1k",
    "resnet101": "timm/resnet101.tv_in1k",
    "mobilenet_v3_large": "timm/mobilenetv3_large_100.ra_in1k",
    "convnext_tiny": "timm/convnext_tiny.in12k_ft_in1k",
    "convnext_small": "timm/convnext_small.in12k_ft_in1k",
    "convnext_base": "timm/convnext_base.fb_in22k_ft_in1k",
    "dinov2_small": "facebook/dinov2-small",
    "dinov2_base": "facebook/dinov2-base",
    "dinov2_large": "facebook/dinov2-large",
}


def adapt_pixel_statistics(config: Config) -> Config:
    """Returns `config` with the mean and deviation of `backbone.weights`, unless ImageNet's."""
    source = config.backbone.weights
    mean, std = _read_pixel_statistics(source)
    values = {}
    for key, stated, default in (("mean", mean, IMAGENET_MEAN), ("std", std, IMAGENET_STD)):
        if stated is None or getattr(config.backbone, f"pixel_{key}") is not None:
            continue
        try:
            scaled = np.broadcast_to(255 * np.array(stated, float), 3).round(4).tolist()
        except ValueError, TypeError:
            raise DataError(
                f"Expected three numbers as the {key} in the config of {source}. Received: "
                f"{stated!r}. Set backbone.pixel_{key}."
            ) from None
        if not np.allclose(scaled, default):
            logger.info("Using backbone.pixel_%s=%s, which %s expects.", key, scaled, source)
            values[f"backbone.pixel_{key}"] = scaled
    return adapt(config, values)


def load_pretrained(
    config: BackboneConfig, backbone: Backbone, box_heads: Sequence[BoxHead] = ()
) -> None:
    """Fills `backbone` from `config.weights`, and the heads that have its fc6 and fc7."""
    source = config.weights
    if source == "imagenet":
        if config.name not in DEFAULT_WEIGHTS:
            raise ConfigError(
                f"no ImageNet weights are known for {config.name}. Set backbone.weights to a "
                "file, or to none to train from scratch."
            )
        source = DEFAULT_WEIGHTS[config.name]
    import_backbone(hub.locate_weights(source), config.name, backbone, box_heads)
    _check_timm_architecture(source, config.name)


def _read_model_config(source: str) -> dict[str, Any]:
    is_known = source in ("imagenet", "none", *DEFAULT_WEIGHTS.values())
    return {} if is_known else hub.read_json(source, "config.json")


def _read_pixel_statistics(source: str) -> tuple[Any, Any]:
    """Returns the mean and the deviation for pixels from 0 to 1, each None if it is not stated."""
    match _read_model_config(source):
        case {"pretrained_cfg": dict(timm_config)}:
            return timm_config.get("mean"), timm_config.get("std")
        case {"model_type": _}:
            processor_config = hub.read_json(source, "preprocessor_config.json")
            if not processor_config.get("do_normalize", True):
                return 0, 1
            return processor_config.get("image_mean"), processor_config.get("image_std")
    return None, None


def _check_timm_architecture(source: str, backbone_name: str) -> None:
    """Refuses a variant with the same tensors but other operations, such as tf_mobilenetv3."""
    owner, _, model_name = DEFAULT_WEIGHTS.get(backbone_name, "").partition("/")
    expected = model_name.partition(".")[0]
    match _read_model_config(source):
        case {"pretrained_cfg": _, "architecture": actual} if (
            owner == "timm" and actual != expected
        ):
            raise DataError(
                f"The config.json of {source} has the architecture {actual!r}, but "
                f"backbone.name={backbone_name} is timm's {expected!r}. Choose weights of that one."
            )
