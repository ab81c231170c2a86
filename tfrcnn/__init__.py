"""The R-CNN detectors on TensorFlow and Keras 3. `__init__.pyi` lists the public names."""

import os
import platform

import lazy_loader

__version__ = "0.2.0"

os.environ.setdefault("KERAS_BACKEND", "tensorflow")
if platform.machine() in ("x86_64", "AMD64"):
    # TensorFlow enables oneDNN on the newest processors only, but older ones gain as much.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

# Imported on first use, so that `--help` and scoring a file do not wait for TensorFlow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
