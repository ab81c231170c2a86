"""Imports TensorFlow sooner, and without the lines that it prints before it reads its log level."""

import gc
import importlib.machinery
import logging
import os
import sys
from types import ModuleType
from typing import Any

STDERR = 2


class _QuietLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        original = os.dup(STDERR)
        gc.disable()
        try:
            with open(os.devnull, "w") as null_device:
                os.dup2(null_device.fileno(), STDERR)
                super().exec_module(module)
        finally:
            os.dup2(original, STDERR)
            os.close(original)
            gc.freeze()  # its objects last, so no collection needs to walk them again
            gc.enable()
        logging.getLogger("tensorflow").setLevel(logging.ERROR)


class _TensorFlowFinder:
    @staticmethod
    def find_spec(name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name) if name == "tensorflow" else None
        if spec and spec.origin:
            spec.loader = _QuietLoader(name, spec.origin)
        return spec


def silence_tensorflow_import() -> None:
    """Takes effect if and when it is imported. TF_CPP_MIN_LOG_LEVEL=0 brings everything back."""
    if (
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
        and _TensorFlowFinder not in sys.meta_path
    ):
        sys.meta_path.insert(0, _TensorFlowFinder)
