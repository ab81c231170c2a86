"""The backbones that `backbone.name` can choose."""

import pkgutil
from typing import TYPE_CHECKING

from tfrcnn.utils.errors import ConfigError, format_suggestion

if TYPE_CHECKING:
    from tfrcnn.backbones.base import Backbone

CUSTOM_BACKBONE = "custom"  # the name of a backbone that is passed as an object

# The built-in classes are imported on first use, so that checking a name needs no TensorFlow.
_BACKBONES: dict[str, str | type[Backbone]] = {
    "vgg16": "tfrcnn.backbones.vgg:VGG16",
    "resnet18": "tfrcnn.backbones.resnet:ResNet18",
    "resnet34": "tfrcnn.backbones.resnet:ResNet34",
    "resnet50": "tfrcnn.backbones.resnet:ResNet50",
    "resnet101": "tfrcnn.backbones.resnet:ResNet101",
    "mobilenet_v3_large": "tfrcnn.backbones.mobilenet:MobileNetV3Large",
    "convnext_tiny": "tfrcnn.backbones.convnext:ConvNeXtTiny",
    "convnext_small": "tfrcnn.backbones.convnext:ConvNeXtSmall",
    "convnext_base": "tfrcnn.backbones.convnext:ConvNeXtBase",
    "dinov2_small": "tfrcnn.backbones.dinov2:DINOv2Small",
    "dinov2_base": "tfrcnn.backbones.dinov2:DINOv2Base",
    "dinov2_large": "tfrcnn.backbones.dinov2:DINOv2Large",
    "zf": "tfrcnn.backbones.caffe:ZF",
    "caffenet": "tfrcnn.backbones.caffe:CaffeNet",
    "vgg_cnn_m_1024": "tfrcnn.backbones.caffe:VGGM1024",
}


def register_backbone(name: str, backbone_class: type) -> None:
    """Makes a `Backbone` subclass available as `backbone.name`.

    Args:
        name: in lower case, with underscores.
        backbone_class: it is called with `strides`, those of the feature maps to return, and
            with Keras's `name`.
    """
    if name == CUSTOM_BACKBONE or isinstance(_BACKBONES.get(name), str):
        raise ConfigError(f"Expected a new backbone name. Received: name={name!r}")
    _BACKBONES[name] = backbone_class


def list_backbones() -> list[str]:
    return list(_BACKBONES)


def check_backbone_name(name: str) -> None:
    if name != CUSTOM_BACKBONE and name not in _BACKBONES:
        raise ConfigError(
            f"backbone.name cannot be {name!r}. {format_suggestion(name, _BACKBONES)}"
        )


def get_backbone_class(name: str) -> type[Backbone]:
    check_backbone_name(name)
    if name == CUSTOM_BACKBONE:
        raise ConfigError(
            f"backbone.name={name} stands for a backbone object. Pass it as `backbone=` in Python."
        )
    entry = _BACKBONES[name]
    return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
