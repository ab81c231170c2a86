"""Writes a version to a staging directory, verifies it, and gives it the next number."""

import json
import logging
import os
import uuid
from collections.abc import Mapping

import tensorflow as tf

import tfrcnn
from tfrcnn.config.loading import format_config, override
from tfrcnn.data.records.label_map import format_label_map
from tfrcnn.exporting.options import ExportOptions
from tfrcnn.exporting.registry import get_exporter
from tfrcnn.inference import export_layout
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.utils.outputs import write_atomically
from tfrcnn.utils.text import format_names

logger = logging.getLogger(__name__)


def publish_version(model: GeneralizedRCNN, base_directory: str, options: ExportOptions) -> str:
    """Adds a verified version to `base_directory` atomically, and returns its path."""
    if previous_version := export_layout.find_version(base_directory):
        _warn_of_renumbered_classes(model, previous_version)
    # A server polls for numeric names, so it ignores the directory until it is complete.
    staging_directory = os.path.join(base_directory, f".staging-{uuid.uuid4().hex}")
    try:
        write_version(model, staging_directory, options)
        get_exporter(options.format).verify(model, staging_directory, options)
        version_number = max(export_layout.list_versions(base_directory), default=0) + 1
        version_directory = os.path.join(base_directory, str(version_number))
        tf.io.gfile.rename(staging_directory, version_directory)
        return version_directory
    finally:
        if tf.io.gfile.exists(staging_directory):
            tf.io.gfile.rmtree(staging_directory)


def write_version(model: GeneralizedRCNN, directory: str, options: ExportOptions) -> None:
    """Writes the files that all formats share, and then those of `options.format`."""
    contents = {
        export_layout.METADATA: _format_metadata(model, options),
        export_layout.LABEL_MAP: format_label_map(model.class_names, model.class_ids),
        export_layout.CONFIG: format_config(override(model.config, options.overrides)),
        export_layout.TRAINED_IMAGES: "\n".join(sorted(model.trained_images)),
    }
    for name, content in contents.items():
        write_atomically(os.path.join(directory, name), content)
    get_exporter(options.format).write(model, directory, options)


def _format_metadata(model: GeneralizedRCNN, options: ExportOptions) -> str:
    fields = {
        "format_version": export_layout.FORMAT_VERSION,
        "tfrcnn": tfrcnn.__version__,
        "tensorflow": tf.__version__,
        "format": options.format,
        "device": options.device,
        "precision": options.precision,
        "xla": options.xla,
        "svd": bool(options.svd_factors),
        "high_bit_depth": model.config.image.high_bit_depth,
        "class_names": model.class_names,
        "class_ids": model.class_ids,
    }
    return json.dumps(fields, indent=2, ensure_ascii=False) + "\n"


def _warn_of_renumbered_classes(model: GeneralizedRCNN, previous_version: str) -> None:
    if not export_layout.has_metadata(previous_version):
        return
    changes = list_class_id_changes(
        export_layout.read_metadata(previous_version).names_by_id,
        dict(zip(model.class_ids, model.class_names, strict=True)),
    )
    if changes:
        logger.warning(
            "This model renumbers the classes of %s: %s. Clients that read detection_classes "
            "need the new label map. To keep the ids, give `prepare` the old one as --labels.",
            previous_version,
            format_names(changes),
        )


def list_class_id_changes(old: Mapping[int, str], new: Mapping[int, str]) -> list[str]:
    """Describes each class whose id changes, and each id that goes to another class."""
    old_ids = {name: class_id for class_id, name in old.items()}
    changes = []
    for class_id, name in new.items():
        if old_ids.get(name, class_id) != class_id:
            changes.append(f"{name} goes from id {old_ids[name]} to {class_id}")
        elif old.get(class_id, name) != name:
            changes.append(f"id {class_id} goes from {old[class_id]} to {name}")
    return changes
