"""Opens and checks the training and validation records of a run."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from tfrcnn.config import Config
from tfrcnn.data.records.reader import Records, Source, list_sources, list_splits, open_records
from tfrcnn.structures.annotation import Annotation
from tfrcnn.utils.errors import ConfigError, DataError
from tfrcnn.utils.text import format_names

logger = logging.getLogger(__name__)

type Sources = Source | Sequence[Source]
type Splits = str | Sequence[str]

DEFAULT_VALIDATION_SPLIT = "val"


def open_training_records(
    config: Config, data: Sources, split: Splits, labels: Source | None
) -> Records:
    records = _open_records(config, data, split, labels)
    use_difficult = config.train.use_difficult
    if not any(get_object_mask(image, use_difficult).any() for image in records.annotations):
        if any(get_object_mask(image, True).any() for image in records.annotations):
            raise DataError(
                "every training object is marked difficult, and those are left out of training. "
                "Add --set train.use_difficult=true, or correct the annotations."
            )
        raise DataError(
            "no training image has an object that is not a crowd. Label some, or check --split."
        )
    if config.mask.enabled and not records.has_masks:
        raise DataError(
            "mask.enabled is true, but the training records have no masks. Prepare them from "
            "annotations with polygons or masks, or add --set mask.enabled=false."
        )
    return records


def open_validation_records(
    config: Config,
    training: Records,
    data: Sources,
    val_data: Sources | None,
    val_split: Splits | None,
    labels: Source | None,
) -> Records | None:
    """Returns the validation records, or None if the run has no validation."""
    if val_split is not None and not val_split:
        return None
    is_requested = bool(val_data or val_split)
    # A bare record file serves for any split, so in `data` it holds training images only.
    sources = val_data or [source for source in list_sources(data) if list_splits(source)]
    if not sources and is_requested:
        raise ConfigError(
            f"--val_split names a split, but --data {', '.join(list_sources(data))} "
            "has no splits. Give the validation records with --val_data FILE."
        )
    splits = list_splits(sources) if sources else []
    if not is_requested and DEFAULT_VALIDATION_SPLIT not in splits:
        logger.info("No val split, so the last weights are kept. --val_split names another.")
        return None
    default_split = splits if len(splits) == 1 else DEFAULT_VALIDATION_SPLIT
    records = _open_records(config, sources, val_split or default_split, labels)

    training_hashes = set(training.image_hashes)
    overlap_count = sum(image_hash in training_hashes for image_hash in records.image_hashes)
    if overlap_count > len(records) / 2 and not is_requested:
        logger.info("The val split is part of the training images, so it is not used.")
        return None
    if not any(get_object_mask(image, False).any() for image in records.annotations):
        if is_requested:
            raise DataError("no validation image has an object to score. Choose other records.")
        logger.info("The val split has no object to score, so it is not used.")
        return None
    if overlap_count:
        logger.warning(
            "%d validation image(s) are also trained on, which inflates the mAP.", overlap_count
        )
    if config.train.metric == "coco_segm" and not records.has_masks:
        raise DataError("train.metric=coco_segm needs masks in the validation records.")
    annotated_names = list_annotated_classes(records)
    if unknown_names := [name for name in annotated_names if name not in training.class_names]:
        raise DataError(
            "the validation records have classes that the training records lack: "
            f"{format_names(unknown_names)}. Give one label map for both with --labels."
        )
    return records


def get_object_mask(image: Annotation, use_difficult: bool) -> np.ndarray:
    """Returns [G] bool: which of the image's boxes are trained on."""
    return ~image.crowd & (~image.difficult | use_difficult)


def list_annotated_classes(records: Records) -> list[str]:
    """Returns the names of the classes that have at least one box."""
    labels = np.unique(np.concatenate([image.classes for image in records.annotations]))
    return [records.class_names[label - 1] for label in labels]


def remap_classes(records: Records, class_ids: Mapping[str, int]) -> Records:
    """Returns `records` with these classes and ids, in this order."""
    labels_by_name = {name: label for label, name in enumerate(class_ids, start=1)}
    table = np.array([0, *(labels_by_name.get(name, 0) for name in records.class_names)], np.int32)
    annotations = [
        dataclasses.replace(image, classes=table[image.classes]) for image in records.annotations
    ]
    return dataclasses.replace(
        records,
        class_names=tuple(class_ids),
        class_ids=tuple(class_ids.values()),
        annotations=annotations,
    )


def _open_records(config: Config, data: Sources, split: Splits, labels: Source | None) -> Records:
    records = open_records(data, split, labels)
    records.require_images()
    if config.uses_precomputed_proposals:
        records.require_proposals()
    return records
