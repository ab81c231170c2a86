"""The VOC devkit's result files: one for each class, with pixels counted from 1."""

import math
import re
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfrcnn.evaluation.name_matching import ImageIndex
from tfrcnn.evaluation.results_io.parsing import FORMATS_HINT, ParsedResults, factorize, read_text
from tfrcnn.evaluation.tables import DetectionTable
from tfrcnn.structures.annotation import Annotation
from tfrcnn.utils.errors import DataError
from tfrcnn.utils.outputs import write_atomically
from tfrcnn.utils.text import escape_text

# py-faster-rcnn inserts a random token after `comp4`.
_FILE_NAME = re.compile(r"comp\d.*?_det_[^_]+_(.+)\.txt", re.IGNORECASE | re.DOTALL)
_UNSAFE_IN_FILE_NAMES = re.compile(r'[\x00-\x1f"%*/:<>?\\|]')
_NUMBER_COUNT = 5  # score, xmin, ymin, xmax, ymax
_ONE_BASED_OFFSET = np.array([1, 1, 0, 0])

is_devkit_output = re.compile(rb"[^\n]+( [-+.e\d]+){5}\n").match


def find_devkit_files(path: Path) -> list[Path]:
    """Returns the result files below a directory, or `path` if it is one."""
    paths = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [path for path in paths if _FILE_NAME.fullmatch(path.name)]


def read_devkit_results(path: Path, images: ImageIndex) -> ParsedResults:
    """Reads one result file, or a directory of them."""
    files = _group_by_label(find_devkit_files(path))
    if not files:
        raise DataError(f"{path}: no devkit files there. {FORMATS_HINT}")
    contents = {label: _read_file(file, images) for label, file in files.items()}
    # An empty file says nothing about whether the data has its class.
    labels = [label for label, (indices, _) in contents.items() if len(indices)]
    row_counts = np.array([len(contents[label][0]) for label in labels], int)
    image_indices, numbers = map(np.concatenate, zip(*contents.values(), strict=True))
    detections = DetectionTable(
        image_indices=image_indices,
        class_indices=np.arange(len(labels)).repeat(row_counts),
        boxes=(numbers[:, 1:] - _ONE_BASED_OFFSET).round(9),
        scores=numbers[:, 0].copy(),
    )
    return ParsedResults(detections, labels)


def write_devkit_results(
    directory: Path,
    detections: DetectionTable,
    annotations: Sequence[Annotation],
    class_names: Sequence[str],
) -> None:
    """Writes one file for each class. Unsafe characters in its name are percent-encoded."""
    image_ids = [escape_text(image.image_id) for image in annotations]
    for class_index, name in enumerate(class_names):
        table = detections[detections.class_indices == class_index]
        numbers = np.column_stack([table.scores, (table.boxes + _ONE_BASED_OFFSET).round(9)])
        lines = (
            f"{image_ids[image_index]} {' '.join(map(str, row))}\n"
            for image_index, row in zip(table.image_indices, numbers.tolist(), strict=True)
        )
        safe_name = _UNSAFE_IN_FILE_NAMES.sub(lambda match: f"%{ord(match[0]):02X}", name)
        write_atomically(directory / f"comp4_det_test_{safe_name}.txt", "".join(lines))


def _group_by_label(paths: Sequence[Path]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in paths:
        label = urllib.parse.unquote(_FILE_NAME.sub(r"\1", path.name))
        if files.setdefault(label, path) != path:
            raise DataError(
                f"{files[label]} and {path} both hold class {label!r}. "
                "Keep the files of only one run in the directory."
            )
    return files


def _read_file(path: Path, images: ImageIndex) -> tuple[np.ndarray, np.ndarray]:
    """Returns the image indices [N] and the numbers [N, 5]."""
    names, numbers, line_numbers = [], [], []
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if not (fields := line.rsplit(maxsplit=_NUMBER_COUNT)):  # An image's name may have spaces.
            continue
        try:
            row = list(map(float, fields[1:]))
        except ValueError:
            row = []
        if len(row) != _NUMBER_COUNT or not math.isfinite(sum(row)):
            raise DataError(
                f"{path}, line {line_number}: {line[:80]!r} is not a detection. Write "
                "IMAGE SCORE XMIN YMIN XMAX YMAX, separated by spaces and with decimal points."
            )
        names.append(fields[0])
        numbers += row
        line_numbers.append(line_number)
    name_indices, distinct_names = factorize(names)
    first_rows = np.unique(name_indices, return_index=True)[1].tolist()
    image_indices = [
        images.get_index(name, f"{path}, line {line_numbers[row]}")
        for name, row in zip(distinct_names, first_rows, strict=True)
    ]
    return np.array(image_indices, int)[name_indices], np.reshape(numbers, (-1, _NUMBER_COUNT))
