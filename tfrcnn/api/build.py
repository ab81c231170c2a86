"""Makes the detector that a config describes, as a Keras model."""

from collections.abc import Sequence

import keras

from tfrcnn.api.load_config import ConfigSource, resolve_config
from tfrcnn.backbones.base import Backbone
from tfrcnn.checkpoint import transfer
from tfrcnn.checkpoint.model_directory import ModelSource, read_model
from tfrcnn.checkpoint.pretrained import adapt_pixel_statistics, load_pretrained
from tfrcnn.config import Config
from tfrcnn.config.loading import adapt, override
from tfrcnn.config.migrations import migrate_config
from tfrcnn.data.statistics import estimate_anchors
from tfrcnn.layers import BoxHead
from tfrcnn.models import GeneralizedRCNN, ProposalGenerator, RoIHeads, build_model
from tfrcnn.models.builder import adapt_config_to_backbone
from tfrcnn.models.serialization import deserialize_part
from tfrcnn.utils.errors import ConfigError
from tfrcnn.utils.private_api import list_sublayers


def build(
    config: ConfigSource,
    class_names: Sequence[str],
    backbone: Backbone | None = None,
    init_from: ModelSource | None = None,
    *,
    class_ids: Sequence[int] | None = None,
    proposal_generator: type[ProposalGenerator] | None = None,
    roi_heads: type[RoIHeads] | None = None,
) -> GeneralizedRCNN:
    """Returns a detector that starts from `backbone.weights`, or from `init_from`.

    Args:
        config: a `Config`, a preset name or a YAML file.
        class_names: without background, in the order of the records' label map.
        backbone: replaces the config's, for example a `KerasBackbone`.
        init_from: a model directory, "voc", a .keras file or a model. Each layer that fits is
            copied, and the outputs of classes with the same name.
        class_ids: the id that each class has in an export. The default counts from 1.
        proposal_generator: a class that is called with the arguments of the built-in one.
        roi_heads: likewise, for example a subclass of `StandardRoIHeads` with a further loss.
    """
    _check_classes(class_names, class_ids)
    config = resolve_config(config)
    if (policy := keras.config.dtype_policy().name).startswith(
        "mixed"
    ) and config.precision == "auto":
        config = adapt(config, {"precision": policy})
    if init_from is not None:
        metadata = read_model(init_from, with_weights=False)[1]
        config = _inherit_from_source(config, migrate_config(metadata["config"]))
        if backbone is None and (stored := metadata.get("custom_parts", {}).get("backbone")):
            backbone = deserialize_part("backbone", stored)
    config = adapt_config_to_backbone(config, backbone)
    loads_pretrained = init_from is None and config.backbone.weights != "none"
    if loads_pretrained:
        config = adapt_pixel_statistics(config)
    model = build_model(
        estimate_anchors(config, annotations=[]),
        class_names,
        class_ids,
        backbone=backbone,
        proposal_generator=proposal_generator,
        roi_heads=roi_heads,
    )
    if loads_pretrained:
        box_heads = [part for part in list_sublayers(model.roi_heads) if isinstance(part, BoxHead)]
        load_pretrained(config.backbone, model.backbone, box_heads)
    if init_from is not None:
        transfer.init_from(model, init_from)
    return model


def _check_classes(class_names: Sequence[str], class_ids: Sequence[int] | None) -> None:
    if isinstance(class_names, str) or not class_names or len(set(class_names)) < len(class_names):
        raise ConfigError(f"Expected distinct class names. Received: class_names={class_names!r}")
    if class_ids is not None and (len(set(class_ids)) != len(class_names) or min(class_ids) < 1):
        raise ConfigError(
            f"Expected a distinct id >= 1 for each class name. Received: class_ids={class_ids!r}"
        )


def _inherit_from_source(config: Config, source: Config) -> Config:
    """Returns `config` with the source's values of the keys that its weights depend on."""
    values = {
        "backbone.pixel_mean": source.backbone.pixel_mean,
        "backbone.pixel_std": source.backbone.pixel_std,
    }
    anchors = {
        f"anchors.{key}": getattr(source.anchors, key)
        for key in ("sizes", "ratios")
        if getattr(config.anchors, key) == "auto"
    }
    return override(adapt(config, values), anchors)
