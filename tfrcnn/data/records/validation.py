"""Validates an Example against its image, and converts it to an Annotation."""

import logging
from collections import defaultdict

import numpy as np

from tfrcnn.data.images import pil_io
from tfrcnn.data.records import schema
from tfrcnn.structures.annotation import Annotation
from tfrcnn.utils.errors import DataError
from tfrcnn.utils.text import escape_text

logger = logging.getLogger(__name__)

# A box may exceed its image by this fraction of the side. More indicates a wrong size or unit.
MAX_OVERSHOOT = 0.1
_DECODABLE_FORMATS = {"JPEG", "MPO", "PNG", "GIF", "BMP", "WEBP"}


class ExampleValidator:
    """Repairs what other writers commonly get wrong, and keeps a log of the repairs."""

    def __init__(self) -> None:
        self._repairs: dict[str, list[str]] = defaultdict(list)  # the locations of each kind

    def create_annotation(
        self, fields: schema.ExampleFields, classes: list[int], default_id: str, location: str
    ) -> Annotation:
        """Returns the annotation in the stored pixels, without empty boxes.

        Args:
            fields: the Example.
            classes: the class of each of its objects, counting from 1.
            default_id: the image id for an Example that has neither an id nor a file name.
            location: the file and record, for messages.
        """
        height, width, boxes = self._get_stored_geometry(fields, location)
        offsets_from_center = np.abs(boxes - 0.5)
        if not (offsets_from_center <= 0.5 + MAX_OVERSHOOT).all():
            raise DataError(
                f"{location}: box coordinates range from {boxes.min():g} to {boxes.max():g}. "
                "Write them as fractions of the width and height, in 0..1."
            )
        if (offsets_from_center > 0.5).any():
            self._repairs["clipped boxes to the image"].append(location)
        boxes = schema.scale_to_pixels(boxes.clip(0, 1), height, width)
        is_valid = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        if not is_valid.all():
            self._repairs["left out empty or inverted boxes"].append(location)

        has_mask = [self._is_valid_mask(mask, height, width, location) for mask in fields.masks]
        mask_indices = np.where(has_mask, np.arange(len(boxes), dtype=np.int32), -1)[is_valid]
        image_id = fields.image_id or fields.filename or default_id
        proposals = fields.proposals
        return Annotation(
            image_id=image_id,
            filename=fields.filename or image_id,
            height=height,
            width=width,
            boxes=boxes[is_valid],
            classes=np.array(classes, np.int32)[is_valid],
            difficult=fields.difficult[is_valid],
            crowd=fields.crowd[is_valid],
            proposals=None
            if proposals is None
            else schema.scale_to_pixels(proposals, height, width),
            coco_id=fields.coco_id,
            areas=None if fields.areas is None else fields.areas[is_valid],
            mask_indices=mask_indices if (mask_indices >= 0).any() else None,
        )

    def log_repairs(self) -> None:
        for repair, locations in self._repairs.items():
            first_location = escape_text(locations[0])
            logger.warning(
                "%s in %d record(s), first in %s", repair, len(locations), first_location
            )

    def _get_stored_geometry(
        self, fields: schema.ExampleFields, location: str
    ) -> tuple[int, int, np.ndarray]:
        """Returns height, width and boxes. Other writers copy the size without measuring it."""
        if not fields.encoded:
            if min(fields.height, fields.width) < 1:
                raise DataError(f"{location}: no pixels and no size. Export it with its images.")
            return fields.height, fields.width, fields.boxes
        with pil_io.open_image(fields.encoded, location) as image:
            width, height, image_format = image.width, image.height, image.format
            has_declared_size = (height, width) == (fields.height, fields.width)
            orientation = (
                pil_io.UPRIGHT if has_declared_size else pil_io.get_exif_orientation(image)
            )
        if image_format not in _DECODABLE_FORMATS:
            raise DataError(
                f"{location}: TensorFlow cannot decode {image_format}. Use JPEG or PNG."
            )
        if (width, height) == (fields.height, fields.width) and pil_io.swaps_axes(orientation):
            self._repairs["rotated boxes to match the stored pixels (EXIF)"].append(location)
            return height, width, pil_io.orient_boxes(fields.boxes, orientation, back=True)
        if fields.height and not has_declared_size:
            self._repairs["replaced a wrong size by the image's"].append(location)
        return height, width, fields.boxes

    def _is_valid_mask(
        self, mask: np.ndarray | bytes, height: int, width: int, location: str
    ) -> bool:
        if not len(mask):
            return False
        if isinstance(mask, np.ndarray):
            is_valid = mask.min() >= 0 and mask.sum() == height * width
        else:  # the IHDR chunk of a PNG file
            is_valid = mask[12:24] == b"IHDR" + width.to_bytes(4) + height.to_bytes(4)
        if not is_valid:
            self._repairs["left out masks that do not fit the image"].append(location)
        return bool(is_valid)
