"""LabelMe: one JSON file per image, which may embed the image."""

import math
import re
from pathlib import Path

import numpy as np
import pydantic

from data_prep.formats import shapes
from data_prep.formats.layouts import ImageEntry, read_per_image_files
from data_prep.formats.parsing import (
    JsonModel,
    create_size,
    locate_errors,
    parse_class_name,
    read_json,
)
from data_prep.images import choose_suffix
from data_prep.issues import Category
from data_prep.sample import UPRIGHT, AnnotationSet, LabeledObject, MissingImage, Size
from data_prep.source_tree import SourceTree
from tfrcnn.data.images import pil_io
from tfrcnn.data.records.label_files import LABELME_IGNORE_NAME

FORMAT_NAME = "LabelMe JSON"

_LABELME_KEY = re.compile(r'"(shapes|imageData)"\s*:')
_RESERVED_LABELS = {LABELME_IGNORE_NAME, "_background_"}
_SHAPES_WITHOUT_AREA = {"point", "points", "line", "linestrip"}


class _Shape(JsonModel):
    label: str
    points: list[tuple[float, float]] = pydantic.Field(min_length=1)
    shape_type: str | None = None  # a polygon in early versions
    group_id: str | None = None
    mask: pydantic.Base64Bytes | None = None  # a PNG that covers the box
    difficult: bool | None = None  # X-AnyLabeling's


class _Document(JsonModel):
    shapes: list[_Shape]
    path: str | None = pydantic.Field(None, alias="imagePath")
    data: pydantic.Base64Bytes | None = pydantic.Field(None, alias="imageData")
    height: float | None = pydantic.Field(None, alias="imageHeight")
    width: float | None = pydantic.Field(None, alias="imageWidth")


def find_files(tree: SourceTree) -> list[Path]:
    return [
        path for path in tree.find_files(".json") if _LABELME_KEY.search(tree.read_header(path))
    ]


def read_annotations(paths: list[Path], tree: SourceTree) -> AnnotationSet:
    samples = read_per_image_files(paths, tree, lambda path: _read_entry(path, tree))
    for path, sample in samples.items():
        sample.coordinate_space = UPRIGHT  # LabelMe applies the EXIF orientation
        if isinstance(sample.image, MissingImage):
            sample.image = _extract_image(path, tree) or sample.image
    return AnnotationSet(list(samples.values()))


def _read_document(path: Path, tree: SourceTree) -> _Document:
    with locate_errors(path):
        return _Document.model_validate(read_json(path, tree))


def _read_entry(path: Path, tree: SourceTree) -> ImageEntry:
    document = _read_document(path, tree)
    size = create_size(document.height, document.width)
    grouped_objects = []
    for shape_number, shape in enumerate(document.shapes, 1):
        if shape.shape_type in _SHAPES_WITHOUT_AREA:
            tree.issues.add_note(Category.LEFT_OUT, f"{shape.shape_type} annotations", path)
        elif shape.label in _RESERVED_LABELS:
            tree.issues.add_note(Category.LEFT_OUT, f"shapes labeled {shape.label}", path)
        else:
            with locate_errors(f"{path}: shape {shape_number}"):
                labeled = _parse_shape(shape, size, path)._replace(difficult=bool(shape.difficult))
            grouped_objects.append((shape.group_id, labeled))
    return ImageEntry(document.path or "", size, shapes.merge_polygon_groups(grouped_objects))


def _parse_shape(shape: _Shape, image_size: Size | None, path: Path) -> LabeledObject:
    name, points = parse_class_name(shape.label, "label"), np.array(shape.points)
    box = shapes.get_enclosing_box(points)  # the corners are in the order of drawing
    match shape.shape_type or "polygon", len(points):
        case (("rectangle" | "rotation" | "oriented_rectangle"), (2 | 4)):
            return LabeledObject(name, shapes.check_pixel_box(box))
        case "polygon", _:
            return shapes.create_polygon_object(name, [points])
        case "circle", 2:
            return shapes.create_ellipse_object(name, points[0], [math.dist(*points)] * 2)
        case "mask", 2 if shape.mask:
            with pil_io.open_image(shape.mask, f"{path}: a mask") as image:
                bitmap = np.asarray(image.convert("L")) > 0
            return shapes.create_bitmap_object(name, bitmap, int(box[0]), int(box[1]), image_size)
    raise ValueError(f"shape_type {shape.shape_type!r} with {len(points)} point(s) is unknown")


def _extract_image(path: Path, tree: SourceTree) -> Path | None:
    """Reads the file again, so that the embedded images are never all in memory."""
    if not (content := _read_document(path, tree).data):
        return None
    return tree.add_embedded_image(path, path.stem + choose_suffix(content), content)
