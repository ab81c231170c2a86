"""Groups of similar classes, whose confusion is an error type of its own."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pydantic
import yaml

from tfrcnn.evaluation.name_matching import ClassIndex
from tfrcnn.utils.errors import ConfigError, format_suggestion

type ClassGroups = Sequence[Sequence[str]]

# From Hoiem, Chodpathumwan and Dai, "Diagnosing Error in Object Detectors", 2012.
VOC_GROUPS = [
    ["aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"],
    ["bird", "cat", "cow", "dog", "horse", "person", "sheep"],
    ["chair", "diningtable", "sofa"],
    ["aeroplane", "bird"],
]


def load_similar_groups(
    source: str | os.PathLike[str] | ClassGroups | None, class_names: Sequence[str]
) -> ClassGroups:
    """Returns the groups of a YAML file or a list, or else VOC's, spelled as in `class_names`."""
    classes = ClassIndex(class_names)
    location = source if isinstance(source, str | os.PathLike) else "similar"
    groups = []
    for group in VOC_GROUPS if source is None else _read_groups(source, location):
        unknown_names = [name for name in group if classes.find_name(name) is None]
        if unknown_names and source is not None:
            hint = format_suggestion(unknown_names[0], class_names)
            raise ConfigError(f"{location}: the data has no class {unknown_names[0]!r}. {hint}")
        groups.append(list(filter(None, map(classes.find_name, group))))
    return [group for group in groups if len(group) > 1]


def create_similarity_matrix(groups: ClassGroups, class_names: Sequence[str]) -> np.ndarray:
    """Returns [C, C] bool: whether two different classes share a group."""
    is_member = np.array([[name in group for group in groups] for name in class_names], bool)
    return (is_member @ is_member.T) & ~np.eye(len(class_names), dtype=bool)


def _read_groups(source: str | os.PathLike[str] | ClassGroups, location: object) -> ClassGroups:
    hint = "Write a YAML list with one group a line, such as `- [cat, dog]`."
    try:
        if isinstance(source, str | os.PathLike):
            # BaseLoader keeps names such as `no` and `007` as strings.
            source = yaml.load(Path(source).read_bytes(), yaml.BaseLoader)
        return pydantic.TypeAdapter(list[list[str]]).validate_python(source)
    except yaml.YAMLError as error:
        raise ConfigError(f"{location}: not YAML in UTF-8: {error}\n{hint}") from None
    except pydantic.ValidationError:
        raise ConfigError(f"{location}: not a list of groups of class names. {hint}") from None
