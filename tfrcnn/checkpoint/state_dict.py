"""Copies weights out of a PyTorch state dict."""

from collections.abc import Mapping
from pathlib import Path
from types import EllipsisType

import numpy as np
import tensorflow as tf

from tfrcnn.layers.convolution import Conv
from tfrcnn.layers.dense import Dense
from tfrcnn.utils.errors import DataError

# The indices of the file's output channels in the layer's order, or ... for the same order.
type OutputOrder = np.ndarray | EllipsisType

BATCH_NORM_EPSILON = 1e-5
MAX_LISTED_MISMATCHES = 5


class StateDict:
    """The tensors of a file that are not yet copied, and the mismatches found so far.

    Args:
        path: the file, for messages.
        tensors: its arrays by key.
    """

    def __init__(self, path: Path, tensors: Mapping[str, np.ndarray]) -> None:
        self.path = path
        self.tensors = dict(tensors)
        self.epsilon = BATCH_NORM_EPSILON  # which a state dict does not store
        self._mismatches: list[str] = []
        self.discard(*(key for key in tensors if key.endswith(".num_batches_tracked")))

    def pop(self, key: str, *shape: int) -> np.ndarray:
        """Removes a tensor and returns it in float32 and `shape`, give or take axes of size 1."""
        tensor = self.tensors.pop(key, None)
        if tensor is None:
            problem = "it is missing"
        elif tensor.squeeze().shape != tuple(size for size in shape if size != 1):
            problem = f"received {list(tensor.shape)}"
        elif not np.isfinite(tensor).all():
            problem = "it holds NaN or infinity"
        else:
            return tensor.astype(np.float32, copy=False).reshape(shape)
        self._mismatches.append(f"{key}: expected {list(shape)}, {problem}")
        return np.ones(shape, np.float32)

    def discard(self, *names: str) -> None:
        """Removes the tensors or modules with these names, which are not needed."""
        prefixes = tuple(f"{name}." for name in names)
        for key in [key for key in self.tensors if f"{key}.".startswith(prefixes)]:
            del self.tensors[key]

    def copy_conv(
        self, layer: Conv, key: str, norm_key: str | None = None, order: OutputOrder = ...
    ) -> None:
        """Fills a convolution, and folds the batch normalization at `norm_key` into it."""
        height, width, channels, filters = layer.kernel.shape
        kernel = self.pop(f"{key}.weight", filters, channels, height, width)
        layer.kernel.assign(kernel[order].transpose(2, 3, 1, 0))
        if norm_key is None:
            layer.bias.assign(self.pop(f"{key}.bias", filters)[order])
            return
        gamma, beta, mean, variance = (
            self.pop(f"{norm_key}.{name}", filters)
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + self.epsilon)
        layer.scale.assign(scale)
        layer.bias.assign(beta - mean * scale)

    def copy_dense(
        self, layer: Dense, key: str, grid_size: int = 1, order: OutputOrder = ...
    ) -> None:
        """Fills a layer whose input is a flattened grid, which PyTorch flattens channels first."""
        input_count, units = layer.kernel.shape
        kernel_key = f"{key}.weight"
        if (kernel := self.tensors.get(kernel_key)) is not None and kernel.ndim == 4:
            self.tensors[kernel_key] = kernel.reshape(len(kernel), -1)  # timm stores convolutions
        kernel = self.pop(kernel_key, units, input_count)[order].reshape(units, -1, grid_size**2)
        layer.kernel.assign(tf.reshape(tf.transpose(kernel), [input_count, units]))
        layer.bias.assign(self.pop(f"{key}.bias", units)[order])

    def check_complete(self, network: str, hint: str) -> None:
        """Raises DataError if a tensor did not fit, or was neither copied nor discarded."""
        mismatches = self._mismatches + [f"{key}: unused by this network" for key in self.tensors]
        if mismatches:
            lines = "".join(f"\n  {line}" for line in mismatches[:MAX_LISTED_MISMATCHES])
            raise DataError(
                f"{self.path} does not fit {network}. {hint} "
                f"The first of {len(mismatches)} mismatches:{lines}"
            )
