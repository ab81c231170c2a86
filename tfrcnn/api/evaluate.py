"""The `evaluate` command as a function."""

import dataclasses
import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

import data_prep
from tfrcnn.data.records.reader import open_records
from tfrcnn.data.records.schema import compute_image_hash, shorten_image_hash
from tfrcnn.evaluation.analysis.similarity import ClassGroups, load_similar_groups
from tfrcnn.evaluation.dataset import Dataset
from tfrcnn.evaluation.metrics.coco import (
    DEFAULT_MAX_DETECTIONS,
    LOWER_DETECTION_LIMITS,
    get_coco_image_ids,
)
from tfrcnn.evaluation.name_matching import ClassIndex
from tfrcnn.evaluation.report.page import is_evaluation_report, render_report
from tfrcnn.evaluation.result import Evaluation, format_trained_images, is_evaluation_json
from tfrcnn.evaluation.results_io.coco import is_coco_output, write_coco_results
from tfrcnn.evaluation.results_io.coco_id_mapping import CocoIds, get_coco_ids, read_coco_ids
from tfrcnn.evaluation.results_io.devkit import (
    find_devkit_files,
    is_devkit_output,
    write_devkit_results,
)
from tfrcnn.evaluation.results_io.reading import read_detections
from tfrcnn.evaluation.tables import DetectionTable, concatenate_boxes
from tfrcnn.inference.detector import Detector
from tfrcnn.inference.loading import ModelSource, load
from tfrcnn.utils.errors import ConfigError, DataError
from tfrcnn.utils.outputs import OutputGuard, PathLike, write_atomically
from tfrcnn.utils.progress import track_progress
from tfrcnn.utils.text import format_names

logger = logging.getLogger(__name__)


class _Predictions(NamedTuple):
    detections: DetectionTable
    proposals: list[np.ndarray] | None = None  # [R, 4] for each image
    trained_image_count: int | None = None


def evaluate(
    data: PathLike | Sequence[PathLike],
    model: ModelSource | None = None,
    *,
    detections: PathLike | None = None,
    split: str | Sequence[str] = "val",
    metric: Literal["voc07", "voc12", "coco"] = "voc07",
    iou_type: Literal["bbox", "segm"] = "bbox",
    overrides: Mapping[str, Any] | None = None,
    labels: PathLike | None = None,
    similar: PathLike | ClassGroups | None = None,
    encoding: str | None = None,
    exif_boxes: str | None = None,
    coco_annotations: PathLike | None = None,
    coco_cap: int = DEFAULT_MAX_DETECTIONS,
    json_path: PathLike | None = None,
    report_path: PathLike | None = None,
    devkit_dir: PathLike | None = None,
    coco_path: PathLike | None = None,
) -> Evaluation:
    """Computes the mAP of a model or of a file of detections, and analyzes its errors.

    Args:
        data: records, or annotations in any format that `prepare` reads.
        model: anything that `load` takes, or a detector that it returned.
        detections: instead of `model`, a directory of VOC devkit files, COCO results, or the JSON
            Lines of `tfrcnn detect`. `data` then needs no images.
        split: the splits to evaluate, as a list or separated by commas.
        metric: 11-point AP, area AP, or COCO's mean over IoU 0.5 to 0.95.
        iou_type: "segm" computes COCO's metric on masks.
        overrides: config values to change in `model`.
        labels: the label map of a SavedModel from the Object Detection API.
        similar: groups of similar classes, or a YAML file of them. By default, VOC's.
        encoding: the encoding of annotations that are not UTF-8 and declare none.
        exif_boxes: "upright" or "stored": the orientation in which EXIF-rotated images were
            annotated, where the annotations leave that ambiguous.
        coco_annotations: the COCO annotation file whose ids the results use, if not the data's.
        coco_cap: how many detections of each image and class COCO's metric counts.
        json_path: where to write the metrics, the thresholds and the diagnosis.
        report_path: where to write the HTML report.
        devkit_dir: where to write the detections as VOC devkit files.
        coco_path: where to write the detections as COCO results.

    Returns:
        The metrics and the diagnosis.
    """
    if (model is None) == (detections is None):
        raise ConfigError("Expected either model or detections, and not both.")
    if model is None and (overrides or labels):
        raise ConfigError("--set and --labels apply to a model, not to a file of detections.")
    _check_metric(metric, iou_type, coco_cap)
    sources = [data] if isinstance(data, str | os.PathLike) else list(data)
    splits = split.split(",") if isinstance(split, str) else list(split)
    result_files = [] if detections is None else [detections, *find_devkit_files(Path(detections))]
    guard = OutputGuard([*sources, *result_files, model, labels, similar, coco_annotations])
    _check_outputs(guard, json_path, report_path, coco_path, devkit_dir)

    dataset = _open_dataset(sources, splits, encoding, exif_boxes)
    if iou_type == "segm" and not dataset.has_masks:
        raise DataError("--iou_type segm needs ground-truth masks, and the data has only boxes.")
    coco_ids = (
        read_coco_ids(dataset, coco_annotations) if coco_annotations else get_coco_ids(dataset)
    )
    similar_groups = load_similar_groups(similar, dataset.class_names)
    _check_distinct_ids(coco_ids, for_devkit=bool(devkit_dir), for_coco=bool(coco_path))

    classes = ClassIndex(dataset.class_names)
    include_masks = bool(iou_type == "segm" or coco_path or report_path)
    if detections is not None:
        predictions = _Predictions(
            read_detections(Path(detections), coco_ids, classes, include_masks)
        )
    else:
        dataset.require_images()
        detector = load(model, overrides, labels=labels)
        predictions = _run_detector(detector, _get_name(model), dataset, classes, include_masks)

    if devkit_dir:
        write_devkit_results(
            Path(devkit_dir), predictions.detections, coco_ids.annotations, classes.names
        )
    if coco_path:
        write_coco_results(Path(coco_path), predictions.detections, coco_ids, classes.names)
    evaluation = Evaluation(
        coco_ids.annotations,
        classes.names,
        predictions.detections,
        metric,
        iou_type=iou_type,
        read_masks=dataset.read_masks,
        similar_groups=similar_groups,
        proposals=predictions.proposals,
        coco_cap=coco_cap,
        trained_image_count=predictions.trained_image_count,
    )
    if json_path:
        write_atomically(json_path, evaluation.to_json())
    if report_path:
        data_name = ", ".join([*map(_get_name, sources), *splits])
        subject = f"{_get_name(detections or model)} on {data_name}"
        write_atomically(report_path, render_report(evaluation, subject, dataset))
    return evaluation


