"""COCO JSON: one file per split."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from data_prep.formats import shapes
from data_prep.formats.layouts import SampleBuilder
from data_prep.formats.output import OutputImage, create_file
from data_prep.formats.parsing import JsonModel, create_size, locate_errors, read_json
from data_prep.issues import Category, IssueLog
from data_prep.sample import AnnotationSet, CocoIdentity, LabeledObject, Sample, Size
from data_prep.source_tree import HEADER_BYTES, SourceTree
from data_prep.validation.class_names import collect_class_names
from tfrcnn.data.records.label_files import normalize_class_name
from tfrcnn.data.records.label_map import MAX_CLASS_ID, make_names_distinct
from tfrcnn.data.records.reader import merge_category_ids
from tfrcnn.structures.rle import decode_runs
from tfrcnn.utils.errors import DataError

FORMAT_NAME = "COCO JSON"
IMAGE_DIRECTORY = "images"

_TOP_LEVEL_LIST = re.compile(r'"(images|annotations)"\s*:\s*\[')
_OTHER_FORMAT_KEY = re.compile(r'"(segments_info|shapes|items|from_name|coordinates)"\s*:')


class _Image(JsonModel):
    id: int | str
    file_name: str
    height: float | None = None
    width: float | None = None


class _Category(JsonModel):
    id: int
    name: str = pydantic.Field(min_length=1)


class _Attributes(JsonModel):
    rotation: float = 0  # CVAT's, in degrees


class _Annotation(JsonModel):
    category_id: int
    bbox: tuple[float, float, float, float]  # x, y, width, height
    iscrowd: bool | None = None
    ignore: bool | None = None
    area: Any = None
    segmentation: Any = None
    attributes: _Attributes | Any = pydantic.Field(None, union_mode="left_to_right")


class _Document(JsonModel):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[dict[str, Any]] = []  # validated one by one: an error costs only its image


def find_files(tree: SourceTree) -> list[Path]:
    return [path for path in tree.find_files(".json") if _is_coco(tree.read_header(path))]


def read_annotations(paths: list[Path], tree: SourceTree) -> AnnotationSet:
    # The official download has captions and keypoints beside the boxes.
    selected_paths = [path for path in paths if path.name.startswith("instances")] or paths
    if other_paths := [path for path in paths if path not in selected_paths]:
        tree.issues.add_note(Category.LEFT_OUT, "JSON files beside instances*.json", *other_paths)

    builder = SampleBuilder(selected_paths, tree)
    samples: list[Sample] = []
    all_category_ids = []
    for path in selected_paths:
        with tree.issues.collect_errors(builder.get_splits(path)):
            with locate_errors(path):
                document = _Document.model_validate(read_json(path, tree, _compact_polygons))
                names_by_id = _get_category_names(document)
            samples += _create_samples(document, names_by_id, path, builder, tree.issues)
            all_category_ids.append(
                {name: category_id for category_id, name in names_by_id.items()}
            )
    return AnnotationSet(samples, *_merge_categories(all_category_ids, samples))


def write_annotations(
    directory: Path, images: Sequence[OutputImage], class_ids: Mapping[str, int]
) -> None:
    """Writes the layout of CVAT's export."""
    image_entries = []
    annotations: list[dict[str, Any]] = []
    for image_id, image in enumerate(images, 1):
        size = {"width": image.annotation.width, "height": image.annotation.height}
        image_entries.append({"id": image_id, "file_name": image.path.name, **size})
        for labeled in image.list_objects(list(class_ids)):
            ids = {"image_id": image_id, "category_id": class_ids[labeled.name]}
            annotations.append({"id": len(annotations) + 1, **ids, **_format_object(labeled)})
    categories = [{"id": class_id, "name": name} for name, class_id in class_ids.items()]
    document = {"info": {}, "licenses": [], "categories": categories, "images": image_entries}
    text = json.dumps(document | {"annotations": annotations})
    create_file(directory / "annotations" / "instances_default.json", text)


def _is_coco(header: str) -> bool:
    if not header.lstrip().startswith("{") or _OTHER_FORMAT_KEY.search(header):
        return False
    has_long_category_list = '"categories"' in header and len(header) >= HEADER_BYTES // 4
    return bool(_TOP_LEVEL_LIST.search(header)) or has_long_category_list


def _compact_polygons(entry: dict[str, Any]) -> dict[str, Any]:
    """Converts polygons to arrays while the file is parsed: they are most of its memory."""
    if isinstance(polygons := entry.get("segmentation"), list):
        if polygons and not isinstance(polygons[0], list):  # one polygon without the outer list
            polygons = [polygons]
        try:
            arrays = [np.array(polygon, float).reshape(-1, 2) for polygon in polygons if polygon]
        except ValueError, TypeError, OverflowError:
            arrays = [np.empty((0, 2))]  # reported as an invalid mask
        entry["segmentation"] = arrays
    return entry


