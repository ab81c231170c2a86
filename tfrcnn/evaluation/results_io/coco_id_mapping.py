"""What the image ids and category ids of COCO results stand for."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
import pydantic

from tfrcnn.evaluation.dataset import Dataset
from tfrcnn.evaluation.metrics.matching import MATCH_IOU, select_first_per_object, sort_by_score
from tfrcnn.evaluation.name_matching import ClassIndex, ImageIndex
from tfrcnn.evaluation.results_io.parsing import parse_json_values, read_text, validate_value
from tfrcnn.evaluation.tables import DetectionTable, GroundTruthTable, find_best_overlaps
from tfrcnn.structures.annotation import Annotation
from tfrcnn.utils.errors import DataError

logger = logging.getLogger(__name__)

type CategoryMap = Mapping[int, str]  # class names by category id

_OFFICIAL_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
_OFFICIAL_SAMPLE = {1: "person", 13: "stop sign", 44: "bottle", 90: "toothbrush"}
_ID_HINT = (
    "Give --coco_annotations the annotation file that these ids come from, or add a "
    "category_name to each result."
)
_MAX_CHECKED_DETECTIONS = 10_000
# Ids are ambiguous if another category map gets this many times more objects right.
_AMBIGUITY_RATIO = 4


class CocoImage(TypedDict):
    id: int | str
    file_name: str
    width: NotRequired[int | None]
    height: NotRequired[int | None]


class CocoCategory(TypedDict):
    id: int
    name: str | int


class _AnnotationFile(TypedDict):
    images: list[CocoImage]
    categories: list[CocoCategory]


@dataclasses.dataclass(frozen=True)
class CocoIds:
    """The COCO ids of a data set.

    Attributes:
        annotations: the images, with their `coco_id` where it is known.
        category_maps: the conventions that category ids may follow, by description. The first is
            the data's own, and is the one that is written.
    """

    annotations: Sequence[Annotation]
    category_maps: Mapping[str, CategoryMap]


def get_coco_ids(dataset: Dataset) -> CocoIds:
    """Returns the ids that the data set itself holds."""
    names = dataset.class_names
    maps: dict[str, CategoryMap] = {}
    if dataset.coco_category_ids:
        own_ids = dataset.coco_category_ids
        maps["the data's COCO ids"] = {category_id: name for name, category_id in own_ids.items()}
    official = dict(zip(_OFFICIAL_IDS, names, strict=False))
    if len(names) == len(_OFFICIAL_IDS) and _OFFICIAL_SAMPLE.items() <= official.items():
        maps["COCO's official ids"] = official
    maps["the label map's ids"] = dict(zip(dataset.class_ids, names, strict=True))
    maps["class indices from 1"] = dict(enumerate(names, 1))
    maps["class indices from 0"] = dict(enumerate(names))
    return CocoIds(dataset.annotations, maps)


def read_coco_ids(dataset: Dataset, annotation_file: str | os.PathLike[str]) -> CocoIds:
    """Returns the ids that a COCO annotation file gives the data set's images and classes."""
    path = Path(annotation_file)
    _, value = next(parse_json_values(path, read_text(path)), (0, None))
    hint = "Give --coco_annotations the file with 'images' and 'categories'."
    document = validate_value(pydantic.TypeAdapter(_AnnotationFile), value, path, hint)
    images = document["images"]
    index = ImageIndex([image["file_name"] for image in images], owner=str(path))
    annotations = [
        dataclasses.replace(image, coco_id=images[index.get_index(image.filename, "--data")]["id"])
        for image in dataset.annotations
    ]
    classes = ClassIndex(dataset.class_names)
    categories = {
        category_id: classes.find_name(name) or name
        for category_id, name in to_category_map(document["categories"]).items()
    }
    return CocoIds(annotations, {f"the ids of {path}": categories})


def to_category_map(categories: Sequence[CocoCategory]) -> CategoryMap:
    return {category["id"]: str(category["name"]).strip() for category in categories}


def find_images_by_id(
    image_ids: Sequence[int | str],
    annotations: Sequence[Annotation],
    images: ImageIndex,
    path: Path,
) -> list[int]:
    """Returns each id's image index: by COCO id if the data has all of them, or else by name."""
    coco_ids = [str(image.coco_id) for image in annotations if image.coco_id is not None]
    names = list(map(str, image_ids))
    if len(set(coco_ids)) == len(annotations) and set(names) <= set(coco_ids):
        images = ImageIndex([image.filename for image in annotations], coco_ids)
    return [images.get_index(name, path) for name in names]


def select_category_map(
    category_ids: np.ndarray,
    detections: DetectionTable,
    coco_ids: CocoIds,
    class_names: Sequence[str],
    path: Path,
) -> CategoryMap:
    """Returns the first category map that has all the ids, unless the boxes contradict it.

    Args:
        category_ids: [D] int, one for each detection.
        detections: the detections. Their classes are not used.
        coco_ids: the candidate maps.
        class_names: the classes of `coco_ids.annotations`.
        path: the results file, for messages.
    """
    maps, used_ids = coco_ids.category_maps, set(np.unique(category_ids).tolist())
    own = next(iter(maps))
    candidates = [name for name in maps if used_ids <= maps[name].keys()]
    if not candidates:
        raise DataError(
            f"{path}: category_id {min(used_ids - maps[own].keys())} is not among {own} "
            f"({_format_map(maps[own])}). {_ID_HINT}"
        )
    selected = candidates[0]
    pairs = _pair_with_objects(category_ids, detections, coco_ids.annotations, class_names)
    correct_counts = {
        name: sum(maps[name].get(category_id) == label for category_id, label in pairs)
        for name in (*candidates, own)
    }
    best = max(correct_counts, key=correct_counts.__getitem__)
    if correct_counts[best] > max(_AMBIGUITY_RATIO * correct_counts[selected], 1):
        raise DataError(
            f"{path}: the category ids are ambiguous. Read as {selected}, they give "
            f"{correct_counts[selected]:,} of {len(pairs):,} detected objects the right class, "
            f"and read as {best}, {correct_counts[best]:,}. {_ID_HINT}"
        )
    level = logging.INFO if selected == own else logging.WARNING
    logger.log(level, "read the category ids as %s (%s)", selected, _format_map(maps[selected]))
    return maps[selected]


def _pair_with_objects(
    category_ids: np.ndarray,
    detections: DetectionTable,
    annotations: Sequence[Annotation],
    class_names: Sequence[str],
) -> list[tuple[int, str]]:
    """Returns the top detection's category id and the class name, for each detected object."""
    rows = sort_by_score(np.arange(len(detections)), detections.scores)[:_MAX_CHECKED_DETECTIONS]
    objects = GroundTruthTable.from_annotations(annotations)
    object_rows, ious = find_best_overlaps(detections[rows], objects)
    top = select_first_per_object(np.flatnonzero(ious >= MATCH_IOU), object_rows)
    names = [class_names[index] for index in objects.class_indices[object_rows[top]]]
    return list(zip(category_ids[rows[top]].tolist(), names, strict=True))


def _format_map(categories: CategoryMap, max_count: int = 5) -> str:
    entries = [f"{category_id}: {name!r}" for category_id, name in sorted(categories.items())]
    return ", ".join(entries[:max_count] + ["..."] * (len(entries) > max_count))
