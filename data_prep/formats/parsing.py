"""Parsers of numbers, XML and JSON whose errors name the file and the cause."""

import contextlib
import json
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import pydantic
from defusedxml import DefusedXmlException, ElementTree

from data_prep.sample import Size
from data_prep.source_tree import SourceTree
from tfrcnn.data.records.label_files import normalize_class_name
from tfrcnn.utils.errors import DataError

MAX_DATASET_FILE_BYTES = 2 << 30  # for a file that describes many images
MAX_COORDINATE = 1e9

_THOUSANDS_COMMA = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_XML_ROOT_TAG = re.compile(r"(?:\s++|<\?.*?\?>|<!--.*?-->|<![^>]*>)*+<(?:[\w.-]+:)?([\w.-]+)", re.S)


class JsonModel(
    pydantic.BaseModel, coerce_numbers_to_str=True, str_strip_whitespace=True, allow_inf_nan=False
):
    """The base class of the objects in JSON formats."""


@contextlib.contextmanager
def locate_errors(location: object) -> Iterator[None]:
    """Converts a ValueError in the block to a DataError that starts with `location`."""
    try:
        yield
    except pydantic.ValidationError as error:
        details = error.errors()[0]
        key = ".".join(map(str, details["loc"])) or "the value"
        raise DataError(f"{location}: {key}: {details['msg']}. Correct it.") from None
    except ValueError as error:
        raise DataError(f"{location}: {error}. Correct it.") from None


def parse_number(text: str | None, name: str) -> float:
    """Accepts a decimal comma where it cannot be a thousands separator. `name` is for messages."""
    text = (text or "").strip()
    if _THOUSANDS_COMMA.fullmatch(text):
        readings = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise ValueError(f"{name} is {text!r}, which is ambiguous; write {readings}")
    with contextlib.suppress(ValueError):
        number = float(text.replace(",", "."))
        if math.fabs(number) <= MAX_COORDINATE:
            return number
    raise ValueError(f"{name} is {repr(text) if text else 'missing'}, not a number such as 45.7")


def parse_size(height: str | None, width: str | None) -> Size | None:
    """Returns None for a size that is absent or zero."""
    texts = {"the height": height, "the width": width}
    return create_size(
        *(parse_number(text, name) if text and text.strip() else 0 for name, text in texts.items())
    )


def create_size(height: float | None, width: float | None) -> Size | None:
    size = round(height or 0), round(width or 0)
    return size if min(size) > 0 else None


def parse_class_name(text: str | None, name: str) -> str:
    if class_name := normalize_class_name(text or ""):
        return class_name
    raise ValueError(f"it has no {name}")


def read_json(
    path: Path, tree: SourceTree, object_hook: Callable[[dict[str, Any]], Any] | None = None
) -> Any:
    try:
        return json.loads(tree.read_text(path, MAX_DATASET_FILE_BYTES), object_hook=object_hook)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: invalid JSON, {error}. Correct it or export it again.") from None


def parse_xml(text: str, path: Path) -> Element:
    """Returns the root element. All tags are in lower case and without a namespace."""
    try:
        root = ElementTree.fromstring(text.strip())
    except DefusedXmlException:
        raise DataError(f"{path}: XML entities are refused. Remove the DOCTYPE.") from None
    except ParseError as error:
        raise DataError(f"{path}: invalid XML, {error}. Correct it or export it again.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def find_root_tag(header: str) -> str | None:
    """Returns the lowercase tag that XML text starts with."""
    match = _XML_ROOT_TAG.match(header)
    return match[1].lower() if match else None
