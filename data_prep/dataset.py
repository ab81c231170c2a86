"""Annotations in any format as ground truth, without a conversion to records."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from data_prep.formats.registry import has_annotations
from data_prep.images import read_upright_image
from data_prep.issues import UNLABELED_MESSAGE, UNLISTED_MESSAGE, Category, raise_errors
from data_prep.loading import LoadedSource, get_category_ids, get_masks, load_source
from data_prep.sample import Sample
from data_prep.source_tree import SourceTree
from tfrcnn.data.records.files import find_record_subdirectories, is_record_directory
from tfrcnn.data.records.label_map import resolve_class_ids
from tfrcnn.data.records.reader import Source, list_sources, normalize_split_names, require_splits
from tfrcnn.data.records.tfrecord import is_record_file
from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.rle import RLE
from tfrcnn.utils.errors import DataError
from tfrcnn.utils.text import escape_text

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """What `prepare` would write for some splits, with the attributes and methods of `Records`."""

    class_names: tuple[str, ...]
    class_ids: tuple[int, ...]
    annotations: Sequence[Annotation]
    coco_category_ids: dict[str, int] | None
    format_names: tuple[str, ...]
    samples: Sequence[Sample]
    trees: Sequence[SourceTree]  # an extracted archive exists as long as its tree

    @property
    def has_images(self) -> bool:
        return all(isinstance(sample.image, Path) for sample in self.samples)

    @property
    def has_masks(self) -> bool:
        return any(annotation.mask_indices is not None for annotation in self.annotations)

    def __len__(self) -> int:
        return len(self.annotations)

    def read_image(self, index: int) -> bytes:
        """Returns the upright JPEG or PNG of `annotations[index]`, or raises DataError."""
        return read_upright_image(self.samples[index].get_image_path())

    def read_masks(self, index: int) -> list[RLE | None]:
        """Returns a compressed COCO RLE, or None, for each box of `annotations[index]`."""
        return get_masks(self.samples[index])

    def require_images(self) -> None:
        """Raises DataError if an image is missing."""
        for sample in self.samples:
            sample.get_image_path()


def is_annotation_source(source: Source) -> bool:
    """Whether `source` is for `read_dataset`, as opposed to `open_records`."""
    if os.path.isfile(source):
        return not is_record_file(source)
    if not os.path.isdir(source) or is_record_directory(source):
        return False
    return not find_record_subdirectories(source) or has_annotations(SourceTree(Path(source)))


def read_dataset(
    sources: Source | Sequence[Source],
    splits: str | Sequence[str],
    *,
    encoding: str | None = None,
    exif_boxes: str | None = None,
) -> Dataset:
    """Reads annotations by the same rules as `prepare`. The images may be absent.

    Args:
        sources: directories, zip archives or annotation files. Their classes are merged by name.
        splits: the splits to read. A source without splits is read whole.
        encoding: for text that is not UTF-8 and does not declare its encoding.
        exif_boxes: "stored" or "upright", for rotated images whose size does not determine it.
    """
    loaded_sources = [
        load_source(SourceTree(Path(source), encoding), exif_boxes, require_images=False)
        for source in list_sources(sources)
    ]
    class_ids: dict[str, int] = {}
    for loaded in loaded_sources:
        ids = resolve_class_ids(list(loaded.class_ids), kept=class_ids, proposed=loaded.class_ids)
        class_ids.update(zip(loaded.class_ids, ids, strict=True))

    annotations: dict[Sample, Annotation] = {}
    for loaded in loaded_sources:
        selected_samples = _select_samples(loaded, normalize_split_names(splits))
        all_annotations = loaded.create_annotations(list(class_ids))
        annotations |= {sample: all_annotations[sample] for sample in selected_samples}
    if not class_ids:
        raise DataError(f"{', '.join(list_sources(sources))}: no annotation has an object.")
    return Dataset(
        class_names=tuple(class_ids),
        class_ids=tuple(class_ids.values()),
        annotations=list(annotations.values()),
        coco_category_ids=get_category_ids(annotations),
        format_names=tuple(dict.fromkeys(loaded.format_name for loaded in loaded_sources)),
        samples=list(annotations),
        trees=[loaded.tree for loaded in loaded_sources],
    )


def _select_samples(loaded: LoadedSource, requested_splits: list[str]) -> list[Sample]:
    """Returns the samples in the splits, and raises the errors that affect those splits."""
    source_name = escape_text(loaded.tree.source)
    available_splits = {split for sample in loaded.samples for split in sample.splits}

    def is_requested(splits: Sequence[str]) -> bool:
        return not available_splits or not set(splits).isdisjoint(requested_splits)

    errors = [
        error
        for error in loaded.tree.issues.errors
        if not error.splits or is_requested(error.splits)
    ]
    raise_errors(
        [error for error in errors if not error.is_missing_annotation], "Correct these files."
    )
    if errors:
        logger.warning("%d split list line(s) left out: %s", len(errors), errors[0].message)
    _log_omissions(loaded)
    if available_splits:
        require_splits(requested_splits, sorted(available_splits), source_name)
    else:
        logger.info("%s has no splits, so all its annotations count", source_name)

    samples_by_image: dict[object, Sample] = {}  # train and trainval share images
    for sample in loaded.samples:
        if is_requested(sample.splits):
            samples_by_image.setdefault(sample.image, sample)
    return list(samples_by_image.values())


def _log_omissions(loaded: LoadedSource) -> None:
    """Warns of what `prepare` would list as left out, unless it is merely outside the data set."""
    for message, locations in loaded.tree.issues.get_notes().get(Category.LEFT_OUT, {}).items():
        if message not in (UNLABELED_MESSAGE, UNLISTED_MESSAGE):
            logger.warning("left out %s (%d), first in %s", message, len(locations), locations[0])
