"""COCO's run-length encoding (RLE) of binary masks.

Runs are in column-major order and alternate between 0 and 1, starting with 0. The compressed form
stores each length as the difference from the last but one, in signed 5-bit groups.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

type RLE = dict[str, Any]  # {"size": [height, width], "counts": str}

_CHARACTER_OFFSET = ord("0")
_GROUP_BITS = 5
_VALUE_MASK, _SIGN_BIT, _CONTINUATION_BIT = 0x1F, 0x10, 0x20


def encode_runs(run_lengths: Sequence[int] | np.ndarray, height: int, width: int) -> RLE:
    """Returns the compressed RLE of the run lengths."""
    lengths = np.asarray(run_lengths).tolist()
    characters = bytearray()
    for index, length in enumerate(lengths):
        value = length - lengths[index - 2] if index > 2 else length
        while not -_SIGN_BIT <= value < _SIGN_BIT:
            characters.append(_CHARACTER_OFFSET + (value & _VALUE_MASK | _CONTINUATION_BIT))
            value >>= _GROUP_BITS
        characters.append(_CHARACTER_OFFSET + (value & _VALUE_MASK))
    return {"size": [height, width], "counts": characters.decode()}


def decode_runs(rle: RLE) -> np.ndarray:
    """Returns the int64 run lengths of a compressed or uncompressed RLE.

    Raises:
        ValueError: if `rle` is malformed, or its runs do not add up to its size.
    """
    try:
        (height, width), counts = map(int, rle["size"]), rle["counts"]
        lengths = _decompress(counts) if isinstance(counts, str | bytes) else counts
        run_lengths = np.array(lengths, np.int64).reshape(len(lengths))
    except KeyError, TypeError, ValueError, OverflowError:
        raise ValueError("expected an RLE with 'size' [height, width] and 'counts'") from None
    if min(height, width) < 1 or (run_lengths < 0).any() or run_lengths.sum() != height * width:
        raise ValueError(f"the RLE counts do not add up to its size {width}x{height}")
    return run_lengths


def encode_mask(mask: np.ndarray) -> RLE:
    """Returns the compressed RLE of a mask [H, W] that is nonzero inside the object."""
    pixels = mask.ravel(order="F") != 0
    edges = np.flatnonzero(np.diff(pixels, prepend=False))
    return encode_runs(np.diff(edges, prepend=0, append=pixels.size), *mask.shape)


def decode_mask(rle: RLE) -> np.ndarray:
    """Returns the bool mask [H, W] of an RLE."""
    run_lengths = decode_runs(rle)
    is_foreground = np.arange(len(run_lengths)) % 2 == 1
    return np.repeat(is_foreground, run_lengths).reshape(rle["size"], order="F")


def rasterize_polygons(polygons: Sequence[np.ndarray], height: int, width: int) -> RLE:
    """Returns the RLE of the union of polygons, each [N, 2] x, y with N >= 3, as COCO fills it."""
    from faster_coco_eval.core import mask as coco_mask  # slow to import

    # The cost of filling grows with the perimeter, so it is bounded for outlying vertices.
    size = np.array([width, height])
    vertices = [polygon.clip(-size, 2 * size).ravel().tolist() for polygon in polygons]
    union = coco_mask.merge(coco_mask.frPyObjects(vertices, height, width))
    return {"size": [height, width], "counts": union["counts"].decode()}


def _decompress(counts: str | bytes) -> list[int]:
    lengths: list[int] = []
    value = shift = 0
    for character in counts.encode() if isinstance(counts, str) else counts:
        group = character - _CHARACTER_OFFSET
        value |= (group & _VALUE_MASK) << shift
        shift += _GROUP_BITS
        if shift > 64:
            raise OverflowError
        if not group & _CONTINUATION_BIT:
            if group & _SIGN_BIT:
                value -= 1 << shift
            lengths.append(value + lengths[-2] if len(lengths) > 2 else value)
            value = shift = 0
    return lengths
