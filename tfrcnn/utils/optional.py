"""Imports of optional dependencies."""

import importlib
from types import ModuleType

from tfrcnn.utils.errors import ConfigError


def import_optional(module_name: str, extra: str) -> ModuleType:
    """Returns the module, or raises ConfigError with the command that installs its `extra`."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ConfigError(
            f'Could not import {module_name} ({error}). Run: pip install "tfrcnn[{extra}]"'
        ) from None