def _get_category_names(document: _Document) -> dict[int, str]:
    """Returns distinct names by ascending id."""
    names: dict[int, str] = {}
    for category in sorted(document.categories, key=lambda category: category.id):
        name = normalize_class_name(category.name)
        if names.setdefault(category.id, name) != name:
            raise ValueError(f"two categories have id {category.id}")
    # Roboflow's category 0 is the parent of all classes, and may have the name of one.
    has_homonym = list(names.values()).count(names.get(0, "")) > 1
    if has_homonym and all(str(entry.get("category_id")) != "0" for entry in document.annotations):
        del names[0]
    return make_names_distinct(names)


def _merge_categories(
    all_category_ids: list[dict[str, int]], samples: list[Sample]
) -> tuple[list[str], list[int] | None]:
    """Returns the class names in the order of their ids, and the ids if all files agree on them.

    Category 0 is a background or a parent unless some file uses it. Then all ids increase by 1.
    """
    used_names = collect_class_names(samples)
    pairs = [pair for category_ids in all_category_ids for pair in category_ids.items()]
    pairs = [
        (name, category_id) for name, category_id in pairs if category_id or name in used_names
    ]
    names = list(dict.fromkeys(name for name, _ in sorted(pairs, key=lambda pair: pair[1])))
    merged_ids = merge_category_ids(all_category_ids)
    if not merged_ids or not names:
        return names, None
    offset = max(1 - merged_ids[names[0]], 0)
    ids = [merged_ids[name] + offset for name in names]
    return names, ids if ids[-1] <= MAX_CLASS_ID else None


def _create_samples(
    document: _Document,
    names_by_id: Mapping[int, str],
    path: Path,
    builder: SampleBuilder,
    issues: IssueLog,
) -> list[Sample]:
    entries_by_image = defaultdict(list)
    for entry in document.annotations:
        entries_by_image[_get_id_key(entry.get("image_id"))].append(entry)
    id_counts = Counter(_get_id_key(image.id) for image in document.images)
    for image_id in entries_by_image.keys() - id_counts.keys():
        message = f"{path}: image_id {image_id} is not in 'images'. Add or remove it."
        issues.add_error(message, builder.get_splits(path))

    def parse_image(image: _Image, location: str) -> tuple[Size | None, list[LabeledObject]]:
        if id_counts[key := _get_id_key(image.id)] > 1:
            raise DataError(f"{location}: another image has id {image.id} too. Renumber one.")
        objects = [
            _parse_annotation(entry, names_by_id, location, issues)
            for entry in entries_by_image[key]
        ]
        return create_size(image.height, image.width), objects

    category_ids = {name: category_id for category_id, name in names_by_id.items()}
    named_images = ((image.file_name, image) for image in document.images)
    samples = []
    for image, sample in builder.create_samples(path, named_images, parse_image):
        sample.coco = CocoIdentity(image.id, category_ids)
        samples.append(sample)
    return samples


def _get_id_key(image_id: object) -> str:
    """Tools write one id as 7, 7.0 and "7"."""
    return str(image_id).strip().removesuffix(".0")


def _parse_annotation(
    entry: dict[str, Any], names_by_id: Mapping[int, str], location: str, issues: IssueLog
) -> LabeledObject:
    with locate_errors(f"{location}: annotation {entry.get('id', 'without id')}"):
        annotation = _Annotation.model_validate(entry)
        if annotation.category_id not in names_by_id:
            raise ValueError(f"category_id {annotation.category_id} is not in 'categories'")
        x, y, width, height = annotation.bbox
        if min(width, height) < 0:
            raise ValueError(f"bbox is {annotation.bbox}; expected x, y, width, height in pixels")
        box = shapes.check_pixel_box((x, y, x + width, y + height))
    if isinstance(annotation.attributes, _Attributes) and annotation.attributes.rotation:
        box = shapes.enclose_rotated_box(box, annotation.attributes.rotation)
        issues.add_note(Category.REPAIRED, shapes.ROTATED_BOX_MESSAGE, location)
    has_mask = annotation.segmentation and isinstance(annotation.segmentation, list | dict)
    has_area = isinstance(annotation.area, int | float) and 0 <= annotation.area < 2**63
    return LabeledObject(
        names_by_id[annotation.category_id],
        box,
        difficult=bool(annotation.ignore),
        crowd=bool(annotation.iscrowd),
        mask=annotation.segmentation if has_mask else None,
        area=annotation.area if has_area else None,
    )


def _format_object(labeled: LabeledObject) -> dict[str, Any]:
    x1, y1, x2, y2 = labeled.box
    width, height = round(x2 - x1, 2), round(y2 - y1, 2)
    mask = labeled.mask if isinstance(labeled.mask, dict) else None
    return {
        "bbox": [x1, y1, width, height],
        "area": int(decode_runs(mask)[1::2].sum()) if mask else round(width * height, 2),
        "segmentation": mask or [],
        "iscrowd": int(labeled.crowd),
    }
