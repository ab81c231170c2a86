"""The boxes of a whole data set as flat columns, so that evaluation never loops over images.

Shapes: N rows, C classes.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.boxes import swap_box_axes
from tfrcnn.structures.detections import Detections
from tfrcnn.structures.rle import RLE
from tfrcnn.utils.errors import DataError, format_suggestion

# Takes an image's index and returns one mask, or None, for each box of its annotation.
type MaskReader = Callable[[int], Sequence[RLE | None]]

# Work is done in chunks that fit the CPU cache.
_ROWS_PER_CHUNK = 2**15
_IMAGES_PER_CHUNK = 2**9


@dataclass(frozen=True, eq=False, kw_only=True)
class BoxTable:
    """One row for each box."""

    image_indices: np.ndarray  # [N] int, into the list of annotations
    class_indices: np.ndarray  # [N] int, into the list of class names
    boxes: np.ndarray  # [N, 4] float64: x1, y1, x2, y2 in continuous pixels
    masks: np.ndarray | None = None  # [N] object: an RLE or None
    declared_areas: np.ndarray | None = None  # [N] float: from a COCO file, NaN where it has none

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        columns = {name: column for name, column in vars(self).items() if column is not None}
        return type(self)(**{name: column[rows] for name, column in columns.items()})

    @property
    def box_sizes(self) -> np.ndarray:
        """[N, 2]: width, height."""
        return self.boxes[:, 2:] - self.boxes[:, :2]

    @property
    def box_areas(self) -> np.ndarray:
        """[N]"""
        return self.box_sizes.prod(axis=1)

    @property
    def coco_boxes(self) -> np.ndarray:
        """[N, 4]: x, y, width, height."""
        return np.hstack([self.boxes[:, :2], self.box_sizes.round(9)])

    def get_mask(self, row: int) -> RLE | None:
        return None if self.masks is None else self.masks[row]

    def with_masks(self, masks: Iterable[RLE | None]) -> Self:
        return replace(self, masks=np.fromiter(masks, object, len(self)))

    @classmethod
    def _from_images(cls, images: Sequence[Any], create_columns: Callable[..., dict]) -> Self:
        """Concatenates `create_columns(chunk)` over the chunks of `images`."""
        chunks = []
        for start in range(0, max(len(images), 1), _IMAGES_PER_CHUNK):
            chunk = images[start : start + _IMAGES_PER_CHUNK]
            box_counts = np.array([len(image.boxes) for image in chunk], int)
            image_indices = start + np.arange(len(chunk)).repeat(box_counts)
            chunks.append({"image_indices": image_indices, **create_columns(chunk)})
        return cls(
            **{name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class GroundTruthTable(BoxTable):
    """The ground-truth objects, sorted by image."""

    is_difficult: np.ndarray  # [N] bool
    is_crowd: np.ndarray  # [N] bool

    @classmethod
    def from_annotations(
        cls, annotations: Sequence[Annotation], read_masks: MaskReader | None = None
    ) -> Self:
        def create_columns(chunk: Sequence[Annotation]) -> dict[str, np.ndarray]:
            return {
                "class_indices": _concatenate((image.classes for image in chunk), int) - 1,
                "boxes": swap_box_axes(concatenate_boxes(image.boxes for image in chunk)),
                "declared_areas": _concatenate(map(_get_declared_areas, chunk), float),
                "is_difficult": _concatenate((image.difficult for image in chunk), bool),
                "is_crowd": _concatenate((image.crowd for image in chunk), bool),
            }

        table = cls._from_images(annotations, create_columns)
        if read_masks is None:
            return table
        masks_by_image = map(read_masks, range(len(annotations)))
        return table.with_masks(itertools.chain.from_iterable(masks_by_image))

    @property
    def is_counted(self) -> np.ndarray:
        """[N] bool: the objects that count toward recall."""
        return ~(self.is_difficult | self.is_crowd)


@dataclass(frozen=True, eq=False, kw_only=True)
class DetectionTable(BoxTable):
    """The detections. Among equal scores the earlier row ranks first, as in the VOC devkit."""

    scores: np.ndarray  # [N] float64

    @classmethod
    def from_detections(
        cls,
        detections: Sequence[Detections],
        class_indices: Mapping[str, int],
        include_masks: bool = False,
    ) -> Self:
        """Takes one `Detections` for each image, and the class index of each label."""

        def create_columns(chunk: Sequence[Detections]) -> dict[str, np.ndarray]:
            indices = [class_indices[label] for image in chunk for label in image.labels]
            return {
                "class_indices": np.array(indices, int),
                "boxes": concatenate_boxes(image.boxes for image in chunk),
                "scores": _concatenate((image.scores for image in chunk), float),
            }

        try:
            table = cls._from_images(detections, create_columns)
        except KeyError as error:
            hint = format_suggestion(error.args[0], class_indices)
            raise DataError(f"the data has no class {error}. {hint}") from None
        if not include_masks or any(image.masks is None for image in detections):
            return table
        return table.with_masks(
            mask for image in detections if image.masks for mask in image.masks.to_rle()
        )


def concatenate_boxes(box_arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenates float32 boxes into [N, 4] float64.

    Rounding removes the float32 error, which would move an IoU of exactly 0.5 off the threshold.
    """
    boxes = _concatenate(box_arrays, float).reshape(-1, 4)
    return boxes.round(3, out=boxes)


