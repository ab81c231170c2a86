"""Chooses a few padded sizes for a data set, because XLA compiles the step for each of them."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Another shape has to save this fraction of all pixels to be worth its compilation.
SHAPE_COST = 0.02


class _Group(NamedTuple):
    """A range of the images, sorted by aspect ratio, whose scales share `shape_count` sizes."""

    start: int
    end: int
    shape_count: int


def assign_buckets(
    sizes: np.ndarray, scales: Sequence[float], batch_size: int, max_shape_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Groups images by aspect ratio and merges scales, so that the fewest pixels are computed.

    Args:
        sizes: The smallest possible padded size [S, N, 2] of each image at each scale.
        scales: The S scales, which are equally likely.
        batch_size: The minimum size of a group, unless there is only one.
        max_shape_count: The maximum number of distinct padded sizes.

    Returns:
        The group [N] of each image, and its padded size [S, N, 2] at each scale.
    """
    largest_sizes = sizes[np.argmax(scales)]
    order = np.argsort(largest_sizes[:, 0] / largest_sizes[:, 1], kind="stable")
    merged_scales = {count: _merge_scales(scales, count) for count in range(1, max_shape_count + 1)}
    area_factors = {
        count: np.mean((merged / max(scales)) ** 2) for count, merged in merged_scales.items()
    }
    groups, padded_sizes = np.zeros(len(order), int), np.zeros_like(sizes)
    for index, group in enumerate(_partition(largest_sizes[order], area_factors, batch_size)):
        members, merged = order[group.start : group.end], merged_scales[group.shape_count]
        groups[members] = index
        for scale_index, scale in enumerate(merged):
            padded_sizes[scale_index, members] = sizes[merged == scale][:, members].max(axis=(0, 1))
    return groups, padded_sizes


def _merge_scales(scales: Sequence[float], max_count: int) -> np.ndarray:
    """Rounds each scale up to one of at most `max_count` of them, with the least total area."""
    *smaller, largest = sorted(set(scales))
    choices = itertools.combinations(smaller, min(max_count - 1, len(smaller)))
    candidates = (np.array([*choice, largest]) for choice in choices)
    rounded = (kept[np.searchsorted(kept, scales)] for kept in candidates)
    return min(rounded, key=lambda merged: np.sum(merged**2))


def _partition(sizes: np.ndarray, area_factors: dict[int, float], batch_size: int) -> list[_Group]:
    """Splits sorted sizes [N, 2] into the cheapest groups, by dynamic programming.

    `area_factors` maps a group's shape count to its mean area, relative to its largest size.
    """
    image_count = len(sizes)
    changes = np.flatnonzero(np.diff(sizes, axis=0).any(axis=1)) + 1
    boundaries = sorted({*changes.tolist(), batch_size, image_count - batch_size})
    shape_cost = SHAPE_COST * sizes.prod(axis=1).sum()

    @functools.cache
    def count_pixels(start: int, end: int) -> int:
        padded_count = math.ceil((end - start) / batch_size) * batch_size
        return padded_count * math.prod(sizes[start:end].max(axis=0).tolist())

    @functools.cache
    def find_cheapest(start: int, shape_budget: int) -> tuple[float, list[_Group]]:
        if start == image_count:
            return 0, []
        ends = [end for end in boundaries if start + batch_size <= end <= image_count - batch_size]
        options: list[tuple[float, list[_Group]]] = [(math.inf, [])]
        for end, count in itertools.product([image_count, *ends], range(1, shape_budget + 1)):
            cost = count_pixels(start, end) * area_factors[count] + count * shape_cost
            remaining_cost, groups = find_cheapest(end, shape_budget - count)
            options.append((cost + remaining_cost, [_Group(start, end, count), *groups]))
        return min(options)

    return find_cheapest(0, max(area_factors))[1]
