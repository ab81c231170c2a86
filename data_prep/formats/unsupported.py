"""Recognizes formats that have no reader, in order to name them in the error message."""

import re
from pathlib import Path

from data_prep.source_tree import SourceTree
from tfrcnn.utils.text import escape_text

DOCUMENT_SUFFIXES = {".xml", ".json", ".csv"}
CORRUPT_DOCUMENT_HINT = "is empty, or does not start like its file type. Correct or remove it."

_FIRST_CHARACTERS = {".xml": ("<",), ".json": ("{", "[")}
_MAX_INSPECTED_FILES = 50  # per suffix
_NUMBER = r"-?[\d.]++"

# The format, its file suffix, and a pattern that its header matches.
_SIGNATURES = [
    ("CVAT for video XML", ".xml", r"<track\b"),
    ("dlib imglab XML", ".xml", r"<dataset>.*<images>"),
    ("COCO panoptic JSON", ".json", r'"segments_info"'),
    ("VGG Image Annotator (VIA) JSON", ".json", r'"shape_attributes"|"_via_'),
    ("Label Studio JSON", ".json", r'"(rectangle|polygon)labels"|"from_name"'),
    ("Supervisely JSON", ".json", r'"classTitle"|"geometryType"'),
    ("VoTT JSON", ".json", r'"asset"\s*:.*"regions"|"assets"\s*:'),
    ("BDD100K (Scalabel) JSON", ".json", r'"box2d"'),
    ("Datumaro JSON", ".json", r'"dm_format_version"|"categories".*"items"\s*:'),
    ("Cityscapes JSON", ".json", r'"imgHeight"'),
    ("a list of COCO detection results", ".json", r'\A\s*\[.*"bbox".*"score"'),
    ("Labelbox NDJSON", ".ndjson", r'"data_row"'),
    ("SageMaker Ground Truth manifest", ".manifest", r'"source-ref"'),
    ("VGG Image Annotator (VIA) CSV", ".csv", r"region_shape_attributes"),
    ("Open Images CSV", ".csv", r"\AImageID,.*LabelName"),
    ("AutoML (Vertex AI) CSV", ".csv", r"\A(TRAIN\w*|VALIDATION|TEST|UNASSIGNED),"),
    ("KITTI text", ".txt", rf"\A[A-Za-z]\S*+( {_NUMBER}){{14}}"),
    ("DOTA text", ".txt", rf"(?m:^({_NUMBER} ){{8}}[A-Za-z])"),
    ("MOT or VisDrone text", ".txt", rf"\A({_NUMBER}, ?){{7}}"),
    ("YOLO Keras text", ".txt", r"\A\S++ \d+,\d+,\d+,\d+,\d+"),
    ("WIDER FACE text", ".txt", r"\A\S+\.jpg\s+\d+\s+(\d+ ){9}"),
    ("MATLAB", ".mat", r"\AMATLAB"),
    ("Parquet", ".parquet", r"\APAR1"),
]
_ARCHIVE_HINT = "is an archive. Unpack it first."
_RECORD_HINT = "holds TFRecords, which need no conversion. Give them to --data."
_SPREADSHEET_HINT = "is a spreadsheet. Save it as CSV."
_HINTS_BY_SUFFIX = {
    ".zip": "is an archive. Give it as --source, or unpack it first.",
    **dict.fromkeys([".tar", ".tgz", ".gz", ".7z", ".rar"], _ARCHIVE_HINT),
    **dict.fromkeys([".tfrecord", ".record"], _RECORD_HINT),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], _SPREADSHEET_HINT),
    ".csv": "lacks one of the columns filename, class, xmin, ymin, xmax and ymax.",
}


def is_corrupt_document(path: Path, tree: SourceTree) -> bool:
    header = tree.read_header(path).lstrip()
    return not header or not header.startswith(_FIRST_CHARACTERS.get(path.suffix.lower(), ""))


def find_unsupported_format(tree: SourceTree) -> str | None:
    """Returns sentences that name a file of the source, its format and the remedy."""

    def find_files(suffix: str) -> list[Path]:
        paths = [path for path in tree.find_files(suffix) if tree.selected_file in (None, path)]
        return paths[:_MAX_INSPECTED_FILES]

    def get_name(path: Path) -> str:
        return escape_text(tree.get_relative_name(path))

    for format_name, suffix, pattern in _SIGNATURES:
        for path in find_files(suffix):
            if re.search(pattern, tree.read_header(path), re.DOTALL):
                return (
                    f"{get_name(path)} is {format_name}, which is not "
                    "supported. Export the data set in another format."
                )
    for suffix in sorted(DOCUMENT_SUFFIXES):
        for path in find_files(suffix):
            if is_corrupt_document(path, tree):
                return f"{get_name(path)} {CORRUPT_DOCUMENT_HINT}"
    for suffix, hint in _HINTS_BY_SUFFIX.items():
        for path in find_files(suffix):
            return f"{get_name(path)} {hint}"
    return None
