"""Instance masks that are pasted into the image on demand."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfrcnn.structures.rle import RLE, encode_runs

MASK_THRESHOLD = 0.5


class MaskCrop(NamedTuple):
    """The rectangle of an image outside which a mask is False."""

    mask: np.ndarray  # [h, w] bool
    top: int
    left: int


@dataclass(frozen=True, eq=False, repr=False)
class InstanceMasks:
    """The masks of one image's detections.

    Only the box-relative probabilities are stored. `masks[i]` computes one bool array [H, W], and
    `np.asarray(masks)` all of them [D, H, W].

    Attributes:
        probabilities: [D, M, M] float32, each covering its box.
        boxes: [D, 4] x1, y1, x2, y2 in pixels.
        height: the image's height.
        width: the image's width.
    """

    probabilities: np.ndarray
    boxes: np.ndarray
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self), self.height, self.width

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Any) -> Any:
        """Returns a bool array [H, W] for an integer, and InstanceMasks for any other index."""
        if not isinstance(index, int | np.integer):
            return InstanceMasks(
                self.probabilities[index], self.boxes[index], self.height, self.width
            )
        crop, top, left = self.get_crop(int(index))
        mask = np.zeros((self.height, self.width), bool)
        mask[top : top + crop.shape[0], left : left + crop.shape[1]] = crop
        return mask

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        masks = np.empty(self.shape, dtype or bool)
        for index, mask in enumerate(self):
            masks[index] = mask
        return masks

    def __repr__(self) -> str:
        return f"InstanceMasks(shape={self.shape})"

    def get_crop(self, index: int) -> MaskCrop:
        """Returns mask `index` within its box, pasted as by torchvision's paste_masks_in_image."""
        # A border of zeros lets the interpolation fade out. The box grows by the same ratio.
        padded = np.pad(self.probabilities[index].astype(np.float32), 1)
        corners = self.boxes[index].astype(np.float32).reshape(2, 2)
        half_size = (corners[1] - corners[0]) / 2 * (len(padded) / (len(padded) - 2))
        center = corners.mean(axis=0)
        start = (center - half_size).astype(int)
        size = np.maximum((center + half_size).astype(int) + 1 - start, 1)
        left, top = start.clip(0, (self.width, self.height)).tolist()
        right, bottom = (start + size).clip(0, (self.width, self.height)).tolist()
        row_weights = _compute_bilinear_weights(top - start[1], bottom - top, size[1], len(padded))
        column_weights = _compute_bilinear_weights(
            left - start[0], right - left, size[0], len(padded)
        )
        return MaskCrop(row_weights @ padded @ column_weights.T > MASK_THRESHOLD, top, left)

    def to_rle(self) -> list[RLE]:
        """Returns a compressed COCO RLE for each mask: {"size": [H, W], "counts": str}."""
        return [
            encode_runs(self._count_runs(index), self.height, self.width)
            for index in range(len(self))
        ]

    def _count_runs(self, index: int) -> list[int]:
        """Returns the column-major run lengths of a mask, from its crop alone."""
        crop, top, left = self.get_crop(index)
        columns, rows = np.nonzero(np.diff(crop.T, prepend=False, append=False))
        edges = (left + columns) * self.height + top + rows
        # A run that ends with one column and resumes with the next is one run.
        edges, multiplicity = np.unique(edges, return_counts=True)
        pixel_count = self.height * self.width
        edges = edges[(multiplicity == 1) & (edges < pixel_count)]
        return np.diff(edges, prepend=0, append=pixel_count).tolist()


def _compute_bilinear_weights(
    offset: int, count: int, output_size: int, input_size: int
) -> np.ndarray:
    """Returns `count` rows, from `offset`, of the matrix [output_size, input_size] that resizes."""
    centers = (np.arange(offset, offset + count) + 0.5) * (input_size / output_size) - 0.5
    distances = np.abs(centers.clip(0, input_size - 1)[:, None] - np.arange(input_size))
    return np.maximum(1 - distances, 0).astype(np.float32)
