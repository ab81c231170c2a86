"""Makes a config from a preset, a YAML file or a `pipeline.config`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrcnn.backbones.registry import check_backbone_name
from tfrcnn.config import Config, loading
from tfrcnn.config.pipeline_config import is_pipeline_config, read_pipeline_config

ConfigSource = Config | str | os.PathLike[str]


def load_config(
    source: str | os.PathLike[str] = loading.DEFAULT_PRESET,
    overrides: Mapping[str, Any] | None = None,
) -> Config:
    """Returns a validated config.

    Args:
        source: a preset name, a YAML file, or a `pipeline.config` of the Object Detection API.
        overrides: values by dotted key, such as `{"train.epochs": 3}`.
    """
    if is_pipeline_config(Path(source)):
        config = loading.override(read_pipeline_config(Path(source)), overrides)
    else:
        config = loading.load_config(source, overrides)
    check_backbone_name(config.backbone.name)
    return config


def resolve_config(source: ConfigSource) -> Config:
    return source if isinstance(source, Config) else load_config(source)
