"""One PASCAL VOC annotation file, in the dialects that labeling tools write.

VOC counts pixels from 1 and includes both ends of a box.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from data_prep.formats import shapes
from data_prep.formats.layouts import ImageEntry
from data_prep.formats.output import OutputImage
from data_prep.formats.parsing import (
    locate_errors,
    parse_class_name,
    parse_number,
    parse_size,
    parse_xml,
)
from data_prep.issues import Category
from data_prep.sample import Box, LabeledObject
from data_prep.source_tree import SourceTree
from tfrcnn.utils.errors import DataError

_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
_TRUE_TEXTS = {"1", "1.0", "true", "yes"}
_FALSE_TEXTS = {"", "0", "0.0", "false", "no", "unspecified", "unknown"}


def read_entry(path: Path, tree: SourceTree) -> ImageEntry:
    root = parse_xml(tree.read_text(path), path)
    if len(root.findall(".//annotation")) > 1:
        raise DataError(f"{path}: it has several <annotation> elements. Write one file per image.")
    with locate_errors(f"{path}: <size>"):
        size = parse_size(root.findtext("size/height"), root.findtext("size/width"))

    objects: list[LabeledObject] = []
    repairs = [] if size else ["took a missing or zero size from the image"]
    for object_number, element in enumerate(_find_objects(root, path), 1):
        with locate_errors(f"{path}: object {object_number}"):
            if _parse_flag(element, "deleted"):
                tree.issues.add_note(Category.LEFT_OUT, "objects marked <deleted>", path)
            else:
                objects += _parse_object(element, repairs)
    for repair in repairs:
        tree.issues.add_note(Category.REPAIRED, repair, path)
    return ImageEntry((root.findtext("filename") or "").strip(), size, objects)


def format_annotation(image: OutputImage, class_names: Sequence[str]) -> str:
    annotation = image.annotation
    root = Element("annotation")
    _add_children(root, {"folder": image.path.parent.name, "filename": image.path.name})
    size = {"width": annotation.width, "height": annotation.height, "depth": 3}
    _add_children(SubElement(root, "size"), size)
    for labeled in image.list_objects(class_names):
        element = SubElement(root, "object")
        _add_children(element, {"name": labeled.name, "difficult": int(labeled.difficult)})
        x1, y1, x2, y2 = labeled.box
        # VOC cannot express a side below one pixel.
        corners = (x1 + 1, y1 + 1, max(x2, x1 + 1), max(y2, y1 + 1))
        texts = (f"{edge:.2f}".removesuffix(".00") for edge in corners)
        _add_children(SubElement(element, "bndbox"), dict(zip(_CORNER_TAGS, texts, strict=True)))
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def _find_objects(root: Element, path: Path) -> Iterator[Element]:
    """Yields the <object> elements in document order, at any depth of wrapper elements."""
    pending = [*reversed(root)]
    while pending:
        element = pending.pop()
        if element.tag == "object":
            if element.find(".//object") is not None:
                raise DataError(f"{path}: an <object> contains another. Move it to <annotation>.")
            yield element
        elif element.find("bndbox") is not None:
            raise DataError(f"{path}: <{element.tag}> has a <bndbox>. Rename it to <object>.")
        else:
            pending += reversed(element)


def _parse_object(element: Element, repairs: list[str]) -> list[LabeledObject]:
    """Only direct children count: a <part> is not an object."""
    name = parse_class_name(_get_unique_text(element, "name"), "<name>")
    difficult = _parse_flag(element, "difficult")
    polygons = [_parse_polygon(polygon) for polygon in element.findall("polygon")]
    polygons = [polygon for polygon in polygons if len(polygon)]
    boxes = [_parse_corners(bndbox) for bndbox in element.findall("bndbox")]
    if len(boxes) > 1:
        repairs.append("made an object of each <bndbox> in one <object>")
    elif not boxes and polygons:
        boxes = [shapes.get_enclosing_box(np.concatenate(polygons))]
        repairs.append("took the box around a polygon")
    elif not boxes:
        tags = ", ".join(f"<{child.tag}>" for child in element)
        raise ValueError(f"it has no <bndbox> or <polygon>, only {tags}")
    if degrees := _parse_rotation(element):
        boxes = [shapes.enclose_rotated_box(box, degrees) for box in boxes]
        repairs.append(shapes.ROTATED_BOX_MESSAGE)

    is_rectangle = (element.findtext("type") or "").strip() == "bounding_box"  # LabelMe's
    mask = polygons if polygons and len(boxes) == 1 and not is_rectangle else None
    return [
        LabeledObject(name, (_to_zero_based(x1), _to_zero_based(y1), x2, y2), difficult, mask=mask)
        for x1, y1, x2, y2 in boxes
    ]


def _to_zero_based(edge: float) -> float:
    """Subtracts 1, but not past 0: some tools count from 0 already."""
    return max(edge - 1, min(edge, 0))


def _parse_corners(bndbox: Element) -> Box:
    corners = (parse_number(_get_unique_text(bndbox, tag), f"<{tag}>") for tag in _CORNER_TAGS)
    return shapes.check_pixel_box(tuple(corners))


def _parse_polygon(polygon: Element) -> np.ndarray:
    """Returns the points [N, 2] of both `<pt><x>` and `<x1>` elements."""
    xs, ys = (
        [
            parse_number(element.text, f"<{element.tag}>")
            for element in polygon.iter()
            if element.tag.rstrip("0123456789") == axis
        ]
        for axis in "xy"
    )
    if len(xs) != len(ys):
        raise ValueError(f"its <polygon> has {len(xs)} x and {len(ys)} y coordinates")
    return np.array([xs, ys]).T


def _parse_rotation(element: Element) -> float:
    """Returns CVAT's `rotation` attribute, in degrees."""
    for attribute in element.findall("attributes/attribute"):
        if (attribute.findtext("name") or "").strip() == "rotation":
            return parse_number(attribute.findtext("value"), "the rotation")
    return 0


def _parse_flag(element: Element, tag: str) -> bool:
    text = _get_unique_text(element, tag).lower()
    if text not in _TRUE_TEXTS and text not in _FALSE_TEXTS:
        raise ValueError(f"<{tag}> is {text!r}, not 0 or 1")
    return text in _TRUE_TEXTS


def _get_unique_text(element: Element, tag: str) -> str:
    """Returns the text of the child `tag`, or "". Repeats of the child must agree."""
    texts = {(child.text or "").strip() for child in element.findall(tag)} - {""}
    if len(texts) > 1:
        raise ValueError(f"it has several <{tag}>: {', '.join(map(repr, sorted(texts)))}")
    return texts.pop() if texts else ""


def _add_children(parent: Element, values_by_tag: Mapping[str, object]) -> None:
    for tag, value in values_by_tag.items():
        SubElement(parent, tag).text = str(value)
