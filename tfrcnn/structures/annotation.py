"""The ground truth of one image."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Annotation:
    """The labeled objects of one image.

    Attributes:
        image_id: the file name without its suffix, or the path where file names repeat.
        filename: the image's path relative to its data set.
        height: the image's height in pixels.
        width: the image's width in pixels.
        boxes: [G, 4] float32 y1, x1, y2, x2 in continuous pixels.
        classes: [G] int32 positions in the class names, counting from 1.
        difficult: [G] bool. A difficult object is neither a true positive nor a false negative.
        crowd: [G] bool. A crowd box is a region to ignore, not an object.
        proposals: [R, 4] like `boxes`, from `tfrcnn propose`.
        coco_id: the image's id in its COCO annotation file.
        areas: [G] float32, COCO's `area` of each object in square pixels.
        mask_indices: [G] int32, the index of each object's mask in the record, or -1 without one.
            None if no object has a mask.
    """

    image_id: str
    filename: str
    height: int
    width: int
    boxes: np.ndarray
    classes: np.ndarray
    difficult: np.ndarray
    crowd: np.ndarray
    proposals: np.ndarray | None = None
    coco_id: int | str | None = None
    areas: np.ndarray | None = None
    mask_indices: np.ndarray | None = None
