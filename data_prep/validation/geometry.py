"""Converts boxes and masks to the upright pixels of their image, and checks that they fit."""

import math
from collections.abc import Mapping

import numpy as np

from data_prep.issues import INVALID_MASK_MESSAGE, Category, IssueLog
from data_prep.sample import STORED, UPRIGHT, ImageInfo, LabeledObject, Sample, Size
from tfrcnn.data.images import pil_io
from tfrcnn.data.records.schema import scale_to_pixels
from tfrcnn.data.records.validation import MAX_OVERSHOOT
from tfrcnn.structures import rle
from tfrcnn.structures.boxes import swap_box_axes
from tfrcnn.utils.errors import DataError

_ROUNDING_TOLERANCE = 1e-5  # of the image's side; normalized coordinates have about 6 digits


def fit_to_images(
    infos: Mapping[Sample, ImageInfo | None], exif_boxes: str | None, issues: IssueLog
) -> list[Sample]:
    """Returns the samples that agree with their images, changed to upright sizes and coordinates.

    Args:
        infos: each sample with its image's header, or with None if it has no image.
        exif_boxes: the coordinate space of images whose declared size does not determine it.
        issues: receives an error for each of the other samples.
    """
    evident_spaces = {_infer_space(sample, info) for sample, info in infos.items() if info} - {None}
    common_space = evident_spaces.pop() if len(evident_spaces) == 1 else None
    fitted_samples = []
    for sample, info in infos.items():
        with issues.collect_errors(sample.splits):
            if info is None:
                _fit_to_declared_size(sample, issues)
            else:
                _check_declared_size(sample, info)
                if _choose_space(sample, info, exif_boxes, common_space, issues) == STORED:
                    _fit_objects(sample, info.stored_size, info.orientation, issues)
                else:
                    _fit_objects(sample, _get_upright_size(info), pil_io.UPRIGHT, issues)
            fitted_samples.append(sample)
    return fitted_samples


def _get_upright_size(info: ImageInfo) -> Size:
    return info.stored_size[::-1] if pil_io.swaps_axes(info.orientation) else info.stored_size


def _infer_space(sample: Sample, info: ImageInfo) -> str | None:
    """The declared size determines it only for a quarter turn of an image that is not square."""
    spaces = {info.stored_size: STORED, _get_upright_size(info): UPRIGHT}
    return spaces.get(sample.size) if sample.size and len(spaces) == 2 else None


def _choose_space(
    sample: Sample,
    info: ImageInfo,
    exif_boxes: str | None,
    common_space: str | None,
    issues: IssueLog,
) -> str:
    if info.orientation == pil_io.UPRIGHT or not sample.objects:
        return UPRIGHT
    spaces_by_reason = {
        "the declared size": _infer_space(sample, info),
        "--exif_boxes": exif_boxes,
        "the other rotated images": common_space,
        "the format's convention": sample.coordinate_space,
    }
    for reason, space in spaces_by_reason.items():
        if space:
            message = f"boxes are on the {space} pixels, according to {reason}"
            issues.add_note(Category.NOTE, message, sample.location)
            return space
    raise DataError(
        f"{sample.location}: {sample.get_image_path().name} has EXIF orientation "
        f"{info.orientation}, and nothing shows whether its boxes were drawn on the stored or the "
        "upright pixels. Set --exif_boxes stored or --exif_boxes upright, and check the result "
        "with --report."
    )


def _check_declared_size(sample: Sample, info: ImageInfo) -> None:
    if sample.size and sample.size not in (info.stored_size, _get_upright_size(info)):
        raise DataError(
            f"{sample.location}: declares {_format_size(sample.size)}, but "
            f"{sample.get_image_path().name} is {_format_size(_get_upright_size(info))}. "
            "Restore the image that was labeled, or correct the size and the boxes."
        )