def iou(boxes1: np.ndarray, boxes2: np.ndarray) -> np.ndarray:
    """Returns the intersection over union of boxes [..., 4] that broadcast."""
    intersection = _compute_intersection(boxes1, boxes2)
    return _divide(intersection, _compute_area(boxes1) + _compute_area(boxes2) - intersection)


def ioa(boxes1: np.ndarray, boxes2: np.ndarray) -> np.ndarray:
    """Returns the intersection over the area of `boxes1`, for boxes [..., 4] that broadcast."""
    return _divide(_compute_intersection(boxes1, boxes2), _compute_area(boxes1))


def find_best_overlaps(
    queries: BoxTable,
    candidates: BoxTable,
    is_comparable: np.ndarray | None = None,
    compute_overlap: Callable[[np.ndarray, np.ndarray], np.ndarray] = iou,
) -> tuple[np.ndarray, np.ndarray]:
    """Finds, for each query, the candidate in its image that overlaps it most.

    Args:
        queries: N boxes.
        candidates: the boxes to search.
        is_comparable: [C, C] bool, indexed by the query's class and the candidate's. By default,
            classes are ignored.
        compute_overlap: `iou` or `ioa`.

    Returns:
        The candidates' rows [N] (the first among equals, -1 for none) and the overlaps [N].
    """
    best_rows, best_overlaps = np.full(len(queries), -1), np.zeros(len(queries))
    rows_by_image = np.argsort(candidates.image_indices, kind="stable")
    image_count = queries.image_indices.max(initial=0) + 1
    counts = np.bincount(candidates.image_indices, minlength=image_count)
    offsets = np.cumsum(counts) - counts
    for start in range(0, len(queries), _ROWS_PER_CHUNK):
        pending = np.arange(start, min(start + _ROWS_PER_CHUNK, len(queries)))
        # Iteration k compares every query with the k-th candidate of its image.
        for k in range(counts[queries.image_indices[pending]].max()):
            pending = pending[counts[queries.image_indices[pending]] > k]
            rows = rows_by_image[offsets[queries.image_indices[pending]] + k]
            query_rows = pending
            if is_comparable is not None:
                keep = is_comparable[queries.class_indices[pending], candidates.class_indices[rows]]
                query_rows, rows = pending[keep], rows[keep]
            overlaps = compute_overlap(queries.boxes[query_rows], candidates.boxes[rows])
            is_better = overlaps > best_overlaps[query_rows]
            best_rows[query_rows[is_better]] = rows[is_better]
            best_overlaps[query_rows[is_better]] = overlaps[is_better]
    return best_rows, best_overlaps


def _compute_intersection(boxes1: np.ndarray, boxes2: np.ndarray) -> np.ndarray:
    width = np.minimum(boxes1[..., 2], boxes2[..., 2]) - np.maximum(boxes1[..., 0], boxes2[..., 0])
    height = np.minimum(boxes1[..., 3], boxes2[..., 3]) - np.maximum(boxes1[..., 1], boxes2[..., 1])
    return width.clip(0) * height.clip(0)


def _compute_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _divide(intersection: np.ndarray, area: np.ndarray) -> np.ndarray:
    return np.divide(intersection, area, out=np.zeros(intersection.shape), where=intersection > 0)


def _get_declared_areas(annotation: Annotation) -> Sequence[float] | np.ndarray:
    return [np.nan] * len(annotation.boxes) if annotation.areas is None else annotation.areas


def _concatenate(arrays: Iterable[Any], dtype: type) -> np.ndarray:
    return np.concatenate(list(filter(len, arrays)) or [np.empty(0)]).astype(dtype)
