"""False negatives by object size and aspect ratio."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tfrcnn.evaluation.metrics.matching import Matches

# The name and the lower edge of each bin.
_SIZE_BINS = {
    "under 16": 0,
    "16 to 32": 16,
    "32 to 64": 32,
    "64 to 128": 64,
    "128 to 256": 128,
    "256 to 512": 256,
    "512 up": 512,
}
_ASPECT_RATIO_BINS = {
    "under 1:3": 0,
    "1:3 to 2:3": 1 / 3,
    "2:3 to 3:2": 2 / 3,
    "3:2 to 3:1": 3 / 2,
    "3:1 up": 3,
}


@dataclass(frozen=True)
class BinCounts:
    objects: int
    missed: int  # without a true positive at any score
    low_score: int  # with a true positive below the confidence threshold


def count_by_size(matches: Matches, min_score: float) -> dict[str, BinCounts]:
    """Bins the objects by the square root of their area, in pixels."""
    sizes = np.sqrt(matches.ground_truth.box_areas)
    return _count_by_bin(matches, min_score, sizes, _SIZE_BINS)


def count_by_aspect_ratio(matches: Matches, min_score: float) -> dict[str, BinCounts]:
    """Bins the objects by width over height."""
    widths, heights = matches.ground_truth.box_sizes.T
    return _count_by_bin(matches, min_score, widths / heights.clip(1e-9), _ASPECT_RATIO_BINS)


def _count_by_bin(
    matches: Matches, min_score: float, values: np.ndarray, bins: Mapping[str, float]
) -> dict[str, BinCounts]:
    """Omits the bins without objects."""
    bin_indices = np.digitize(values, list(bins.values())[1:])
    is_counted, is_missed = matches.ground_truth.is_counted, matches.is_false_negative
    has_low_score = is_counted & ~is_missed & ~matches.is_recalled_at(min_score)
    columns = [
        np.bincount(bin_indices[rows], minlength=len(bins)).tolist()
        for rows in (is_counted, is_missed, has_low_score)
    ]
    counts = zip(bins, map(BinCounts, *columns, strict=True), strict=True)
    return {name: bin_counts for name, bin_counts in counts if bin_counts.objects}
