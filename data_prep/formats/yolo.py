"""YOLO: one text file per image, with a class index and normalized coordinates in each line."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import yaml

from data_prep.formats import shapes
from data_prep.formats.layouts import list_directory_splits
from data_prep.formats.output import OutputImage, create_file
from data_prep.formats.parsing import locate_errors, parse_number
from data_prep.formats.yolo_config import ClassList, YoloConfig, find_class_files
from data_prep.issues import UNLISTED_MESSAGE, Category
from data_prep.pairing import ImageMatcher
from data_prep.paths import fold_name
from data_prep.sample import UPRIGHT, AnnotationSet, LabeledObject, MissingImage, Sample
from data_prep.source_tree import SourceTree
from tfrcnn.data.records.validation import MAX_OVERSHOOT
from tfrcnn.utils.progress import track_progress

FORMAT_NAME = "YOLO text"
IMAGE_DIRECTORY = "images/train"
CLASS_LIST_NAME = "classes.txt"

_LABEL_DIRECTORY = "labels/train"
_BOX_VALUE_COUNT = 4
_MIN_POLYGON_VALUE_COUNT = 6


def find_files(tree: SourceTree) -> list[Path]:
    """Returns the files that list the classes, and the label files."""
    class_files = find_class_files(tree)
    text_files = [path for path in tree.find_files(".txt") if path not in class_files]
    first_rows = {path: _parse_first_row(tree.read_header(path)) for path in text_files}
    rows = [row for row in first_rows.values() if row]
    has_normalized_row = any(max(row[1:5]) <= 1 + MAX_OVERSHOOT for row in rows)
    image_stems = {fold_name(path.stem) for path in tree.images} if text_files else set()
    label_files = [
        path for path, row in first_rows.items() if row or fold_name(path.stem) in image_stems
    ]
    is_all_empty = label_files and not any(tree.read_header(path).strip() for path in label_files)
    if has_normalized_row or (class_files and (rows or is_all_empty)):
        return [*class_files, *label_files]
    return []


def read_annotations(paths: list[Path], tree: SourceTree) -> AnnotationSet:
    """If `paths` is one class file, it applies to all label files."""
    all_class_files = find_class_files(tree)
    class_files = [path for path in paths if path in all_class_files]
    if class_files == paths:
        paths = find_files(tree)
    config = YoloConfig(class_files or all_class_files, tree)
    label_files = [path for path in paths if path not in all_class_files]
    images = ImageMatcher(tree).match_files(dict.fromkeys(label_files, ""))
    listed_splits = config.read_splits()

    def create_sample(path: Path, image: Path | MissingImage) -> Sample:
        splits = listed_splits.get(image) if isinstance(image, Path) else None
        return Sample(
            str(path),
            image,
            objects=[],
            splits=list_directory_splits(tree, path, image) if splits is None else splits,
            is_normalized=True,
            coordinate_space=UPRIGHT if config.is_ultralytics else None,
        )

    samples = []
    for path in track_progress(label_files, "Reading annotations"):
        if images[path] in config.unlisted_images:
            tree.issues.add_note(Category.LEFT_OUT, UNLISTED_MESSAGE, path)
            continue
        sample, class_list = create_sample(path, images[path]), config.get_class_list(path)
        with tree.issues.collect_errors(sample.splits):
            sample.objects = _read_objects(path, class_list, tree)
            samples.append(sample)

    # YOLO trains on a listed image without a label file as background.
    labeled_images = {image for image in images.values() if isinstance(image, Path)}
    labeled_directories = {image.parent for image in labeled_images}
    for image in listed_splits:
        if image not in labeled_images and image.parent in labeled_directories:
            message = "kept images without a label file as background, as YOLO does"
            tree.issues.add_note(Category.CHECK, message, image)
            samples.append(create_sample(image, image))
    return AnnotationSet(samples, config.class_names)


def write_annotations(
    directory: Path, images: Sequence[OutputImage], class_ids: Mapping[str, int]
) -> None:
    """Writes Ultralytics' layout, with the class list that LabelImg expects beside the labels."""
    class_names = list(class_ids)
    class_indices = {name: index for index, name in enumerate(class_names)}
    for image in images:
        image_size = np.array([image.annotation.width, image.annotation.height] * 2)
        lines = []
        for labeled in image.list_objects(class_names):
            x1, y1, x2, y2 = labeled.box
            values = np.array([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]) / image_size
            lines.append(f"{class_indices[labeled.name]} {' '.join(f'{v:.8f}' for v in values)}\n")
        create_file(directory / _LABEL_DIRECTORY / f"{image.path.stem}.txt", "".join(lines))

    class_list = "".join(f"{name}\n" for name in class_names)
    create_file(directory / _LABEL_DIRECTORY / CLASS_LIST_NAME, class_list)
    config = {
        "train": IMAGE_DIRECTORY,
        "val": IMAGE_DIRECTORY,
        "names": dict(enumerate(class_names)),
    }
    create_file(
        directory / "data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
    )


def _read_objects(path: Path, class_list: ClassList, tree: SourceTree) -> list[LabeledObject]:
    objects = []
    for line_number, line in enumerate(tree.read_text(path).splitlines(), 1):
        if not _is_blank(line):
            with locate_errors(f"{path}, line {line_number}"):
                index, *values = _parse_row(line)
                if class_list.has_keypoints:
                    values = values[:_BOX_VALUE_COUNT]
                elif len(values) % 2 and len(values) > _BOX_VALUE_COUNT:
                    values.pop()
                    message = "ignored a last column, such as a confidence or a track id"
                    tree.issues.add_note(Category.CHECK, message, path)
                objects.append(_create_object(class_list.get_name(index), values))
    return objects


def _create_object(name: str, values: list[float]) -> LabeledObject:
    if len(values) < _MIN_POLYGON_VALUE_COUNT and len(values) != _BOX_VALUE_COUNT:
        raise ValueError(
            "expected a class index, then center x, center y, width, height or a polygon"
        )
    if max(values) > 1 + 2 * MAX_OVERSHOOT:
        raise ValueError(f"expected fractions of the image in 0..1, and received {max(values):g}")
    if len(values) > _BOX_VALUE_COUNT:
        return shapes.create_polygon_object(name, [np.reshape(values, (-1, 2))])
    if min(values[2:]) < 0:
        raise ValueError(
            f"expected a width and height of 0 or more, and received {min(values[2:]):g}"
        )
    return LabeledObject(name, shapes.convert_center_box(*values))


def _is_blank(line: str) -> bool:
    return not line.strip(" \t\xa0,;\x1a") or line.lstrip().startswith("#")


def _parse_row(line: str) -> list[float]:
    """Commas are separators if nothing else is, and otherwise decimal commas."""
    fields = re.split(r"[\s;]+", line.strip().rstrip(";"))
    if len(fields) == 1 or fields[0].endswith(","):
        fields = line.strip().rstrip(",").split(",")
    return [
        parse_number(field.replace(",", "."), f"value {field_number}")
        for field_number, field in enumerate(fields, 1)
    ]


def _parse_first_row(header: str) -> list[float] | None:
    """Returns the first line's values if it has the form of a label."""
    line = next((line for line in header.splitlines() if not _is_blank(line)), "")
    try:
        values = _parse_row(line)
    except ValueError:
        return None
    return values if len(values) > _BOX_VALUE_COUNT and values[0].is_integer() else None
