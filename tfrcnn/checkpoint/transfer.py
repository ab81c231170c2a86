"""Initializes a new model with the weights of another."""

import logging
import re
from collections.abc import Sequence

import numpy as np

from tfrcnn.checkpoint.model_directory import ModelSource, read_model
from tfrcnn.config import Config
from tfrcnn.config.migrations import migrate_config
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.utils.errors import ConfigError
from tfrcnn.utils.text import format_names, get_match_key

logger = logging.getLogger(__name__)

CLASSIFIER_LAYERS = re.compile(r"head\d*/scores|mask_head/logits")
BOX_REGRESSOR = "head/deltas"  # it has outputs for each class, except in a cascade
PER_ANCHOR_LAYERS = ("rpn/objectness", "rpn/deltas")


def init_from(model: GeneralizedRCNN, source: ModelSource) -> list[str]:
    """Copies each layer whose shape fits, and the outputs of classes with the same name.

    Returns:
        The names of the layers that keep their initial weights.
    """
    saved, metadata = read_model(source)
    source_config, config = migrate_config(metadata["config"]), model.config
    source_name = "the given model" if isinstance(source, GeneralizedRCNN) else source
    if source_config.backbone.name != config.backbone.name:
        raise ConfigError(
            f"{source_name} is built on {source_config.backbone.name}, this config on "
            f"{config.backbone.name}. Leave out --config to train with that model's settings."
        )
    weights = model.named_weights()
    source_indices = _match_classes(model.class_names, metadata["class_names"])
    reset = _list_incompatible_layers(source_config, config)
    for name in saved.keys() & weights.keys():
        layer = _get_layer_name(name)
        is_per_class = CLASSIFIER_LAYERS.fullmatch(layer) or (
            layer == BOX_REGRESSOR and not config.head.cascade_ious
        )
        if (
            is_per_class
            and layer not in reset
            and saved[name].shape[:-1] == weights[name].shape[:-1]
        ):
            source_count = len(metadata["class_names"])
            saved[name] = _merge_outputs(
                saved[name], source_count, weights[name].numpy(), source_indices
            )
    reset |= {
        _get_layer_name(name)
        for name, weight in weights.items()
        if name not in saved or saved[name].shape != weight.shape
    }
    for name, weight in weights.items():
        if _get_layer_name(name) not in reset:
            weight.assign(saved[name])
    model.trained_images |= frozenset(metadata.get("trained_images", ()))

    logger.info(
        "Starting from %s. Layers reset: %s.", source_name, ", ".join(sorted(reset)) or "none"
    )
    new_classes = [name for k, name in enumerate(model.class_names, 1) if k not in source_indices]
    if new_classes:
        logger.info("Outputs reset for new classes: %s.", format_names(new_classes))
    return sorted(reset)


def _get_layer_name(weight_name: str) -> str:
    return weight_name.rpartition("/")[0]


def _list_incompatible_layers(source: Config, config: Config) -> set[str]:
    """Returns the layers whose outputs mean something else, even if their shapes are equal."""
    layers: set[str] = set()
    if source.anchors != config.anchors and not config.uses_precomputed_proposals:
        layers.update(PER_ANCHOR_LAYERS)
    if source.head.classifier == "svm":
        layers.update(["head/scores", BOX_REGRESSOR])
    if bool(source.head.cascade_ious) != bool(config.head.cascade_ious):
        layers.add(BOX_REGRESSOR)
    return layers


def _match_classes(names: Sequence[str], source_names: Sequence[str]) -> dict[int, int]:
    """Returns the source's output index for each output that it has, the background included."""
    indexed = list(enumerate(source_names, 1))
    by_name = {get_match_key(name): k for k, name in indexed} | {name: k for k, name in indexed}
    matches = {
        k: by_name.get(name, by_name.get(get_match_key(name))) for k, name in enumerate(names, 1)
    }
    return {0: 0} | {k: source_index for k, source_index in matches.items() if source_index}


def _merge_outputs(
    saved: np.ndarray, source_class_count: int, initial: np.ndarray, source_indices: dict[int, int]
) -> np.ndarray:
    """Returns `initial` [..., outputs] with the saved values of each matched class."""
    source = saved.reshape(*saved.shape[:-1], source_class_count + 1, -1)
    merged = initial.reshape(*initial.shape[:-1], -1, source.shape[-1]).copy()
    merged[..., list(source_indices), :] = source[..., list(source_indices.values()), :]
    return merged.reshape(initial.shape)
