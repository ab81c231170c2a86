"""CVAT for images: one XML file for a task or a project."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from data_prep.formats import shapes
from data_prep.formats.layouts import SampleBuilder
from data_prep.formats.parsing import (
    find_root_tag,
    locate_errors,
    parse_class_name,
    parse_number,
    parse_size,
    parse_xml,
)
from data_prep.issues import Category, IssueLog
from data_prep.sample import AnnotationSet, LabeledObject, Sample, Size
from data_prep.source_tree import SourceTree
from tfrcnn.data.images.pil_io import MAX_PIXELS
from tfrcnn.data.records.label_files import normalize_class_name
from tfrcnn.data.records.split_names import normalize_split_name
from tfrcnn.utils.errors import DataError

FORMAT_NAME = "CVAT for images XML"
MAX_FILE_BYTES = 512 << 20

_AREA_TAGS = {"box", "polygon", "ellipse", "mask"}
_CVAT_ELEMENT = re.compile(r"<(meta|image)\b")


def find_files(tree: SourceTree) -> list[Path]:
    return [path for path in tree.find_files(".xml") if _is_cvat(tree.read_header(path))]


def read_annotations(paths: list[Path], tree: SourceTree) -> AnnotationSet:
    builder = SampleBuilder(paths, tree)
    samples: list[Sample] = []
    class_names: list[str] = []
    for path in paths:
        with tree.issues.collect_errors(builder.get_splits(path)):
            root = parse_xml(tree.read_text(path, MAX_FILE_BYTES), path)
            if root.find("track") is not None:
                raise DataError(f"{path}: it is CVAT for video XML. Export as CVAT for images.")
            class_names += _get_class_names(root)
            samples += _create_samples(root, path, builder, tree.issues)
    return AnnotationSet(samples, list(dict.fromkeys(class_names)))


def _is_cvat(header: str) -> bool:
    is_video = "<track " in header
    return (
        find_root_tag(header) == "annotations"
        and not is_video
        and bool(_CVAT_ELEMENT.search(header))
    )


def _get_class_names(root: Element) -> list[str]:
    """Returns the declared labels, except those of tags, points and skeletons."""
    names = [
        normalize_class_name(label.findtext("name") or "")
        for label in root.iterfind("meta//labels/label")
        if (label.findtext("type") or "any").strip() in {"any", "rectangle", *_AREA_TAGS}
    ]
    return list(filter(None, names))


def _create_samples(
    root: Element, path: Path, builder: SampleBuilder, issues: IssueLog
) -> list[Sample]:
    def parse_image(image: Element, location: str) -> tuple[Size | None, list[LabeledObject]]:
        with locate_errors(location):
            size = parse_size(image.get("height"), image.get("width"))
        grouped_objects = []
        for shape_number, shape in enumerate(image, 1):
            if shape.tag not in _AREA_TAGS:
                issues.add_note(Category.LEFT_OUT, f"<{shape.tag}> annotations", location)
                continue
            with locate_errors(f"{location}: <{shape.tag}> {shape_number}"):
                group_id = shape.get("group_id", "0")
                labeled = _parse_shape(shape, size)
                grouped_objects.append((None if group_id == "0" else group_id, labeled))
            if shape.tag == "box" and _parse_rotation(shape):
                issues.add_note(Category.REPAIRED, shapes.ROTATED_BOX_MESSAGE, location)
        return size, shapes.merge_polygon_groups(grouped_objects)

    has_several_subsets = len({image.get("subset") for image in root.iterfind("image")}) > 1

    def get_image_name(image: Element) -> str:
        """A project's export keeps the images of each subset in a directory of that name."""
        subset = image.get("subset", "").strip() if has_several_subsets else ""
        return "/".join(filter(None, [subset, image.get("name", "").strip()]))

    samples = []
    named_images = [(get_image_name(image), image) for image in root.iterfind("image")]
    for image, sample in builder.create_samples(path, named_images, parse_image):
        if subset := normalize_split_name(image.get("subset") or ""):
            sample.splits = [subset]
        samples.append(sample)
    return samples


def _parse_shape(shape: Element, image_size: Size | None) -> LabeledObject:
    def parse_attributes(*names: str) -> tuple[float, ...]:
        return tuple(parse_number(shape.get(name), name) for name in names)

    name, degrees = parse_class_name(shape.get("label"), "label"), _parse_rotation(shape)
    match shape.tag:
        case "box":
            box = shapes.check_pixel_box(parse_attributes("xtl", "ytl", "xbr", "ybr"))
            return LabeledObject(name, shapes.enclose_rotated_box(box, degrees) if degrees else box)
        case "ellipse":
            center, radii = parse_attributes("cx", "cy"), parse_attributes("rx", "ry")
            return shapes.create_ellipse_object(name, center, radii, degrees)
        case "polygon":
            return shapes.create_polygon_object(name, [_parse_points(shape.get("points", ""))])
        case _:
            left, top, width, height = map(
                round, parse_attributes("left", "top", "width", "height")
            )
            bitmap = _decode_bitmap(shape.get("rle", ""), height, width)
            return shapes.create_bitmap_object(name, bitmap, left, top, image_size)


def _parse_rotation(shape: Element) -> float:
    return parse_number(shape.get("rotation") or "0", "rotation")


def _parse_points(text: str) -> np.ndarray:
    points = [point.split(",") for point in text.strip().rstrip(";").split(";")]
    if any(len(point) != 2 for point in points):
        raise ValueError("expected points as x,y;x,y")
    return np.array([[parse_number(value, "a coordinate") for value in point] for point in points])


def _decode_bitmap(text: str, height: int, width: int) -> np.ndarray:
    """CVAT's runs are in row-major order, cover the mask's box, and start with the background."""
    run_lengths = [round(parse_number(value, "a run length")) for value in text.split(",")]
    if min(height, width, *run_lengths) < 0 or not sum(run_lengths) == height * width <= MAX_PIXELS:
        raise ValueError(f"its rle does not add up to its size {width}x{height}")
    return np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths).reshape(height, width)
