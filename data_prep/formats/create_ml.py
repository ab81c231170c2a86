"""Apple's CreateML JSON: a list of images, with each box as its center and size in pixels."""

import re
from pathlib import Path
from typing import Any

import pydantic

from data_prep.formats.layouts import SampleBuilder
from data_prep.formats.parsing import JsonModel, locate_errors, parse_class_name, read_json
from data_prep.formats.shapes import check_pixel_box, convert_center_box
from data_prep.sample import AnnotationSet, LabeledObject, Sample
from data_prep.source_tree import SourceTree

FORMAT_NAME = "CreateML JSON"

_IMAGE_KEYS = ("image", "imagefilename", "imageFilename", "imageURL", "path")
_REQUIRED_PATTERNS = [
    re.compile(r"\A\s*\["),
    re.compile(rf'"({"|".join(_IMAGE_KEYS)})"\s*:\s*"'),
    re.compile(r'"coordinates"\s*:|"annotations?"\s*:\s*\[\s*\]'),
]


class _Coordinates(JsonModel):
    x: float
    y: float
    width: float
    height: float


class _Annotation(JsonModel):
    label: str
    coordinates: _Coordinates


class _Image(JsonModel):
    name: str = pydantic.Field(validation_alias=pydantic.AliasChoices(*_IMAGE_KEYS))
    annotations: list[Any] = pydantic.Field(  # validated one by one: an error costs only its image
        validation_alias=pydantic.AliasChoices("annotations", "annotation")
    )


_DOCUMENT = pydantic.TypeAdapter(list[_Image])


def find_files(tree: SourceTree) -> list[Path]:
    return [path for path in tree.find_files(".json") if _is_create_ml(tree.read_header(path))]


def read_annotations(paths: list[Path], tree: SourceTree) -> AnnotationSet:
    builder = SampleBuilder(paths, tree)
    samples: list[Sample] = []
    for path in paths:
        with tree.issues.collect_errors(builder.get_splits(path)):
            with locate_errors(path):
                images = _DOCUMENT.validate_python(read_json(path, tree))
            named_images = ((image.name, image) for image in images)
            samples += (
                sample for _, sample in builder.create_samples(path, named_images, _parse_image)
            )
    return AnnotationSet(samples)


def _is_create_ml(header: str) -> bool:
    return all(pattern.search(header) for pattern in _REQUIRED_PATTERNS)


def _parse_image(image: _Image, location: str) -> tuple[None, list[LabeledObject]]:
    objects = []
    for annotation_number, entry in enumerate(image.annotations, 1):
        with locate_errors(f"{location}: annotation {annotation_number}"):
            annotation = _Annotation.model_validate(entry)
            center = annotation.coordinates
            box = convert_center_box(center.x, center.y, center.width, center.height)
            objects.append(
                LabeledObject(parse_class_name(annotation.label, "label"), check_pixel_box(box))
            )
    return None, objects
