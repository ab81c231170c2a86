"""Converts a detector that was trained in torchvision into a model directory."""

import logging
import os
from pathlib import Path

from tfrcnn.api.load_config import ConfigSource, resolve_config
from tfrcnn.checkpoint import torch_import
from tfrcnn.checkpoint.model_directory import is_model_directory, save_model
from tfrcnn.data.records.coco_classes import COCO_NAMES
from tfrcnn.data.records.label_files import read_label_file
from tfrcnn.data.statistics import estimate_anchors
from tfrcnn.models import GeneralizedRCNN, build_model
from tfrcnn.utils.errors import DataError, InputError
from tfrcnn.utils.outputs import OutputGuard, PathLike

logger = logging.getLogger(__name__)


def convert(
    config: ConfigSource, weights: PathLike, model_dir: PathLike, labels: PathLike | None = None
) -> GeneralizedRCNN:
    """Converts the state dict of torchvision's Faster R-CNN or Mask R-CNN. It needs no PyTorch.

    Args:
        config: the file's network, as a `Config`, a preset name or a YAML file.
        weights: a .pth or .safetensors file.
        model_dir: the directory to write, which holds no model yet.
        labels: a label map, or a file with one class name per line. Without it, a detector with
            91 outputs gets COCO's names.

    Returns:
        The model that was written.
    """
    config = resolve_config(config)
    torch_import.check_torchvision_config(config)
    _check_model_directory(model_dir)
    state = torch_import.read_detector_state(Path(weights).expanduser())
    names_by_id = _read_classes(labels, torch_import.get_class_count(state), state.path)
    config = estimate_anchors(config, annotations=[])
    model = build_model(config, list(names_by_id.values()), list(names_by_id))
    torch_import.import_detector(state, model)
    save_model(model, model_dir)
    logger.info("Wrote a model with %d classes to %s", len(names_by_id), os.fspath(model_dir))
    return model


def _check_model_directory(model_dir: PathLike) -> None:
    if not os.fspath(model_dir).startswith("gs://"):
        OutputGuard().check_directory(model_dir, "--model_dir")
    if is_model_directory(model_dir):
        raise InputError(f"{os.fspath(model_dir)} already holds a model. Choose another directory.")


def _read_classes(labels: PathLike | None, class_count: int, weights: Path) -> dict[int, str]:
    """Returns the id and the name of each of the detector's outputs after the background."""
    if labels is None and class_count != max(COCO_NAMES):
        raise DataError(f"{weights} has {class_count} classes. Name them with --labels.")
    names_by_id = COCO_NAMES if labels is None else read_label_file(labels)
    if len(names_by_id) == class_count:
        return names_by_id
    if max(names_by_id) != class_count:
        raise DataError(
            f"{labels} names {len(names_by_id)} classes with ids up to {max(names_by_id)}, but "
            f"{weights} has {class_count} besides background. Give one name for each, in the "
            "order of training."
        )
    # The detector has outputs for the gaps in the ids, and they take part in its softmax.
    return {i: names_by_id.get(i, f"unused {i}") for i in range(1, class_count + 1)}
