"""How a model runs on this host's device. Weights, boxes and losses are always float32."""

import tensorflow as tf

from tfrcnn.config import Config
from tfrcnn.ops.kernels import onednn

DTYPES = {"float32": tf.float32, "mixed_bfloat16": tf.bfloat16, "mixed_float16": tf.float16}
FLOAT16_CAPABILITY = 7  # the major compute capability whose tensor cores lack bfloat16


def get_compute_dtype(config: Config) -> tf.DType:
    """Returns the dtype of the activations, resolving `precision="auto"`."""
    if config.precision != "auto":
        return DTYPES[config.precision]
    capability = _get_compute_capability()
    if capability == FLOAT16_CAPABILITY:
        return tf.float16
    # On a CPU, depthwise convolutions are slower in bfloat16.
    is_slower = capability is None and config.backbone.name.startswith("mobilenet")
    return tf.bfloat16 if has_fast_bfloat16() and not is_slower else tf.float32


def get_inference_dtype(config: Config) -> tf.DType:
    """Returns the dtype for validation and detection: that of training on a GPU, else float32."""
    return get_compute_dtype(config) if has_gpu() else tf.float32


def has_fast_bfloat16() -> bool:
    capability = _get_compute_capability()
    return onednn.has_bfloat16() if capability is None else capability > FLOAT16_CAPABILITY


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def uses_xla(config: Config) -> bool:
    """Resolves `train.xla="auto"`. On a CPU, XLA's convolutions are slower than TensorFlow's."""
    return has_gpu() if config.train.xla == "auto" else config.train.xla


def get_gpu_memory_bytes() -> int | None:
    """Returns the memory that TensorFlow may use on the smallest GPU, or None without a GPU."""
    if not has_gpu():
        return None
    devices = tf.compat.v1.Session(graph=tf.Graph()).list_devices()
    return min(device.memory_limit_bytes for device in devices if device.device_type == "GPU")


def _get_compute_capability() -> int | None:
    """Returns the lowest major version among the GPUs, or None without a GPU."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return min((gpu.get("compute_capability", (0, 0))[0] for gpu in details), default=None)
