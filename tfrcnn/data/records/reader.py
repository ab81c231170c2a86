"""An index of TFRecords: the annotations are in memory, and the images and masks stay on disk."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfrcnn.data.images import pil_io
from tfrcnn.data.records import schema
from tfrcnn.data.records.classes import ClassResolver
from tfrcnn.data.records.files import RecordFiles, find_record_files, require_all_shards
from tfrcnn.data.records.label_map import resolve_class_ids
from tfrcnn.data.records.split_names import normalize_split_name
from tfrcnn.data.records.tfrecord import RecordLocation, open_record_file
from tfrcnn.data.records.validation import ExampleValidator
from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.rle import RLE, encode_mask, encode_runs
from tfrcnn.utils.errors import DataError

logger = logging.getLogger(__name__)

Source = str | os.PathLike[str]


@dataclass(frozen=True)
class Records:
    """The images of some splits.

    Attributes:
        class_names: class k of an annotation is `class_names[k - 1]`.
        class_ids: the data set's own id of each class. They may have gaps.
        annotations: one for each image.
        locations: the record of each image.
        image_hashes: the SHA-256 of each image file, or "" for a record without pixels.
        has_explicit_class_ids: whether `class_ids` come from a label file that a user wrote.
        coco_category_ids: the category ids of the COCO annotation file by name, if there was one.
    """

    class_names: tuple[str, ...]
    class_ids: tuple[int, ...]
    annotations: Sequence[Annotation]
    locations: Sequence[RecordLocation]
    image_hashes: Sequence[str]
    has_explicit_class_ids: bool = False
    coco_category_ids: dict[str, int] | None = None

    @property
    def has_images(self) -> bool:
        return all(self.image_hashes)

    @property
    def has_masks(self) -> bool:
        return any(annotation.mask_indices is not None for annotation in self.annotations)

    def __len__(self) -> int:
        return len(self.annotations)

    def read_image(self, index: int) -> bytes:
        """Returns the image file of `annotations[index]`."""
        return schema.parse_example(self.locations[index].read()).encoded

    def read_masks(self, index: int) -> list[RLE | None]:
        """Returns a compressed COCO RLE, or None, for each box of `annotations[index]`."""
        annotation = self.annotations[index]
        if annotation.mask_indices is None:
            return [None] * len(annotation.boxes)
        masks = schema.parse_example(self.locations[index].read()).masks
        return [
            _convert_to_rle(masks[mask_index], annotation) if mask_index >= 0 else None
            for mask_index in annotation.mask_indices
        ]

    def require_images(self) -> None:
        """Raises DataError if a record has no pixels."""
        if indices := [index for index, digest in enumerate(self.image_hashes) if not digest]:
            raise DataError(
                f"{self.locations[indices[0]].file.name}: {len(indices)} of {len(self)} records "
                f"hold no pixels ({schema.IMAGE_ENCODED} is empty). Export the data set again with "
                'its images ("Save images" in CVAT), or run `tfrcnn prepare` on a VOC export.'
            )

    def require_proposals(self) -> None:
        """Raises DataError if a record has no precomputed proposals."""
        for annotation, location in zip(self.annotations, self.locations, strict=True):
            if annotation.proposals is None:
                raise DataError(
                    f"{location.file.name} has no proposals, which this detector trains on. "
                    "Add them with `tfrcnn propose --data RECORDS --output NEW_RECORDS`."
                )

    def with_proposals(self, proposals: Iterable[np.ndarray]) -> Records:
        """Returns a copy whose annotations have `proposals`, each [R, 4] y1, x1, y2, x2."""
        pairs = zip(self.annotations, proposals, strict=True)
        annotations = [replace(annotation, proposals=boxes) for annotation, boxes in pairs]
        return replace(self, annotations=annotations)


def list_splits(sources: Source | Sequence[Source]) -> list[str]:
    """Returns the splits that any of the sources has."""
    return _list_splits(_find_files(sources))


def open_records(
    sources: Source | Sequence[Source], splits: str | Sequence[str], labels: Source | None = None
) -> Records:
    """Reads and validates records.

    Args:
        sources: directories, files or patterns. Their classes are merged by name.
        splits: the splits to read. A source without splits is read whole.
        labels: a label file that replaces the label map beside the records.
    """
    all_files = _find_files(sources)
    source_names = ", ".join(files.source for files in all_files)
    requested_splits = normalize_split_names(splits)
    if all(files.has_splits for files in all_files):
        require_splits(requested_splits, _list_splits(all_files), source_names)

    builder = _RecordsBuilder(os.fspath(labels) if labels else None)
    for files in all_files:
        builder.add_source(files, requested_splits)
    records = builder.build()
    if not records:
        raise DataError(f"{source_names}: the records are empty.")
    return records


def list_sources(sources: Source | Sequence[Source]) -> list[str]:
    """Returns the distinct paths of one or several sources."""
    paths = [sources] if isinstance(sources, str | os.PathLike) else sources
    return list(dict.fromkeys(os.fspath(path) for path in paths))


def normalize_split_names(splits: str | Sequence[str]) -> list[str]:
    names = [splits] if isinstance(splits, str) else splits
    return list(dict.fromkeys(map(normalize_split_name, names)))


def require_splits(requested: Sequence[str], available: Sequence[str], source_name: str) -> None:
    for split in requested:
        if split not in available:
            raise DataError(
                f"{source_name}: no split {split!r}. Set --split to one of: {', '.join(available)}."
            )


def merge_category_ids(mappings: Iterable[Mapping[str, int] | None]) -> dict[str, int] | None:
    """Returns the union of COCO category ids by name, or None if one is absent or they conflict."""
    pairs: set[tuple[str, int]] = set()
    for mapping in mappings:
        if mapping is None:
            return None
        pairs.update(mapping.items())
    merged = dict(sorted(pairs, key=lambda pair: pair[1]))
    return merged if pairs and len(pairs) == len(set(merged.values())) else None


class _RecordsBuilder:
    def __init__(self, label_file: str | None) -> None:
        self._label_file = label_file
        self._validator = ExampleValidator()
        self._class_ids: dict[str, int] = {}
        self._has_explicit_class_ids = False
        self._category_ids: list[dict[str, int] | None] = []
        self._annotations: list[Annotation] = []
        self._locations: list[RecordLocation] = []
        self._image_hashes: list[str] = []

    def add_source(self, files: RecordFiles, requested_splits: list[str]) -> None:
        splits = [split for split in requested_splits if split in files.paths_by_split]
        path_groups = [files.paths_by_split[split] for split in splits]
        for paths in path_groups:
            require_all_shards(paths)
        if not splits and files.has_splits:
            missing = ",".join(requested_splits)
            logger.warning("%s has no split %s and adds no image", files.source, missing)
        elif not splits:
            path_groups = [files.paths]

        all_examples = (fields for _, _, fields in self._read_examples(files.paths))
        resolver = ClassResolver(files, self._label_file, all_examples)
        names = list(resolver.class_ids)
        ids = resolve_class_ids(names, kept=self._class_ids, proposed=resolver.class_ids)
        self._class_ids.update(zip(names, ids, strict=True))
        self._has_explicit_class_ids |= resolver.has_explicit_ids
        if files.manifest:
            self._category_ids += [files.manifest.splits[name].coco_category_ids for name in splits]
        else:
            self._category_ids.append(None)
        self._add_examples(path_groups, resolver)

    def build(self) -> Records:
        self._validator.log_repairs()
        return Records(
            class_names=tuple(self._class_ids),
            class_ids=tuple(self._class_ids.values()),
            annotations=self._annotations,
            locations=self._locations,
            image_hashes=self._image_hashes,
            has_explicit_class_ids=self._has_explicit_class_ids,
            coco_category_ids=merge_category_ids(self._category_ids),
        )

    def _add_examples(self, path_groups: list[list[str]], resolver: ClassResolver) -> None:
        class_positions = {name: position for position, name in enumerate(self._class_ids, 1)}
        first_group_by_image: dict[tuple[str, str], int] = {}  # train and trainval share images
        for group_index, paths in enumerate(path_groups):
            for description, location, fields in self._read_examples(paths):
                digest = schema.compute_image_hash(fields.encoded) if fields.encoded else ""
                image_key = (fields.filename, digest)
                if first_group_by_image.setdefault(image_key, group_index) != group_index:
                    continue
                classes = [
                    class_positions[resolver.get_class_name(label, text, description)]
                    for label, text in zip(fields.labels, fields.texts, strict=True)
                ]
                default_id = str(len(self._annotations))
                self._annotations.append(
                    self._validator.create_annotation(fields, classes, default_id, description)
                )
                self._locations.append(location)
                self._image_hashes.append(digest)

    def _read_examples(
        self, paths: list[str]
    ) -> Iterator[tuple[str, RecordLocation, schema.ExampleFields]]:
        """Yields a description for messages, the location and the fields of each Example."""
        for path in paths:
            for record_number, (location, record) in enumerate(open_record_file(path).scan(), 1):
                description = f"{path}, record {record_number}"
                try:
                    fields = schema.parse_example(record)
                except ValueError as error:
                    raise DataError(
                        f"{description}: {error}. Write it with `tfrcnn prepare`."
                    ) from None
                if fields.filename:
                    description += f" ({fields.filename})"
                yield description, location, fields


def _find_files(sources: Source | Sequence[Source]) -> list[RecordFiles]:
    return [find_record_files(source) for source in list_sources(sources)]


def _list_splits(all_files: list[RecordFiles]) -> list[str]:
    return sorted(
        {split for files in all_files if files.has_splits for split in files.paths_by_split}
    )


def _convert_to_rle(mask: np.ndarray | bytes, annotation: Annotation) -> RLE:
    if isinstance(mask, np.ndarray):
        return encode_runs(mask, annotation.height, annotation.width)
    with pil_io.open_image(mask, f"a mask of {annotation.filename}") as image:
        return encode_mask(np.asarray(image.convert("L")))
