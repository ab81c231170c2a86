"""The guard for every output path, and atomic writes.

A command replaces only its own earlier output: never an image, an annotation, records or a model.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from tfrcnn.utils.errors import InputError

type PathLike = str | os.PathLike[str]
# Takes the first HEADER_BYTES of an existing file. True if this kind of output starts that way.
type OutputRecognizer = Callable[[bytes], object]

HEADER_BYTES = 2**16
PARTIAL_SUFFIX = ".tfrcnn.partial"


class OutputGuard:
    """Checks a command's output paths before it starts its work.

    Args:
        inputs: the paths that the command reads. None of them can be an output, whatever it holds.
    """

    def __init__(self, inputs: Iterable[object] = ()) -> None:
        self._reserved = {_identify(path) for path in inputs if isinstance(path, str | os.PathLike)}

    def check_file(self, path: PathLike, flag: str, is_own_output: OutputRecognizer) -> None:
        """Raises InputError unless `path` is new, empty, a stream or an earlier such output."""
        path = _to_local_path(path, flag)
        if _is_stream(path):
            return
        if (identity := _identify(path)) in self._reserved:
            raise InputError(f"{flag} {path} is also an input or another output. Choose another.")
        self._reserved.add(identity)
        if path.is_dir():
            raise InputError(f"{flag} {path} is a directory. Expected a file name.")
        if path.exists():
            with path.open("rb") as file:
                header = file.read(HEADER_BYTES)
            if header and not is_own_output(header):
                raise InputError(
                    f"{flag} would overwrite {path}, which is not an earlier output of {flag}. "
                    "Choose another path, or delete that file."
                )
        _check_writable(path, flag)

    def check_directory(self, path: PathLike, flag: str) -> None:
        """Raises InputError unless files can be created in `path`. Check each of them too."""
        path = _to_local_path(path, flag)
        if path.exists() and not path.is_dir():
            raise InputError(f"{flag} {path} is a file. Expected a directory.")
        _check_writable(path, flag)


@contextmanager
def open_atomically(path: PathLike) -> Iterator[IO[bytes]]:
    """Yields a binary file that replaces `path`, local or remote, once it is complete."""
    if _is_stream(path):
        with open(path, "wb") as stream:
            yield stream
        return
    try:
        with _replace_remote(str(path)) if "://" in str(path) else _replace_local(path) as file:
            yield file
    except OSError as error:
        raise InputError(
            f"could not write {os.fspath(path)}: {error.strerror or error}. Earlier files are "
            "unchanged. Free disk space or fix the permissions, then run the same command again."
        ) from None


def write_atomically(path: PathLike, content: str | bytes) -> None:
    """Replaces `path` with `content`. Text is UTF-8, with escapes for undecodable file names."""
    with open_atomically(path) as file:
        file.write(
            content.encode(errors="backslashreplace") if isinstance(content, str) else content
        )


@contextmanager
def _replace_local(path: PathLike) -> Iterator[IO[bytes]]:
    destination = Path(path).resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(destination.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _replace_remote(path: str) -> Iterator[IO[bytes]]:
    """Writes a local file first, because a `GFile` cannot seek while it writes."""
    import tensorflow as tf

    with tempfile.NamedTemporaryFile() as file:
        yield file
        file.flush()
        try:
            tf.io.gfile.makedirs(os.path.dirname(path))
            tf.io.gfile.copy(file.name, path + PARTIAL_SUFFIX, overwrite=True)
            tf.io.gfile.rename(path + PARTIAL_SUFFIX, path, overwrite=True)
        except tf.errors.OpError as error:
            raise OSError(error.message) from None


def _to_local_path(path: PathLike, flag: str) -> Path:
    if not os.fspath(path) or "://" in os.fspath(path):
        raise InputError(f"Expected a local path for {flag}. Received: {os.fspath(path)!r}")
    return Path(path)


def _is_stream(path: PathLike) -> bool:
    """True for a pipe or a device, such as /dev/stdout."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _identify(path: PathLike) -> tuple[int, int] | str:
    """Returns a value that is equal for all names and links of one file."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _check_writable(path: Path, flag: str) -> None:
    existing = next(parent for parent in (path, *path.absolute().parents) if parent.exists())
    if existing != path and not existing.is_dir():
        raise InputError(f"{flag} {path}: {existing} is a file. Expected a directory.")
    if not os.access(existing, os.W_OK):
        raise InputError(f"{flag} {path} is not writable. Choose another path.")
