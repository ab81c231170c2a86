"""Labeled images, as the readers of all formats return them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrcnn.structures.rle import RLE
from tfrcnn.utils.errors import DataError

type Box = tuple[float, ...]  # x1, y1, x2, y2
type Size = tuple[int, int]  # height, width
type Polygons = list[np.ndarray]  # each [N, 2] x, y

# The pixels that boxes refer to in an image with an EXIF orientation.
STORED, UPRIGHT = COORDINATE_SPACES = ("stored", "upright")


class LabeledObject(NamedTuple):
    """One object in an image.

    Attributes:
        name: its class.
        box: x1, y1, x2, y2 in continuous pixels: an image spans 0 to its width and height.
        difficult: whether it counts as neither a true positive nor a false negative.
        crowd: whether it is a region to ignore.
        mask: polygons, each [N, 2] x, y in the units of `box`, or a COCO RLE.
        area: COCO's `area`, in square pixels.
    """

    name: str
    box: Box
    difficult: bool = False
    crowd: bool = False
    mask: Polygons | RLE | None = None
    area: float | None = None


class MissingImage(NamedTuple):
    """Replaces the path of an image that was not found. Scoring detections needs no image."""

    filename: str
    error_message: str


class CocoIdentity(NamedTuple):
    image_id: int | str
    category_ids: Mapping[str, int]


class ImageInfo(NamedTuple):
    """What inspection found in an image file. The header alone gives the first three fields."""

    stored_size: Size
    orientation: int
    conversion_reason: str | None  # why a record cannot hold the file as it is
    digest: str = ""
    byte_count: int = 0
    is_uniform: bool = False


@dataclass(eq=False, slots=True)
class Sample:
    """One labeled image. Validation converts `objects` and `size` to upright pixels.

    Attributes:
        location: the annotation's file, and the position in it, for messages.
        image: the image file.
        objects: its objects, which may be none.
        size: the height and width that the annotation declares.
        splits: the splits that it is in. `prepare` draws one if there is none.
        is_normalized: whether coordinates are fractions of the width and height.
        coordinate_space: "stored" or "upright", if the format defines which it uses.
        coco: its ids in a COCO annotation file.
    """

    location: str
    image: Path | MissingImage
    objects: list[LabeledObject]
    size: Size | None = None
    splits: list[str] = field(default_factory=list)
    is_normalized: bool = False
    coordinate_space: str | None = None
    coco: CocoIdentity | None = None

    def get_image_path(self) -> Path:
        """Raises DataError if the image is missing."""
        if isinstance(self.image, MissingImage):
            raise DataError(self.image.error_message)
        return self.image


class AnnotationSet(NamedTuple):
    """The result of a format's reader.

    Attributes:
        samples: the labeled images.
        class_names: the classes in their order, if the format lists them.
        class_ids: the id of each of `class_names`, if the format has ids from 1.
    """

    samples: list[Sample]
    class_names: Sequence[str] = ()
    class_ids: Sequence[int] | None = None
