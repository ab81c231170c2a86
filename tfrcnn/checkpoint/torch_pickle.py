"""Reads what `torch.save` wrote, without PyTorch and without running code from the file.

Tensors become NumPy arrays. Every other class or function that the pickle names becomes an inert
placeholder, so a training checkpoint with its optimizer and arguments is readable too.
"""

import functools
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import IO, Any

import ml_dtypes
import numpy as np

# (key, dtype, element count) -> the flat array that tensors are views of
type StorageLoader = Callable[[str, np.dtype, int], np.ndarray]

LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
STORAGE_DTYPES = {
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ShortStorage": np.int16,
    "CharStorage": np.int8,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}


def read_zip_format(file: IO[bytes]) -> object:
    """Returns the object in a file of PyTorch 1.6 or later: a pickle and one member per storage."""
    with zipfile.ZipFile(file) as archive:
        root = archive.namelist()[0].partition("/")[0]

        @functools.cache
        def read_storage(key: str, dtype: np.dtype, count: int) -> np.ndarray:
            return np.frombuffer(archive.read(f"{root}/data/{key}"), dtype, count)

        with archive.open(f"{root}/data.pkl") as member:
            return _TensorUnpickler(member, read_storage).load()


def read_legacy_format(file: IO[bytes]) -> object:
    """Returns the object in an older file: five pickles, followed by the storages."""
    storages: dict[str, np.ndarray] = {}

    def allocate_storage(key: str, dtype: np.dtype, count: int) -> np.ndarray:
        return storages.setdefault(key, np.empty(count, dtype))

    pickles = (_TensorUnpickler(file, allocate_storage).load() for _ in range(5))
    if next(pickles) != LEGACY_MAGIC_NUMBER:
        raise pickle.UnpicklingError("torch.save did not write this pickle")
    _version, _platform, content, storage_keys = pickles
    for key in storage_keys:
        file.read(8)  # the element count, which the pickle already gave
        buffer = storages.pop(key).view(np.uint8)
        buffer[:] = np.frombuffer(file.read(buffer.size), np.uint8, buffer.size)
    if storages:
        raise pickle.UnpicklingError(f"{len(storages)} storages have no data")
    return content


class _Placeholder:
    """Accepts and discards whatever a pickle can do with an object."""

    def _discard(self, *args: object, **kwargs: object) -> None:
        pass

    __init__ = __call__ = __setstate__ = __setitem__ = append = extend = _discard


class _TensorUnpickler(pickle.Unpickler):
    """Resolves names from a fixed table, and never imports anything."""

    def __init__(self, file: IO[bytes], load_storage: StorageLoader) -> None:
        super().__init__(file, encoding="latin1")  # for the strings of Python 2
        self._load_storage = load_storage

    def find_class(self, module: str, name: str) -> object:
        # A pickle can set attributes on what it receives, so these are new or immutable objects.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _create_view(*arguments[:4])
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in STORAGE_DTYPES:
                return STORAGE_DTYPES[name]
        return type(name, (_Placeholder,), {})

    def persistent_load(self, storage_id: Any) -> np.ndarray:
        _, element_type, key, _device, count, *_ = storage_id
        if element_type not in STORAGE_DTYPES.values():
            raise pickle.UnpicklingError(f"{element_type.__name__} is not supported")
        return self._load_storage(key, np.dtype(element_type), count)


def _create_view(
    storage: np.ndarray, offset: int, shape: Sequence[int], strides: Sequence[int]
) -> np.ndarray:
    """Returns a tensor's elements. NumPy refuses a view that reaches outside `storage`."""
    byte_strides = [stride * storage.itemsize for stride in strides]
    return np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, byte_strides)