def _fit_to_declared_size(sample: Sample, issues: IssueLog) -> None:
    """Without an image, a size that is absent or contradicts the boxes leaves them as they are."""
    if sample.is_normalized and sample.objects:
        sample.get_image_path()  # raises: only the image has the size
    size = sample.size
    if (
        size
        and math.prod(size) <= pil_io.MAX_PIXELS
        and (_compute_overshoots(_normalize_boxes(sample, size)) <= MAX_OVERSHOOT).all()
    ):
        _fit_objects(sample, size, pil_io.UPRIGHT, issues)
    else:
        sample.objects = [labeled._replace(mask=None) for labeled in sample.objects]


def _fit_objects(sample: Sample, size: Size, orientation: int, issues: IssueLog) -> None:
    """`size` is that of the sample's coordinate space, which `orientation` makes upright."""
    upright_size = size[::-1] if pil_io.swaps_axes(orientation) else size
    boxes = _normalize_boxes(sample, size)
    overshoots = _compute_overshoots(boxes)
    boxes = scale_to_pixels(pil_io.orient_boxes(boxes.clip(0, 1), orientation), *upright_size)

    fitted_objects = []
    rows = zip(sample.objects, swap_box_axes(boxes).tolist(), overshoots.tolist(), strict=True)
    for object_number, (labeled, box, overshoot) in enumerate(rows, 1):
        location = f"{sample.location}: object {object_number} ({labeled.name})"
        if not overshoot <= MAX_OVERSHOOT:
            x1, y1, x2, y2 = labeled.box
            raise DataError(
                f"{location}: x {x1:g} to {x2:g}, y {y1:g} to {y2:g} is far outside the "
                f"{_format_size(size)} image, which was likely resized or rotated. "
                "Correct the box or the image."
            )
        shorter_side = min(box[2] - box[0], box[3] - box[1])
        if shorter_side <= 0:
            issues.add_note(Category.LEFT_OUT, "boxes with no area inside their image", location)
            continue
        if overshoot > _ROUNDING_TOLERANCE:
            issues.add_note(Category.REPAIRED, "clipped boxes to their image", location)
        if shorter_side <= 1:
            message = "kept boxes of one pixel or less, perhaps accidental clicks"
            issues.add_note(Category.CHECK, message, location)
        try:
            mask = _fit_mask(labeled, size, orientation, sample.is_normalized)
        except ValueError as error:
            mask = None
            issues.add_note(Category.LEFT_OUT, INVALID_MASK_MESSAGE, f"{location}: {error}")
        fitted_objects.append(labeled._replace(box=tuple(box), mask=mask))
    sample.size, sample.objects, sample.is_normalized = upright_size, fitted_objects, False


def _fit_mask(
    labeled: LabeledObject, size: Size, orientation: int, is_normalized: bool
) -> rle.RLE | None:
    """Returns the upright, compressed RLE. Raises ValueError for an invalid mask."""
    if labeled.mask is None:
        return None
    if isinstance(labeled.mask, dict):
        mask = rle.encode_runs(rle.decode_runs(labeled.mask), *map(int, labeled.mask["size"]))
        if tuple(mask["size"]) != size:
            raise ValueError(f"its size is {_format_size(mask['size'])}, not {_format_size(size)}")
    else:
        scale = size[::-1] if is_normalized else 1
        polygons = [np.asarray(polygon) * scale for polygon in labeled.mask if len(polygon) >= 3]
        if not polygons or not all(np.isfinite(polygon).all() for polygon in polygons):
            raise ValueError("expected a polygon of 3 or more finite points")
        mask = rle.rasterize_polygons(polygons, *size)
    if orientation == pil_io.UPRIGHT:
        return mask
    return rle.encode_mask(pil_io.apply_exif_orientation(rle.decode_mask(mask), orientation))


def _normalize_boxes(sample: Sample, size: Size) -> np.ndarray:
    """Returns [G, 4] y1, x1, y2, x2 as fractions of `size`."""
    boxes = swap_box_axes(
        np.array([labeled.box for labeled in sample.objects], float).reshape(-1, 4)
    )
    return boxes if sample.is_normalized else boxes / (size * 2)


def _compute_overshoots(normalized_boxes: np.ndarray) -> np.ndarray:
    return np.abs(normalized_boxes - 0.5).max(axis=1) - 0.5


def _format_size(size: Size) -> str:
    return f"{size[1]}x{size[0]}"