def _check_metric(metric: str, iou_type: str, coco_cap: int) -> None:
    if metric not in ("voc07", "voc12", "coco"):
        raise ConfigError(f"Expected metric voc07, voc12 or coco. Received: {metric=}")
    if iou_type not in ("bbox", "segm"):
        raise ConfigError(f"Expected iou_type bbox or segm. Received: {iou_type=}")
    if iou_type == "segm" and metric != "coco":
        raise ConfigError(f"--iou_type segm needs --metric coco. Received: {metric=}")
    if coco_cap <= (limit := max(LOWER_DETECTION_LIMITS)):
        raise ConfigError(f"Expected coco_cap > {limit}, the limit of AR10. Received: {coco_cap=}")


def _check_outputs(
    guard: OutputGuard,
    json_path: PathLike | None,
    report_path: PathLike | None,
    coco_path: PathLike | None,
    devkit_dir: PathLike | None,
) -> None:
    if json_path:
        guard.check_file(json_path, "--json", is_evaluation_json)
    if report_path:
        guard.check_file(report_path, "--report", is_evaluation_report)
    if coco_path:
        guard.check_file(coco_path, "--write_coco", is_coco_output)
    if devkit_dir:
        guard.check_directory(devkit_dir, "--write_devkit")
        for path in Path(devkit_dir).glob("comp*.txt"):
            guard.check_file(path, "--write_devkit", is_devkit_output)


def _check_distinct_ids(coco_ids: CocoIds, for_devkit: bool, for_coco: bool) -> None:
    """A results file identifies each image by its id alone."""
    devkit_ids = [image.image_id for image in coco_ids.annotations] if for_devkit else []
    result_ids = get_coco_image_ids(coco_ids.annotations) if for_coco else []
    for image_id, count in Counter(devkit_ids).most_common(1) + Counter(result_ids).most_common(1):
        if count > 1:
            raise DataError(
                f"{count} images have the id {image_id!r}, so a results file cannot distinguish "
                "them. Evaluate one data set and split at a time."
            )


def _open_dataset(
    sources: Sequence[PathLike], splits: Sequence[str], encoding: str | None, exif_boxes: str | None
) -> Dataset:
    if not all(map(data_prep.is_annotation_source, sources)):
        return open_records(sources, splits)
    dataset = data_prep.read_dataset(sources, splits, encoding=encoding, exif_boxes=exif_boxes)
    logger.info("read %d images as %s", len(dataset), ", ".join(dataset.format_names))
    return dataset


def _run_detector(
    detector: Detector, name: str, dataset: Dataset, classes: ClassIndex, include_masks: bool
) -> _Predictions:
    class_indices = classes.map_labels(detector.class_names or [], name)
    model_classes = {classes.names[index] for index in class_indices.values()}
    missing = [class_name for class_name in classes.names if class_name not in model_classes]
    if model_classes and missing:
        logger.warning(
            "the model has no class %s: such objects count as missed", format_names(missing)
        )
    trained_image_count = _count_trained_images(detector, dataset)

    results, masks = [], []
    stream = detector.detect_records(dataset)
    for result in track_progress(stream, "Detecting", len(dataset.annotations)):
        # Run lengths take a fraction of the memory of the mask probabilities.
        if include_masks and result.masks is not None:
            masks += result.masks.to_rle()
        results.append(dataclasses.replace(result, masks=None))
    if not class_indices:  # A server names its classes only in its responses.
        labels = dict.fromkeys(label for result in results for label in result.labels)
        class_indices = classes.map_labels(labels, name)

    table = DetectionTable.from_detections(results, class_indices)
    proposals = [
        concatenate_boxes([result.proposals]) for result in results if result.proposals is not None
    ]
    return _Predictions(
        table.with_masks(masks) if masks else table,
        proposals if len(proposals) == len(results) else None,
        trained_image_count,
    )


def _count_trained_images(detector: Detector, dataset: Dataset) -> int | None:
    """Returns None if the model does not list its training images."""
    if not detector.trained_images:
        return None
    images = map(dataset.read_image, range(len(dataset.annotations)))
    hash_prefixes = (shorten_image_hash(compute_image_hash(image)) for image in images)
    count = sum(prefix in detector.trained_images for prefix in hash_prefixes)
    if count:
        logger.warning(format_trained_images(count, dataset.annotations))
    return count


def _get_name(source: object) -> str:
    """Returns only the last path component, because reports are shared with others."""
    return Path(source).absolute().name if isinstance(source, str | os.PathLike) else "the model"
