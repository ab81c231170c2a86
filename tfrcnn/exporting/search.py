"""Finds the fastest lossy options whose loss of mAP is within a limit."""

import collections
import logging
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfrcnn.data.records.reader import Records
from tfrcnn.evaluation.metrics import score_detections
from tfrcnn.exporting.options import ExportOptions
from tfrcnn.exporting.preview import PreviewDetector
from tfrcnn.exporting.publishing import write_version
from tfrcnn.inference.detector import Detector
from tfrcnn.inference.loading import load_export
from tfrcnn.models import GeneralizedRCNN
from tfrcnn.models.fusion import compute_low_rank_factors
from tfrcnn.utils.errors import ConfigError, DataError
from tfrcnn.utils.text import format_names

logger = logging.getLogger(__name__)

MIN_SPEEDUP = 1.03  # less is noise, and not worth any loss
MIN_PROPOSAL_COUNT = 16
WARMUP_IMAGE_COUNT = 3


class Trial(NamedTuple):
    options: ExportOptions
    map_points: float  # from 0 to 100
    seconds_per_image: float


def find_fastest_options(
    model: GeneralizedRCNN, records: Records, candidates: Sequence[ExportOptions], max_loss: float
) -> ExportOptions:
    """Tries `candidates`, then SVD, then ever fewer proposals, and logs a row for each trial.

    Args:
        model: the model to export.
        records: the images on which to measure.
        candidates: the formats and precisions to choose from.
        max_loss: the points of mAP that may be lost against float32.
    """
    if unknown_names := set(records.class_names) - set(model.class_names):
        raise DataError(
            f"--data has classes that the model lacks: {format_names(sorted(unknown_names))}. "
            "Give the records that it was validated on."
        )
    logger.info("%-44s %6s %9s", f"On {len(records)} images (voc07)", "mAP", "ms/image")
    first = candidates[0]
    baseline = run_trial(model, records, first if first.is_exact else ExportOptions())
    if baseline.map_points <= max_loss:
        raise DataError(
            f"the baseline mAP on --data ({baseline.map_points:.1f}) must exceed --max_loss "
            f"({max_loss:g}). Check that --data matches the model."
        )
    best = baseline if first.is_exact else None

    def keep_if_better(options: ExportOptions) -> bool:
        nonlocal best
        trial = run_trial(model, records, options)
        is_faster = best is None or trial.seconds_per_image * MIN_SPEEDUP <= best.seconds_per_image
        if is_better := is_faster and trial.map_points >= baseline.map_points - max_loss:
            best = trial
        return is_better

    for options in candidates:
        if not options.is_exact:
            keep_if_better(options)
    if best is None:
        raise ConfigError(f"{first} loses more than {max_loss:g} point(s). Raise --max_loss.")
    keep_if_better(replace(best.options, svd_factors=compute_low_rank_factors(model)))
    _reduce_proposal_count(best.options, model.config.proposals.test_after_nms, keep_if_better)
    logger.info(
        "Keeping %s: %.1fx as fast, %+.2f mAP.",
        best.options,
        baseline.seconds_per_image / best.seconds_per_image,
        best.map_points - baseline.map_points,
    )
    return best.options


def run_trial(model: GeneralizedRCNN, records: Records, options: ExportOptions) -> Trial:
    """Scores and times `model` with `options` on `records`."""
    detector = _create_detector(model, options)
    warmup_images = map(records.read_image, range(min(WARMUP_IMAGE_COUNT, len(records))))
    collections.deque(detector.attempt(warmup_images), maxlen=0)
    start_time = time.perf_counter()
    detections = list(detector.detect_records(records))
    seconds_per_image = (time.perf_counter() - start_time) / len(records)
    class_names = list(dict.fromkeys([*records.class_names, *model.class_names]))
    map_points = 100 * (score_detections(records.annotations, class_names, detections).map or 0)
    logger.info("%-44s %6.2f %9.1f", options, map_points, 1000 * seconds_per_image)
    return Trial(options, map_points, seconds_per_image)


def _reduce_proposal_count(
    options: ExportOptions, initial_count: int, keep_if_better: Callable[[ExportOptions], bool]
) -> None:
    """Lowers the count until a trial fails, then tries halfway back to the last good one."""
    accepted_count, count = initial_count, initial_count // 3
    while count >= MIN_PROPOSAL_COUNT:
        if not keep_if_better(replace(options, proposal_count=count)):
            keep_if_better(replace(options, proposal_count=(count + accepted_count) // 2))
            return
        accepted_count, count = count, count // 2


def _create_detector(model: GeneralizedRCNN, options: ExportOptions) -> Detector:
    if options.format == "saved_model":
        return PreviewDetector(model, options)
    with tempfile.TemporaryDirectory() as directory:
        write_version(model, directory, options)
        return load_export(directory)
