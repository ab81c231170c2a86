"""XLA's persistent cache, which spares a later process the compilation of the same function."""

import ctypes
import logging
import os
import platform
import re
from pathlib import Path

import pooch
import tensorflow as tf

from tfrcnn.utils.private_api import generate_uid

logger = logging.getLogger(__name__)

CACHE_FLAG = "--tf_xla_persistent_cache_directory"
UID_ALIGNMENT = 2**20  # more than the setup of a run consumes


def enable_compilation_cache(on_cpu: bool = False) -> None:
    """Caches the compilations for a GPU, and with `on_cpu` all. A user's own flag is kept.

    TensorFlow reads its flags when it first lists the devices, so call this before `has_gpu`.
    """
    flags = os.environ.get("TF_XLA_FLAGS", "")
    if CACHE_FLAG in flags or not (on_cpu or _has_cuda_driver()):
        return
    if not on_cpu:
        flags += " --tf_xla_persistent_cache_device_types=GPU"
    # An entry's key covers neither the TensorFlow version nor the hardware.
    hardware = " ".join(_list_gpu_models()) or platform.node()
    name = re.sub(r"[^\w.]+", "-", f"{tf.__version__} {hardware}")
    directory = pooch.os_cache("tfrcnn") / "xla" / name
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        logger.warning("compilations are not cached: %s. Set XDG_CACHE_HOME.", error)
        return
    os.environ["TF_XLA_FLAGS"] = f'{flags} {CACHE_FLAG}="{directory}"'.lstrip()


def align_function_names() -> None:
    """Makes the names of the functions traced next equal in a new run and in a resumed one.

    Those names are part of the cache key, and end in a counter that every eager tensor advances.
    """
    while generate_uid() % UID_ALIGNMENT:
        pass


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _list_gpu_models() -> list[str]:
    """Asks the driver, since asking TensorFlow would make it read its flags."""
    descriptions = map(Path.read_text, Path("/proc/driver/nvidia/gpus").glob("*/information"))
    return sorted(set(re.findall(r"^Model:\s*(.+)", "\n".join(descriptions), re.MULTILINE)))
