"""Conversion of 16-bit, 32-bit and floating-point pixels to 8 bits.

"stretch" maps an image's own range to 0..255, because thermal and 10- to 14-bit cameras use a small
part of the range of their data type. `decoding` applies the same rule inside a graph.
"""

import math
from typing import Literal

import numpy as np

type HighBitDepth = Literal["stretch", "high_byte"]

# One pixel in this many, at each end of the histogram, may be an outlier such as a dead pixel.
PIXELS_PER_OUTLIER = 1000
# Outliers extend the range of the other pixels by at most this fraction at each end.
OUTLIER_MARGIN = 0.25
# Editors save an 8-bit image with 16 bits by repeating each byte, which multiplies it by 257.
REPEATED_BYTE = 0x0101


def convert_to_uint8(pixels: np.ndarray, high_bit_depth: HighBitDepth = "stretch") -> np.ndarray:
    """Converts pixels of any numeric type to uint8. uint8 pixels are returned unchanged.

    Args:
        pixels: [H, W] or [H, W, C], without an alpha channel. All channels share one range.
        high_bit_depth: "stretch", or "high_byte" for the models that were trained with it.

    Returns:
        uint8 pixels of the same shape.
    """
    if pixels.dtype == np.uint8:
        return pixels
    is_widened = pixels.dtype == np.uint16 and not (pixels % REPEATED_BYTE).any()
    if high_bit_depth == "high_byte" or is_widened:
        return _extract_high_byte(pixels)
    low, high = _compute_value_range(pixels)
    levels = (pixels.astype(np.float64) - low) / ((high - low) or 1) * 255
    return np.nan_to_num(levels, copy=False).clip(0, 255).round().astype(np.uint8)


def _compute_value_range(pixels: np.ndarray) -> tuple[float, float]:
    """Returns the minimum and maximum of the finite values, with outliers limited."""
    values = pixels[np.isfinite(pixels)]
    if not values.size:
        return 0, 0
    channel_count = np.atleast_3d(pixels).shape[2]
    outlier_count = channel_count * math.ceil(values.size / channel_count / PIXELS_PER_OUTLIER)
    outlier_count = min(outlier_count, values.size - 1)
    ranks = [0, outlier_count, -1 - outlier_count, -1]
    values.partition(ranks)
    minimum, low, high, maximum = map(float, values[ranks])
    margin = OUTLIER_MARGIN * (high - low) if high > low else np.inf
    return max(minimum, low - margin), min(maximum, high + margin)


def _extract_high_byte(pixels: np.ndarray) -> np.ndarray:
    levels = np.nan_to_num(pixels.astype(np.float32), copy=False)
    if pixels.dtype == np.uint16 or levels.max() > 255:
        levels /= 256
    elif pixels.dtype.kind == "f" and levels.max() <= 1:
        levels *= 255
    return levels.clip(0, 255).astype(np.uint8)
