import os

import numpy as np
from numpy.testing import assert_equal

from tfrcnn.utils.array_cache import ArrayCache

ARRAYS = [np.arange(5000, dtype=np.float16), np.ones([2, 3], np.float16)]
ENTRY_BYTES = 11_000  # an upper bound


def get_stored_keys(directory):
    return sorted(path.stem for path in directory.iterdir())


def test_corrupt_entry_counts_as_missing_and_is_replaced(tmp_path):
    cache = ArrayCache(tmp_path, ENTRY_BYTES, ["a"])
    assert cache.read("a") is None
    cache.write("a", ARRAYS)
    content = (tmp_path / "a.npz").read_bytes()
    for corrupt in (b"", content[:-30], content[:900] + bytes(8) + content[908:]):
        (tmp_path / "a.npz").write_bytes(corrupt)
        assert cache.read("a") is None
        cache.write("a", ARRAYS)
        assert_equal(cache.read("a"), ARRAYS)


def test_oldest_inactive_entries_are_evicted_and_the_limit_holds(tmp_path):
    cache = ArrayCache(tmp_path, 3 * ENTRY_BYTES, ["a", "b", "c"])
    for timestamp, key in enumerate("acb"):
        cache.write(key, ARRAYS)
        os.utime(tmp_path / f"{key}.npz", (timestamp, timestamp))
    cache = ArrayCache(tmp_path, 3 * ENTRY_BYTES, ["a", "d", "e", "f"])
    for key, expected in [("d", "abd"), ("e", "ade"), ("f", "ade")]:
        cache.write(key, ARRAYS)
        assert get_stored_keys(tmp_path) == list(expected)


def test_unwritable_directory_gives_one_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    cache = ArrayCache(tmp_path / "file/cache", 3 * ENTRY_BYTES, ["a", "b"])
    cache.write("a", ARRAYS)
    cache.write("b", ARRAYS)
    assert cache.read("a") is None
    [message] = caplog.messages
    assert "XDG_CACHE_HOME" in message
