"""The classes of a source of records."""

from collections.abc import Iterable

from tfrcnn.data.records.files import RecordFiles
from tfrcnn.data.records.label_files import read_label_file
from tfrcnn.data.records.label_map import (
    LABEL_MAP_NAME,
    MAX_CLASS_ID,
    LabelMapItem,
    get_class_names,
    parse_label_map,
)
from tfrcnn.data.records.schema import ExampleFields
from tfrcnn.utils import storage
from tfrcnn.utils.errors import DataError, format_suggestion


class ClassResolver:
    """Maps an object's label and text to a class. As in the Object Detection API, the text wins.

    Args:
        files: the source.
        label_file: replaces the label map beside the records.
        all_examples: those of every split. They are read only if there is no label file at all.

    Attributes:
        class_ids: the id of each class by its name, in ascending order.
        has_explicit_ids: whether a user chose the ids, as opposed to `prepare` or this class.
    """

    def __init__(
        self, files: RecordFiles, label_file: str | None, all_examples: Iterable[ExampleFields]
    ) -> None:
        self._label_file = label_file or files.label_map
        items = _read_items(self._label_file) if self._label_file else _infer_items(all_examples)
        self._names_by_id = get_class_names(items)
        self.class_ids = {name: class_id for class_id, name in self._names_by_id.items()}

        # A text may be an item's name or display name, and several items may share it.
        self._ids_by_text: dict[str, list[int]] = {}
        for class_id, item in items.items():
            texts = {*item, self._names_by_id[class_id]}
            for text in texts | {text.casefold() for text in texts}:
                self._ids_by_text.setdefault(text, []).append(class_id)

        manifest = files.manifest
        is_generated = (
            manifest is not None
            and not manifest.has_explicit_class_ids
            and self.class_ids.items() <= manifest.get_class_ids().items()
        )
        self.has_explicit_ids = bool(label_file or (files.label_map and not is_generated))

    def get_class_name(self, label: int, text: str, location: str) -> str:
        if text in self.class_ids:
            return text
        ids = self._ids_by_text.get(text) or self._ids_by_text.get(text.casefold(), [])
        if len(ids) == 1:
            return self._names_by_id[ids[0]]
        if label in (ids if text else self._names_by_id):
            return self._names_by_id[label]
        if not self._label_file:
            raise DataError(
                f"{location}: no class text. Put a {LABEL_MAP_NAME} beside the records."
            )
        hint = format_suggestion(text, self.class_ids) if text else "Ids count from 1."
        raise DataError(f"{location}: class {text or label!r} is not in {self._label_file}. {hint}")


def _read_items(path: str) -> dict[int, LabelMapItem]:
    if path.lower().endswith(".pbtxt"):  # records may refer to an item by either of its names
        return parse_label_map(storage.read_text(path), path)
    return {class_id: LabelMapItem(name, name) for class_id, name in read_label_file(path).items()}


def _infer_items(examples: Iterable[ExampleFields]) -> dict[int, LabelMapItem]:
    """Uses the records' labels as ids if they are valid and one-to-one with the texts."""
    pairs = {pair for fields in examples for pair in zip(fields.labels, fields.texts, strict=True)}
    named_pairs = sorted((label, text) for label, text in pairs if text)
    names = list(dict.fromkeys(text for _, text in named_pairs))
    ids = sorted({label for label, _ in named_pairs if 1 <= label <= MAX_CLASS_ID})
    if not len(named_pairs) == len(names) == len(ids):
        ids = list(range(1, len(names) + 1))
    return {class_id: LabelMapItem(name, name) for class_id, name in zip(ids, names, strict=True)}
