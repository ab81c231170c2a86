"""Conversion of labeling tools' shapes to boxes and masks."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np

from data_prep.sample import Box, LabeledObject, Polygons, Size
from tfrcnn.data.images.pil_io import MAX_PIXELS
from tfrcnn.structures.rle import encode_mask

ROTATED_BOX_MESSAGE = "took the box around a rotated one"

_ELLIPSE_VERTEX_COUNT = 64


def check_pixel_box(box: Box) -> Box:
    """Returns `box`. Raises ValueError if it is inverted or evidently normalized."""
    x1, y1, x2, y2 = box
    if x1 > x2 or y1 > y2:
        cause = "is inverted; expected the minimum before the maximum"
    elif max(x2, y2) <= 1 and any(edge % 1 for edge in box):
        cause = "is in fractions of the image; expected it in pixels"
    else:
        return box
    raise ValueError(f"the box (x {x1:g} to {x2:g}, y {y1:g} to {y2:g}) {cause}")


def convert_center_box(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def get_enclosing_box(points: np.ndarray) -> Box:
    """Returns the box around points [N, 2] x, y."""
    return (*points.min(axis=0).tolist(), *points.max(axis=0).tolist())


def enclose_rotated_box(box: Box, degrees: float) -> Box:
    """Returns the box around `box` after a rotation about its center."""
    x1, y1, x2, y2 = box
    corners = np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]])
    return get_enclosing_box(_rotate(corners, degrees))


def create_polygon_object(name: str, polygons: Polygons) -> LabeledObject:
    return LabeledObject(name, get_enclosing_box(np.concatenate(polygons)), mask=polygons)


def create_ellipse_object(
    name: str, center: Iterable[float], radii: Iterable[float], degrees: float = 0
) -> LabeledObject:
    angles = np.linspace(0, math.tau, _ELLIPSE_VERTEX_COUNT, endpoint=False)
    vertices = np.stack([np.cos(angles), np.sin(angles)], axis=1) * [*radii] + [*center]
    return create_polygon_object(name, [_rotate(vertices, degrees)])


def create_bitmap_object(
    name: str, bitmap: np.ndarray, left: int, top: int, image_size: Size | None
) -> LabeledObject:
    """Returns the object whose mask is `bitmap` [h, w], with its corner at `left` and `top`."""
    box = (left, top, left + bitmap.shape[1], top + bitmap.shape[0])
    if image_size is None or math.prod(image_size) > MAX_PIXELS:
        return LabeledObject(name, box)
    mask = np.zeros(image_size, bool, order="F")
    visible = bitmap[max(-top, 0) :, max(-left, 0) :]
    region = mask[max(top, 0) :, max(left, 0) :][: visible.shape[0], : visible.shape[1]]
    region[...] = visible[: region.shape[0], : region.shape[1]]
    return LabeledObject(name, box, mask=encode_mask(mask))


def merge_polygon_groups(
    grouped_objects: Iterable[tuple[Hashable, LabeledObject]],
) -> list[LabeledObject]:
    """Merges the polygons of one class and group id: the parts of an occluded object."""
    objects: dict[Hashable, LabeledObject] = {}
    polygons_by_group: dict[Hashable, Polygons] = defaultdict(list)
    for index, (group_id, labeled) in enumerate(grouped_objects):
        if group_id is None or not isinstance(labeled.mask, list):
            objects[index] = labeled
            continue
        key = (labeled.name, group_id)
        polygons_by_group[key] += labeled.mask
        objects[key] = create_polygon_object(labeled.name, polygons_by_group[key])
    return list(objects.values())


def _rotate(points: np.ndarray, degrees: float) -> np.ndarray:
    """Rotates clockwise in image coordinates, about the mean of the points."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    center = points.mean(axis=0)
    return (points - center) @ np.array([[cos, sin], [-sin, cos]]) + center
