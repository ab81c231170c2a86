"""The one reader of label files: a label map, CVAT's `labelmap.txt`, YAML or one name per line."""

import itertools
import os
import re
import unicodedata
from collections import Counter

import yaml

from tfrcnn.data.records.label_map import get_class_names, is_background, parse_label_map
from tfrcnn.utils import storage
from tfrcnn.utils.errors import DataError
from tfrcnn.utils.outputs import PathLike

YAML_SUFFIXES = (".yaml", ".yml")
UNUSED_ID_NAME = "N/A"  # torchvision's name for a gap in the ids
LABELME_IGNORE_NAME = "__ignore__"

_LABEL_MAP_ITEM = re.compile(r"(?:^|\r)\s*item\s*:?\s*[{<]", re.MULTILINE | re.IGNORECASE)
_CVAT_LINE = re.compile(r"(.*):(?:\d+, ?\d+, ?\d+)?:[^:]*:[^:]*")  # label:color_rgb:parts:actions
_PLACEHOLDER = re.compile(r"\?{2,}")


def read_label_file(path: PathLike) -> dict[int, str]:
    """Returns distinct class names by ascending id, without the background."""
    return parse_label_file(storage.read_text(path), path)


def parse_label_file(text: str, path: PathLike) -> dict[int, str]:
    """Like `read_label_file`, for the decoded `text` of `path`."""
    if os.fspath(path).lower().endswith(".pbtxt") or _LABEL_MAP_ITEM.search(text):
        names_by_id = get_class_names(parse_label_map(text, path))
        return {class_id: normalize_class_name(name) for class_id, name in names_by_id.items()}

    names = itertools.dropwhile(is_reserved_name, parse_class_list(text, path))
    names_by_id = {
        class_id: name for class_id, name in enumerate(names, 1) if name != UNUSED_ID_NAME
    }
    if not names_by_id:
        raise DataError(f"{path}: it lists no class. Write one name per line.")
    [(name, count)] = Counter(names_by_id.values()).most_common(1)
    if count > 1:
        raise DataError(f"{path}: {name!r} is listed {count} times. List each class once.")
    return names_by_id


def parse_class_list(text: str, path: PathLike) -> list[str]:
    """Returns the names in the order of a YAML or text file, including any background."""
    if os.fspath(path).lower().endswith(YAML_SUFFIXES):
        return _parse_yaml_names(parse_yaml(text, path), path)

    lines = [line.strip() for line in text.splitlines()]
    is_cvat = any(map(_CVAT_LINE.fullmatch, lines))
    names = []
    for line_number, line in enumerate(lines, 1):
        if not line or (line.startswith("#") and line != "#"):
            continue
        cvat_match = _CVAT_LINE.fullmatch(line)
        if _PLACEHOLDER.fullmatch(line) or (is_cvat and not cvat_match):
            expected = "label:color_rgb:parts:actions" if is_cvat else "a class name"
            raise DataError(
                f"{path}, line {line_number}: expected {expected}. Received: {line!r}. "
                f"Correct or remove the line, or write {UNUSED_ID_NAME} for an unused id."
            )
        name = normalize_class_name(cvat_match[1] if cvat_match else line)
        if not (is_cvat and is_background(name)):  # CVAT adds it, at any position
            names.append(name)
    return names


def parse_yaml(text: str, path: PathLike) -> dict[str, object]:
    """Returns the top-level mapping. All scalars stay strings, so that `no` or `007` is a name."""
    try:
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise DataError(f"{path}: invalid YAML, {cause}. Correct it.") from None
    return document if isinstance(document, dict) else {}


def normalize_class_name(text: str) -> str:
    """Returns one spelling for names that differ in whitespace, control codes or composition."""
    return unicodedata.normalize("NFC", re.sub(r"[\s\x00-\x1f\ud800-\udfff]+", " ", text).strip())


def is_reserved_name(class_name: str) -> bool:
    """True for the entries that labeling tools add to a list of classes."""
    return is_background(class_name) or class_name == LABELME_IGNORE_NAME


def _parse_yaml_names(document: dict[str, object], path: PathLike) -> list[str]:
    names = document.get("names")
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise DataError(
            f"{path}: expected `names` as a list, or as a mapping of the indices from 0 without "
            "gaps. Write it as: names: [cat, dog]"
        )
    return [normalize_class_name(name) for name in names]
