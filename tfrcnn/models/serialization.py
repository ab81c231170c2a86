"""The metadata that a model is rebuilt from. It names users' classes and never imports them."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import keras

from tfrcnn.backbones.registry import CUSTOM_BACKBONE
from tfrcnn.utils.errors import ConfigError

if TYPE_CHECKING:
    from tfrcnn.models.generalized_rcnn import GeneralizedRCNN

CLASS_PARTS = ("proposal_generator", "roi_heads")  # `build_model` takes these as classes


def get_model_metadata(model: GeneralizedRCNN) -> dict[str, Any]:
    """Returns what travels with every copy of the weights, as JSON values."""
    parts = get_custom_parts(model)
    for name, part in parts.items():
        if name in CLASS_PARTS:
            parts[name] = keras.saving.get_registered_name(part)
        else:
            parts[name] = json.loads(json.dumps(keras.saving.serialize_keras_object(part)))
    return {
        "config": model.config.model_dump(mode="json"),
        "class_names": list(model.class_names),
        "class_ids": list(model.class_ids),
        "trained_images": sorted(model.trained_images),
        "custom_parts": parts,
    }


def get_custom_parts(model: GeneralizedRCNN) -> dict[str, Any]:
    """Returns the arguments of `build_model` that the config does not determine."""
    classes = {name: type(getattr(model, name)) for name in CLASS_PARTS}
    parts: dict[str, Any] = {
        name: cls for name, cls in classes.items() if not cls.__module__.startswith("tfrcnn.")
    }
    if model.config.backbone.name == CUSTOM_BACKBONE:
        parts["backbone"] = model.backbone
    return parts


def deserialize_part(name: str, stored: str | Mapping[str, Any]) -> Any:
    """Returns the class or the backbone that `get_model_metadata` stored for the part `name`."""
    if isinstance(stored, str):
        if part_class := keras.saving.get_registered_object(stored):
            return part_class
        raise ConfigError(
            f"this model's {name} is a {stored.rpartition('>')[2]}, which is not defined here. "
            "Load the model from Python, after importing that class."
        )
    import tfrcnn.backbones.keras_backbone  # noqa: F401  (registers the class)

    try:
        return keras.saving.deserialize_keras_object(dict(stored), safe_mode=True)
    except (TypeError, ValueError) as error:
        while error.__context__:  # Keras wraps the cause once for each enclosing layer
            error = error.__context__  # type: ignore[assignment]
        raise ConfigError(
            f"cannot rebuild this model's {name}: {str(error).strip()[:200]}\nIts layers need "
            "`get_config` and cannot be Lambda layers. Decorate your own layer classes with "
            "@keras.saving.register_keras_serializable(), and import them before loading."
        ) from None
