"""Runs every command on a synthetic data set, with nothing to download."""

import logging
import os
import tempfile
from pathlib import Path

import tfrcnn
from tfrcnn.data.synthetic_shapes import generate_dataset
from tfrcnn.utils.outputs import OutputGuard

logger = logging.getLogger(__name__)

TRAIN_IMAGES, VAL_IMAGES, DRAWN_IMAGES = 600, 60, 8
# The shapes are simple enough to learn from random weights, with half of the backbone.
OVERRIDES = {
    "backbone.name": "resnet18",
    "backbone.weights": "none",
    "image.min_size": 160,
    "image.max_size": 224,
    "pyramid.strides": [8, 16],
    "pyramid.channels": 64,
    "rpn.channels": 64,
    "head.light_channels": 32,
    "head.light_width": 256,
    "head.samples": 32,
    "augment.scales": [1],
    "augment.min_crop": 1,
    "optimizer.backbone_rate_factor": 1,
}


def demo(output: str | os.PathLike[str] = "demo_output", minutes: float = 2) -> float:
    """Generates a data set, then prepares, trains, exports, evaluates and detects.

    Args:
        output: the output directory. If it is not empty, a new directory inside it is used.
        minutes: the training duration.

    Returns:
        The validation mAP of the export, from 0 to 1.
    """
    config = tfrcnn.load_config(overrides=OVERRIDES | {"train.minutes": minutes})
    directory = _create_empty_directory(output)
    source_dir, records_dir, model_dir = (directory / name for name in ("voc", "records", "model"))
    draw_dir, export_dir = directory / "pictures", directory / "export"
    json_path, report_path = directory / "score.json", directory / "report.html"

    logger.info("Generating %d labeled images in %s", TRAIN_IMAGES + VAL_IMAGES, source_dir)
    image_paths = generate_dataset(source_dir, {"train": TRAIN_IMAGES, "val": VAL_IMAGES})
    tfrcnn.prepare(source_dir, records_dir)
    tfrcnn.train(config, records_dir, model_dir)
    detector = tfrcnn.load(tfrcnn.export(model_dir, export_dir))
    result = tfrcnn.evaluate(records_dir, detector, json_path=json_path, report_path=report_path)
    tfrcnn.detect(detector, image_paths["val"][:DRAWN_IMAGES], draw_dir=draw_dir)

    mean_ap = result.map or 0.0
    logger.info("\nmAP (voc07) on the %d validation images: %.1f%%", VAL_IMAGES, 100 * mean_ap)
    outputs = {"Detections:": draw_dir, "Report:": report_path, "SavedModel:": export_dir}
    for label, path in outputs.items():
        logger.info("%-11s %s", label, path)
    return mean_ap


def _create_empty_directory(output: str | os.PathLike[str]) -> Path:
    OutputGuard().check_directory(output, "--output")
    directory = Path(output)
    directory.mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()):
        return Path(tempfile.mkdtemp(prefix="run-", dir=directory))
    return directory
