"""Copies records and adds proposals to each image, from Selective Search or a trained RPN."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_prep.output import check_replaceable, open_staging_directory, publish_records
from data_prep.shards import SplitWriter
from tfrcnn.data.images.bit_depth import HighBitDepth
from tfrcnn.data.images.pil_io import open_rgb
from tfrcnn.data.records.manifest import FORMAT, VERSION, Manifest
from tfrcnn.data.records.reader import Records, Source, list_splits, open_records
from tfrcnn.data.records.schema import serialize_example
from tfrcnn.data.selective_search import DEFAULT_COUNT, selective_search
from tfrcnn.evaluation.metrics import MATCH_IOU, compute_best_ious
from tfrcnn.structures.boxes import swap_box_axes
from tfrcnn.utils.errors import ConfigError
from tfrcnn.utils.outputs import OutputGuard, open_atomically
from tfrcnn.utils.progress import map_in_parallel

logger = logging.getLogger(__name__)


class _Proposer(NamedTuple):
    cache_key: str  # changes whenever the proposals would
    generate_proposals: Callable[[np.ndarray], np.ndarray]  # [H, W, 3] -> [R, 4] y1, x1, y2, x2
    high_bit_depth: HighBitDepth = "stretch"


def propose(
    data: Source | Sequence[Source],
    output: Source,
    *,
    model: Source | None = None,
    count: int = DEFAULT_COUNT,
) -> dict[str, dict[int, float]]:
    """Copies every split of `data` to `output` with proposals. Calling it again resumes it.

    Args:
        data: the records to read.
        output: the directory of records to write.
        model: a trained Faster R-CNN whose RPN replaces Selective Search.
        count: the maximum number of proposals per image.

    Returns:
        For each split, the recall at IoU 0.5 by the number of top proposals.
    """
    if count < 1:
        raise ConfigError(f"Expected count >= 1. Received: count={count}")
    OutputGuard().check_directory(output, "--output")
    output_directory = Path(output).absolute()
    records_by_split = {name: open_records(data, name) for name in list_splits(data) or ["train"]}
    writers = {name: _create_writer(name, records) for name, records in records_by_split.items()}
    splits = {name: writer.split for name, writer in writers.items()}
    check_replaceable(output_directory, splits.values())
    proposer = _create_proposer(model, count)

    cache_directory = output_directory.parent / f".{output_directory.name}.tfrcnn-proposals"
    recalls = {}
    with open_staging_directory(output_directory) as staging_directory:
        for name, records in records_by_split.items():
            records = _add_proposals(records, proposer, cache_directory, f"Proposing for {name}")
            _write_records(records, writers[name], staging_directory)
            recalls[name] = _report_recall(name, records)
        manifest = Manifest(
            format=FORMAT,
            version=VERSION,
            classes=list(records.class_names),
            splits=splits,
            class_ids=dict(zip(records.class_names, records.class_ids, strict=True)),
            has_explicit_class_ids=records.has_explicit_class_ids,
        )
        publish_records(staging_directory, output_directory, manifest)
    shutil.rmtree(cache_directory)
    logger.info("Wrote %s", os.fspath(output))
    return recalls


def _create_writer(split: str, records: Records) -> SplitWriter:
    records.require_images()
    byte_count = sum(location.length for location in records.locations)
    return SplitWriter(split, len(records), byte_count, records.coco_category_ids)


def _create_proposer(source: Source | None, count: int) -> _Proposer:
    if source is None:
        return _Proposer(f"search-{count}", lambda pixels: selective_search(pixels, count))
    from tfrcnn.checkpoint.model_directory import load_model
    from tfrcnn.models.fusion import create_rpn_proposer

    model, digest = load_model(source, {"proposals.test_after_nms": count}), hashlib.sha256()
    for weight in model.weights:
        digest.update(weight.numpy().tobytes())
    cache_key = f"rpn-{digest.hexdigest()[:16]}-{count}"
    return _Proposer(cache_key, create_rpn_proposer(model), model.config.image.high_bit_depth)


def _add_proposals(
    records: Records, proposer: _Proposer, cache_directory: Path, description: str
) -> Records:
    """Caches each image's proposals in a file, so that an interrupted run resumes."""
    paths = [
        cache_directory / proposer.cache_key / f"{digest}.npy" for digest in records.image_hashes
    ]
    missing_indices = {path: index for index, path in enumerate(paths) if not path.exists()}

    def cache_proposals(index: int) -> None:
        pixels = open_rgb(
            records.read_image(index),
            upright=False,
            name=records.annotations[index].filename,
            high_bit_depth=proposer.high_bit_depth,
        )
        boxes = proposer.generate_proposals(pixels)
        with open_atomically(paths[index]) as file:
            np.save(file, boxes)

    list(map_in_parallel(cache_proposals, list(missing_indices.values()), description))
    return records.with_proposals(map(np.load, paths))


def _write_records(records: Records, writer: SplitWriter, directory: Path) -> None:
    for index, annotation in enumerate(records.annotations):
        encoded, masks = records.read_image(index), records.read_masks(index)
        record = serialize_example(
            annotation, encoded, records.class_names, records.class_ids, masks
        )
        writer.write(directory, record, len(annotation.boxes))


def _report_recall(split: str, records: Records) -> dict[int, float]:
    """Logs and returns the recall by the number of top proposals."""
    proposals = [
        swap_box_axes(annotation.proposals)
        for annotation in records.annotations
        if annotation.proposals is not None
    ]
    counts, ious = compute_best_ious(records.annotations, proposals)
    recalls = {}
    if len(ious):
        recalls = dict(zip(counts, (ious >= MATCH_IOU).mean(axis=0).tolist(), strict=True))
    logger.info(
        "%s: %.0f proposals per image. Recall at IoU 0.5 with the first %s",
        split,
        np.mean([len(boxes) for boxes in proposals]),
        "  ".join(f"{count}: {recall:.1%}" for count, recall in recalls.items()) or "no objects",
    )
    return recalls
