"""CSV with one row per box, as in the Object Detection API's tutorials and Roboflow's exports.

Coordinates are continuous pixels, as those tutorials' `generate_tfrecord.py` reads them.
"""

import csv
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from data_prep.formats.layouts import SampleBuilder
from data_prep.formats.parsing import (
    MAX_DATASET_FILE_BYTES,
    locate_errors,
    parse_class_name,
    parse_number,
    parse_size,
)
from data_prep.formats.shapes import check_pixel_box
from data_prep.sample import AnnotationSet, LabeledObject, Sample, Size
from data_prep.source_tree import SourceTree
from tfrcnn.data.images.discovery import has_image_suffix
from tfrcnn.utils.errors import DataError
from tfrcnn.utils.text import get_match_key

FORMAT_NAME = "CSV"

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_REQUIRED_COLUMNS = ("filename", *_CORNERS, "class")  # in the order of RetinaNet's headerless CSV
# The accepted headers of each column, as match keys, in order of precedence.
_HEADERS = {
    "filename": (
        "filename",
        "filepath",
        "imagepath",
        "imagename",
        "image",
        "file",
        "path",
        "imageid",
    ),
    "class": ("class", "classname", "label", "category", "name"),
    "xmin": ("xmin", "x1", "left"),
    "ymin": ("ymin", "y1", "top"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
}
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
_MAX_HEADER_LENGTH = 10_000
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d{4,},\d+|\d+,(\d{1,2}|\d{4,}))")
_THOUSANDS_POINT = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


class _Layout(NamedTuple):
    delimiter: str
    column_indices: dict[str, int]
    header: list[str]  # empty if there is none
    skipped_line_count: int


class _Row(NamedTuple):
    line_number: int
    cells: dict[str, str]
    has_surplus_cells: bool


def find_files(tree: SourceTree) -> list[Path]:
    return [
        path for path in tree.find_files(".csv", ".tsv") if _find_layout(tree.read_header(path))
    ]


def read_annotations(paths: list[Path], tree: SourceTree) -> AnnotationSet:
    builder = SampleBuilder(paths, tree)
    samples: list[Sample] = []
    for path in paths:
        with tree.issues.collect_errors(builder.get_splits(path)):
            rows = list(_read_rows(path, tree))
            _replace_decimal_commas(rows, path)
            rows_by_image = defaultdict(list)
            for row in rows:
                rows_by_image[row.cells["filename"]].append(row)
            pairs = builder.create_samples(path, rows_by_image.items(), _parse_rows)
            samples += (sample for _, sample in pairs)
    return AnnotationSet(samples)


def _find_layout(text: str) -> _Layout | None:
    """Finds the header, which may follow title lines, or the first row of a headerless table."""
    for index, line in enumerate(
        itertools.islice(io.StringIO(text, newline=None), _MAX_TITLE_LINES)
    ):
        for delimiter in _DELIMITERS:
            reader = csv.reader(
                [line[:_MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True
            )
            cells = _strip_cells(next(reader, []))
            keys = [get_match_key(cell) for cell in cells]
            column_indices = {
                column: keys.index(matches[0])
                for column, headers in _HEADERS.items()
                if (matches := [header for header in headers if header in keys])
            }
            if column_indices.keys() >= set(_REQUIRED_COLUMNS):
                return _Layout(delimiter, column_indices, cells, index + 1)
            if index == 0 and _is_headerless_row(cells):
                return _Layout(
                    delimiter, dict(zip(_REQUIRED_COLUMNS, range(6), strict=True)), [], 0
                )
    return None


def _is_headerless_row(cells: list[str]) -> bool:
    return (
        len(cells) == len(_REQUIRED_COLUMNS)
        and has_image_suffix(cells[0])
        and all(re.fullmatch(r"[-\d.,]*", cell) for cell in cells[1:-1])
        and not re.fullmatch(r"[-\d.,]+", cells[-1])  # a number may be a coordinate or a class id
    )


def _read_rows(path: Path, tree: SourceTree) -> Iterator[_Row]:
    text = tree.read_text(path, MAX_DATASET_FILE_BYTES)
    if not (layout := _find_layout(text)):
        raise DataError(f"{path}: expected the columns {', '.join(_REQUIRED_COLUMNS)}.")
    lines = itertools.islice(io.StringIO(text, newline=None), layout.skipped_line_count, None)
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True)
    column_count = len(layout.header or _REQUIRED_COLUMNS)
    try:
        for cells in map(_strip_cells, reader):
            if not any(cells) or cells == layout.header:  # concatenated files repeat the header
                continue
            line_number = layout.skipped_line_count + reader.line_num
            if len(cells) == 1 and not has_image_suffix(cells[0]):
                raise DataError(
                    f"{path}, line {line_number}: expected {column_count} cells, not 1."
                )
            cells += [""] * (column_count - len(cells))
            named_cells = {column: cells[index] for column, index in layout.column_indices.items()}
            if not named_cells["filename"]:
                raise DataError(f"{path}, line {line_number}: the file name is empty. Add it.")
            yield _Row(line_number, named_cells, has_surplus_cells=any(cells[column_count:]))
    except csv.Error as error:
        line_number = layout.skipped_line_count + reader.line_num
        raise DataError(f"{path}, line {line_number}: {error}. Check its quotes.") from None


def _strip_cells(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]


def _replace_decimal_commas(rows: list[_Row], path: Path) -> None:
    """One unambiguous decimal comma determines the meaning of all others in the file."""
    if not any(_DECIMAL_COMMA.fullmatch(row.cells[column]) for row in rows for column in _CORNERS):
        return
    for row in rows:
        for column in row.cells.keys() - {"filename", "class"}:
            if _THOUSANDS_POINT.fullmatch(text := row.cells[column]):
                raise DataError(
                    f"{path}, line {row.line_number}: {column} is {text!r}, which is ambiguous in "
                    "a file with decimal commas. Write it without a thousands separator."
                )
            row.cells[column] = text.replace(",", ".")


def _parse_rows(rows: list[_Row], location: str) -> tuple[Size | None, list[LabeledObject]]:
    """A row without a class and a box declares an image without objects."""
    image_size, objects = None, []
    for line_number, cells, has_surplus_cells in rows:
        with locate_errors(f"{location}, line {line_number}"):
            if has_surplus_cells:
                raise ValueError("it has more cells than the header; quote cells with delimiters")
            size = parse_size(cells.get("height"), cells.get("width"))
            if size and image_size not in (None, size):
                raise ValueError("width and height differ from an earlier row of this image")
            image_size = image_size or size
            if any(cells[column] for column in ("class", *_CORNERS)):
                box = tuple(parse_number(cells[column], column) for column in _CORNERS)
                name = parse_class_name(cells["class"], "class")
                objects.append(LabeledObject(name, check_pixel_box(box)))
    return image_size, objects
