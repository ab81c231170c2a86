"""A directory of NumPy arrays with a size limit."""

import io
import logging
import os
import threading
import zipfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

logger = logging.getLogger(__name__)

_READ_ERRORS = (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile)


class ArrayCache:
    """Stores lists of arrays by key. It is thread-safe, and processes can share its directory.

    An entry has a checksum, so one that is truncated or still being written counts as missing.

    Args:
        directory: created on the first write.
        max_bytes: the limit on the size of all entries. Once it is reached, writes are dropped.
        active_keys: the keys in use. Other entries are evicted to make room, the oldest first.
    """

    def __init__(self, directory: Path, max_bytes: float, active_keys: Collection[str]) -> None:
        self._directory, self._max_bytes = directory, max_bytes
        self._lock, self._is_writable = threading.Lock(), True
        statuses: dict[Path, os.stat_result] = {}
        for path in directory.glob("*.npz"):
            with suppress(FileNotFoundError):  # another process has evicted it
                statuses[path] = path.stat()
        self._sizes = {path: status.st_size for path, status in statuses.items()}
        self._total_bytes = sum(self._sizes.values())
        inactive_paths = statuses.keys() - set(map(self._get_path, active_keys))
        self._evictable = sorted(inactive_paths, key=lambda path: -statuses[path].st_mtime)

    def read(self, key: str) -> list[np.ndarray] | None:
        """Returns None if the entry is missing or corrupt."""
        try:
            with zipfile.ZipFile(self._get_path(key)) as archive:
                contents = [archive.read(name) for name in archive.namelist()]
            return [np.load(io.BytesIO(content)) for content in contents]
        except _READ_ERRORS:
            return None

    def write(self, key: str, arrays: Sequence[np.ndarray]) -> None:
        """Stores the entry if there is room. After an error, logs it and stores nothing more."""
        path, content = self._get_path(key), io.BytesIO()
        np.savez(content, *arrays)
        with self._lock:
            try:
                if self._is_writable and self._reserve_space(path, len(content.getvalue())):
                    self._directory.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content.getvalue())
            except OSError as error:
                self._is_writable = False
                logger.warning(
                    "could not write to the cache in %s: %s. Training continues more slowly. "
                    "Set XDG_CACHE_HOME to a writable directory with free space.",
                    self._directory,
                    error.strerror,
                )

    def _reserve_space(self, path: Path, size: int) -> bool:
        growth = size - self._sizes.get(path, 0)
        while self._total_bytes + growth > self._max_bytes:
            if not self._evictable:
                return False
            oldest = self._evictable.pop()
            oldest.unlink(missing_ok=True)
            self._total_bytes -= self._sizes.pop(oldest)
        self._sizes[path] = size
        self._total_bytes += growth
        return True

    def _get_path(self, key: str) -> Path:
        return self._directory / f"{key}.npz"
