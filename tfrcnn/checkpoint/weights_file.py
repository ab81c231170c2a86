"""Reads the named tensors of a .safetensors or .pth file, whatever its suffix."""

import re
from pathlib import Path

import numpy as np
import safetensors.numpy

from tfrcnn.checkpoint import torch_pickle
from tfrcnn.utils.errors import DataError

# The entries under which training scripts store the state dict, beside the optimizer's state.
CHECKPOINT_ENTRIES = ("model", "state_dict", "model_state_dict", "model_state", "net")
# What DataParallel, torch.compile and a Lightning module put before the keys.
WRAPPER_PREFIXES = re.compile(r"^(?:(?:module|_orig_mod|model)\.)+")
SAVE_HINT = "Save it with torch.save(model.state_dict(), FILE)."


def read_weights_file(path: Path) -> dict[str, np.ndarray]:
    """Returns the tensors of the state dict in `path` by their keys, without wrapper prefixes."""
    if not path.is_file():
        raise DataError(f"{path} is not a file. Expected a .safetensors or .pth state dict.")
    content = _read_content(path)
    for entry in CHECKPOINT_ENTRIES:
        if isinstance(content, dict) and isinstance(content.get(entry), dict):
            content = content[entry]
    if not isinstance(content, dict):
        raise DataError(f"{path} holds more than weights, or none. {SAVE_HINT}")
    tensors = {
        WRAPPER_PREFIXES.sub("", key): value
        for key, value in content.items()
        if isinstance(key, str) and isinstance(value, np.ndarray)
    }
    if not tensors:
        raise DataError(f"{path} is not a state dict, and holds none. {SAVE_HINT}")
    return tensors


def _read_content(path: Path) -> object:
    with path.open("rb") as file:
        header = file.peek()
        try:
            if header[8:9] == b"{":  # a JSON header after its length
                return safetensors.numpy.load_file(path)
            if header.startswith(b"PK"):
                return torch_pickle.read_zip_format(file)
            if header.startswith(b"\x80"):
                return torch_pickle.read_legacy_format(file)
        except Exception as error:  # a corrupt pickle can raise any type of exception
            raise DataError(
                f"{path} is corrupt, truncated or not a state dict ({error}). "
                "Download or save it again."
            ) from None
    raise DataError(
        f"{path} is neither a safetensors nor a torch.save file: it starts with {header[:24]!r}. "
        "Download or save it again."
    )
