"""Reads configs that earlier releases stored."""

from collections.abc import Mapping
from typing import Any

from tfrcnn.config.schema import Config

# Keys that version 1 lacks, with the values that reproduce its results.
VERSION_1_VALUES = {"image.high_bit_depth": "high_byte", "pooling.legacy_levels": True}


def migrate_config(tree: Mapping[str, Any]) -> Config:
    """Returns the config of a stored `Config.model_dump()`, from any release."""
    sections = dict(tree)
    for key, value in VERSION_1_VALUES.items():
        section, name = key.split(".")
        sections[section] = {name: value} | sections[section]
    return Config.model_validate(sections)
