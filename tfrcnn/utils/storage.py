"""Reading local files, and remote ones such as `gs://` through TensorFlow's file systems."""

import contextlib
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from etils.epath import backend

from tfrcnn.utils.errors import DataError
from tfrcnn.utils.outputs import PathLike

MAX_TEXT_BYTES = 32 << 20


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


@contextlib.contextmanager
def open_binary(path: PathLike) -> Iterator[IO[Any]]:
    with _get_backend(path) as file_system, file_system.open(path, "rb") as file:
        yield file


def get_file_status(path: PathLike) -> tuple[int, float]:
    """Returns the size in bytes and the modification time, which is 0 where it is unknown."""
    if not is_remote(path):  # etils also looks up the owner, which fails in many containers
        status = os.stat(path)
        return status.st_size, status.st_mtime
    with _get_backend(path) as file_system:
        remote_status = file_system.stat(path)
        return remote_status.length, remote_status.mtime


def get_file_size(path: PathLike) -> int:
    return get_file_status(path)[0]


def list_directory(path: PathLike) -> list[str]:
    """Returns the sorted names in a directory, except hidden ones. Any other path has none."""
    with _get_backend(path) as file_system:
        names = file_system.listdir(path) if file_system.isdir(path) else []
    return sorted(name.rstrip("/") for name in names if not name.startswith("."))


def match_files(pattern: str) -> list[str]:
    """Returns the file named `pattern`, or else the files that match it as a shell pattern."""
    with _get_backend(pattern) as file_system:
        paths = [pattern] if file_system.exists(pattern) else file_system.glob(pattern)
        return sorted(path for path in paths if not file_system.isdir(path))


def read_bytes(path: PathLike, max_bytes: int = MAX_TEXT_BYTES) -> bytes:
    if (size := get_file_size(path)) > max_bytes:
        raise DataError(f"{path}: {size:,} bytes is over the limit of {max_bytes >> 20} MiB.")
    with open_binary(path) as file:
        return file.read()


def read_text(path: PathLike) -> str:
    """Reads UTF-8, or the UTF-16 or UTF-32 that the first bytes indicate."""
    content = read_bytes(path)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: not {error.encoding} text. Save it as UTF-8.") from None


def create_temporary_directory(owner: object) -> Path:
    """Returns a new directory that is deleted with `owner`, or else when the process exits."""
    directory = Path(tempfile.mkdtemp(prefix="tfrcnn-"))
    weakref.finalize(owner, shutil.rmtree, directory, ignore_errors=True)
    return directory


@contextlib.contextmanager
def _get_backend(path: PathLike) -> Iterator[backend.Backend]:
    """`epath.Path` would choose the backend too, but knows fewer schemes than TensorFlow."""
    if not is_remote(path):
        yield backend.os_backend
        return
    try:
        yield backend.tf_backend
    except backend.tf_backend.tf.errors.OpError as error:
        raise DataError(f"{path}: {error.message}") from None
