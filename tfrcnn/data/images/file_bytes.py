"""Parsing of file headers inside a graph, where Python's `struct` is not available."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

type Offset = tf.Tensor | int


class FileBytes:
    """The bytes of a scalar string. Reads past its end return 0, so a truncated file is safe."""

    def __init__(self, encoded: tf.Tensor) -> None:
        self.length = tf.cast(tf.strings.length(encoded), tf.int64)
        self._bytes = tf.io.decode_raw(encoded + b"\0", tf.uint8)

    def read_uint(
        self, offset: Offset, size: int = 1, big_endian: tf.Tensor | bool = False
    ) -> tf.Tensor:
        """Returns the unsigned `size`-byte integers at `offset`, as int64 of `offset`'s shape."""
        little_endian_weights = 256 ** np.arange(size, dtype=np.int64)
        weights = tf.where(big_endian, little_endian_weights[::-1], little_endian_weights)
        return tf.reduce_sum(self._read_bytes(offset, size) * weights, axis=-1)

    def has_bytes(self, offset: Offset, expected: bytes) -> tf.Tensor:
        """Whether the bytes at `offset` equal `expected`."""
        return tf.reduce_all(self._read_bytes(offset, len(expected)) == list(expected), axis=-1)

    def find_block(
        self,
        start: Offset,
        predicate: Callable[[tf.Tensor], tf.Tensor],
        get_block_size: Callable[[tf.Tensor], tf.Tensor],
        max_blocks: int,
    ) -> tf.Tensor:
        """Returns the offset of the first block that satisfies `predicate`.

        The search also stops at the end of the file, and after `max_blocks` blocks.
        """
        (offset,) = tf.while_loop(
            lambda offset: (offset < self.length) & ~predicate(offset),
            lambda offset: (offset + get_block_size(offset),),
            (tf.cast(start, tf.int64),),
            maximum_iterations=max_blocks,
        )
        return offset

    def _read_bytes(self, offset: Offset, size: int) -> tf.Tensor:
        indices = tf.cast(offset, tf.int64)[..., None] + tf.range(size, dtype=tf.int64)
        return tf.cast(tf.gather(self._bytes, tf.minimum(indices, self.length)), tf.int64)
