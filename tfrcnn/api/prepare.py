"""Converts labeled images to records."""

import logging
import os
from pathlib import Path

from data_prep import download
from data_prep import register_annotation_format as register_annotation_format
from data_prep.conversion import convert_to_records
from data_prep.issues import Category, raise_errors
from data_prep.loading import load_source
from data_prep.output import check_replaceable
from data_prep.report import is_report, write_report
from data_prep.source_tree import SourceTree
from data_prep.summary import Summary
from tfrcnn.data.records.manifest import SplitDraw
from tfrcnn.utils.errors import ConfigError, DataError
from tfrcnn.utils.outputs import OutputGuard, PathLike
from tfrcnn.utils.text import escape_text

logger = logging.getLogger(__name__)


def prepare(
    source: PathLike,
    output: PathLike,
    *,
    labels: PathLike | None = None,
    encoding: str | None = None,
    exif_boxes: str | None = None,
    skip_bad: bool = False,
    val_share: float = 0.2,
    seed: int = 0,
    report: PathLike | None = None,
    download_dir: PathLike | None = None,
) -> Summary:
    """Converts labeled images, in any supported annotation format, to a directory of TFRecords.

    Args:
        source: a directory, a zip archive, an annotation file, or "voc2007" or "voc2012" to
            download.
        output: the directory of records. A rerun keeps its class ids and drawn splits.
        labels: a label file that fixes the classes and their ids.
        encoding: for annotations that are not UTF-8 and do not declare their encoding.
        exif_boxes: "stored" or "upright": the pixels that boxes refer to in rotated images whose
            declared size does not determine it.
        skip_bad: whether to leave out invalid images and annotations instead of raising.
        val_share: the probability that an image without a split goes to "val".
        seed: selects that draw.
        report: the path of an HTML page with samples and box sizes.
        download_dir: where downloads are kept. The default is ~/.cache/tfrcnn.

    Returns:
        The counts per class and split, and what was repaired or left out.

    Raises:
        DataError: listing every invalid file. Nothing has been written then.
    """
    if not 0 <= val_share < 1:
        raise ConfigError(f"Expected 0 <= --val_share < 1. Received: {val_share:g}")
    _check_outputs(output, report, OutputGuard([source, labels]))
    source_path = _resolve_source(source, download_dir)
    tree = SourceTree(source_path, encoding, Path(labels) if labels else None)
    loaded = load_source(tree, exif_boxes, require_images=True)

    if skip_bad and loaded.samples:
        tree.issues.skip_errors()
    raise_errors(
        tree.issues.errors,
        hint="Nothing was written. Correct these files, or leave them out with --skip_bad.",
    )
    if not loaded.samples:
        raise DataError(f"{source}: its {loaded.format_name} annotations describe no image.")
    if not loaded.class_ids:
        raise DataError(
            f"{source}: no annotation has an object. Label some, or name classes with --labels."
        )

    summary = convert_to_records(loaded, Path(output), SplitDraw(seed=seed, val_share=val_share))
    if report:
        write_report(Path(report), summary, loaded)
    if Category.LEFT_OUT in summary.notes:
        logger.warning("parts of %s were left out; the summary lists them", escape_text(source))
    return summary


def _check_outputs(output: PathLike, report: PathLike | None, guard: OutputGuard) -> None:
    guard.check_directory(output, "--output")
    check_replaceable(Path(output))
    if report:
        if Path(report).suffix.lower() not in (".html", ".htm"):
            raise ConfigError(
                f"Expected a name that ends in .html for --report. Received: {report}"
            )
        guard.check_file(report, "--report", is_report)


def _resolve_source(source: PathLike, download_dir: PathLike | None) -> Path:
    if os.path.exists(source):
        return Path(source)
    if os.fspath(source) in download.ARCHIVES:
        return download.download_dataset(
            os.fspath(source), Path(download_dir) if download_dir else None
        )
    raise DataError(
        f"{source}: no such directory or file. Set --source to a directory, a zip archive, an "
        f"annotation file, or one of {', '.join(download.ARCHIVES)}."
    )
