"""Pre-labeling: detections written as a data set for people to correct."""

import csv
import io
import logging
import os
from pathlib import Path

import numpy as np

import data_prep
from tfrcnn.inference.detector import Detector
from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.boxes import swap_box_axes
from tfrcnn.structures.detections import Detections
from tfrcnn.utils.errors import ConfigError, InputError, format_suggestion
from tfrcnn.utils.outputs import OutputGuard, write_atomically
from tfrcnn.utils.text import escape_text

logger = logging.getLogger(__name__)

REVIEW_ORDER_FILE = "review_order.csv"
_LOGGED_IMAGE_COUNT = 5


class Prelabeler:
    """Collects the detections of images, and writes them in an annotation format."""

    def __init__(self, directory: str | os.PathLike[str], format_name: str, guard: OutputGuard):
        if format_name not in data_prep.WRITABLE_FORMATS:
            hint = format_suggestion(format_name, data_prep.WRITABLE_FORMATS)
            raise ConfigError(f"Unknown annotation_format {format_name!r}. {hint}")
        guard.check_directory(directory, "--write_annotations")
        self._directory, self._format_name = Path(directory), format_name
        # An earlier output is refused too, because a person may have corrected it since.
        if self._directory.exists() and any(self._directory.iterdir()):
            raise InputError(
                f"--write_annotations {self._directory} is not empty, and labels are never "
                "overwritten. Choose a new directory."
            )
        self._images: list[tuple[Path, str, Detections]] = []
        self._uncertainties: list[float] = []

    def add_image(
        self, relative_path: Path, path: str, detections: Detections, candidates: Detections
    ) -> None:
        """Adds an image. `candidates` include the detections below the confidence threshold."""
        self._images.append((relative_path, path, detections))
        self._uncertainties.append(compute_uncertainty(candidates.scores))

    def write(self, detector: Detector) -> list[Path]:
        """Writes the data set, and returns its images by descending uncertainty."""
        if not self._images:
            return []
        class_ids = self._get_class_ids(detector)
        class_indices = {name: index for index, name in enumerate(class_ids, 1)}
        labeled_images = (
            (
                relative_path.as_posix(),
                path,
                _create_annotation(relative_path.as_posix(), detections, class_indices),
                None if detections.masks is None else detections.masks.to_rle(),
            )
            for relative_path, path, detections in self._images
        )
        image_paths = data_prep.write_dataset(
            self._directory,
            self._format_name,
            labeled_images,
            list(class_ids),
            list(class_ids.values()),
        )
        ranking = sorted(
            zip(map(Path, image_paths), self._uncertainties, strict=True), key=lambda row: -row[1]
        )
        self._write_review_order(ranking)
        return [path for path, _ in ranking]

    def _get_class_ids(self, detector: Detector) -> dict[str, int]:
        """Returns the model's classes or, for a server, which lists none, the detected ones."""
        if (names := detector.class_names) is not None:
            return dict(zip(names, detector.class_ids or range(1, len(names) + 1), strict=True))
        detected = {
            (class_id, label)
            for _, _, detections in self._images
            if detections.class_ids is not None
            for class_id, label in zip(
                detections.class_ids.tolist(), detections.labels, strict=True
            )
        }
        return {label: class_id for class_id, label in sorted(detected)}

    def _write_review_order(self, ranking: list[tuple[Path, float]]) -> None:
        table = io.StringIO()
        writer = csv.writer(table)
        writer.writerow(["image", "uncertainty"])
        for path, uncertainty in ranking:
            # With "./", a spreadsheet cannot take a file name for a formula.
            writer.writerow([f"./{os.path.relpath(path, self._directory)}", f"{uncertainty:.3f}"])
        review_path = self._directory / REVIEW_ORDER_FILE
        write_atomically(review_path, table.getvalue())
        logger.info(
            "Wrote %s annotations for %d images. Review these first (all are in %s):%s",
            self._format_name,
            len(ranking),
            escape_text(review_path),
            "".join(f"\n  {escape_text(path)}" for path, _ in ranking[:_LOGGED_IMAGE_COUNT]),
        )


def compute_uncertainty(scores: np.ndarray) -> float:
    """Returns 1 if a score is 0.5, falling to 0 as the closest score approaches 0 or 1."""
    return float(np.max(1 - np.abs(2 * scores - 1), initial=0))


def _create_annotation(
    filename: str, detections: Detections, class_indices: dict[str, int]
) -> Annotation:
    return Annotation(
        image_id=filename,
        filename=filename,
        height=detections.height,
        width=detections.width,
        boxes=swap_box_axes(detections.boxes),
        classes=np.array([class_indices[label] for label in detections.labels], np.int32),
        difficult=np.zeros(len(detections), bool),
        crowd=np.zeros(len(detections), bool),
    )
