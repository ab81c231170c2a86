"""The Object Detection API's `label_map.pbtxt`, and the rules for class ids."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from google.protobuf import text_format

from tfrcnn.data.records.protos import LabelMap
from tfrcnn.utils import storage
from tfrcnn.utils.errors import DataError
from tfrcnn.utils.outputs import PathLike

LABEL_MAP_NAME = "label_map.pbtxt"
MAX_CLASS_ID = 2**24  # exports return the ids as float32

_COMMENT_STRING_OR_KEYWORD = re.compile(r"""#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|(\w+)""")


class LabelMapItem(NamedTuple):
    name: str
    display_name: str  # equal to `name` where the item has none


def read_label_map(path: PathLike) -> dict[int, str]:
    """Returns distinct class names by ascending id. A `display_name` takes precedence."""
    return get_class_names(parse_label_map(storage.read_text(path), path))


def parse_label_map(text: str, path: PathLike) -> dict[int, LabelMapItem]:
    """Returns the items by ascending id, without the background. `path` is for messages."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = _COMMENT_STRING_OR_KEYWORD.sub(lambda match: (match[1] or "").lower() or match[0], text)
    try:
        messages = text_format.Parse(text, LabelMap(), allow_unknown_field=True).item
    except (text_format.ParseError, RecursionError) as error:
        raise _create_error(path, str(error)) from None

    items: dict[int, LabelMapItem] = {}
    for message in sorted(messages, key=lambda message: message.id):
        name, display_name = message.name.strip(), message.display_name.strip()
        item = LabelMapItem(name or display_name, display_name or name)
        if message.id == 0 and is_background(item.display_name):
            continue
        if not item.name:
            raise _create_error(path, f"the item with id {message.id} has no name")
        if not 1 <= message.id <= MAX_CLASS_ID:
            cause = f"{item.name!r} needs an id from 1 to {MAX_CLASS_ID:,}; 0 is the background"
            raise _create_error(path, cause)
        first_name = items.setdefault(message.id, item).display_name
        if first_name != item.display_name:
            cause = f"{first_name!r} and {item.display_name!r} both have id {message.id}"
            raise _create_error(path, cause)
    if not items:
        raise _create_error(path, "it lists no class")
    return items


def format_label_map(class_names: Sequence[str], class_ids: Sequence[int] | None = None) -> str:
    """Returns the text of a label map. Without `class_ids`, the ids count from 1."""
    pairs = zip(class_ids or range(1, len(class_names) + 1), class_names, strict=True)
    items = [{"id": class_id, "name": name} for class_id, name in pairs]
    return text_format.MessageToString(LabelMap(item=items), as_utf8=True)


def get_class_names(items: Mapping[int, LabelMapItem]) -> dict[int, str]:
    return make_names_distinct({class_id: item.display_name for class_id, item in items.items()})


def make_names_distinct(names_by_id: Mapping[int, str]) -> dict[int, str]:
    """Appends the id to each name that several classes share: "mouse (3)"."""
    counts = Counter(names_by_id.values())
    return {
        class_id: name if counts[name] == 1 else f"{name} ({class_id})"
        for class_id, name in names_by_id.items()
    }


def resolve_class_ids(
    class_names: Sequence[str], kept: Mapping[str, int], proposed: Mapping[str, int]
) -> tuple[int, ...]:
    """Assigns ids so that no id of `kept` changes or passes to another class.

    Args:
        class_names: the classes that need an id.
        kept: the ids that are in use already, by name.
        proposed: ids for the other classes. A class whose id is absent or in use gets one above
            all others.

    Returns:
        The id of each of `class_names`.
    """
    used_ids = set(kept.values())
    ids = {name: class_id for name, class_id in proposed.items() if class_id not in used_ids}
    ids.update(kept)
    unused_ids = itertools.count(max(ids.values(), default=0) + 1)
    return tuple(ids.get(name) or next(unused_ids) for name in class_names)


def is_background(class_name: str) -> bool:
    return class_name.strip("_").casefold() == "background"


def _create_error(path: PathLike, cause: str) -> DataError:
    return DataError(f'{path}: {cause}. Write each class as: item {{ id: 1 name: "dog" }}')
