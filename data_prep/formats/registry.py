"""The annotation formats, and their recognition."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from data_prep.formats import coco, create_ml, csv_table, cvat, labelme, voc, yolo
from data_prep.formats.unsupported import (
    CORRUPT_DOCUMENT_HINT,
    DOCUMENT_SUFFIXES,
    find_unsupported_format,
    is_corrupt_document,
)
from data_prep.issues import Category
from data_prep.sample import AnnotationSet
from data_prep.source_tree import SourceTree
from tfrcnn.utils.errors import DataError

type FileFinder = Callable[[SourceTree], list[Path]]
type AnnotationReader = Callable[[list[Path], SourceTree], AnnotationSet]


class AnnotationFormat(NamedTuple):
    find_files: FileFinder
    read_annotations: AnnotationReader


# In order of precedence.
_BUILT_IN_FORMATS = {
    module.FORMAT_NAME: AnnotationFormat(module.find_files, module.read_annotations)
    for module in (voc, coco, cvat, labelme, yolo, create_ml, csv_table)
}
_registered_formats: dict[str, AnnotationFormat] = {}


def register_annotation_format(
    name: str, find_files: FileFinder, read_annotations: AnnotationReader
) -> None:
    """Adds a format to `prepare` and `evaluate`. It takes precedence over the built-in ones.

    Args:
        name: identifies the format in the summary. Registering a name again replaces it.
        find_files: returns the files of a `SourceTree` that are in this format, or none.
        read_annotations: takes those files and the tree, and returns an `AnnotationSet`. It
            raises `DataError` for invalid input.
    """
    _registered_formats[name] = AnnotationFormat(find_files, read_annotations)


def has_annotations(tree: SourceTree) -> bool:
    return bool(_find_formats(tree))


def read_annotations(tree: SourceTree) -> tuple[str, list[Path], AnnotationSet]:
    """Returns the name of the source's format, the files that were read, and their content."""
    paths_by_format = _find_formats(tree)
    if not paths_by_format:
        raise DataError(_describe_unrecognized_source(tree))
    name, paths = next(iter(paths_by_format.items()))
    tree.issues.add_note(Category.NOTE, f"the format is {name}")
    if not tree.selected_file:
        _report_other_files(name, paths_by_format, tree)

    annotations = AnnotationSet([])
    with tree.issues.collect_errors():
        annotations = _get_formats()[name].read_annotations(paths, tree)
    return name, paths, annotations


def _get_formats() -> dict[str, AnnotationFormat]:
    # The first operand sets the order, and the last one the values.
    return _registered_formats | _BUILT_IN_FORMATS | _registered_formats


def _find_formats(tree: SourceTree) -> dict[str, list[Path]]:
    paths_by_format = {}
    for name, annotation_format in _get_formats().items():
        paths = annotation_format.find_files(tree)
        if paths := [path for path in paths if tree.selected_file in (None, path)]:
            paths_by_format[name] = paths
    return paths_by_format


def _report_other_files(
    name: str, paths_by_format: dict[str, list[Path]], tree: SourceTree
) -> None:
    for other_name, paths in paths_by_format.items():
        if other_name != name:
            message = f"also found {other_name}, which is read only if it is the whole --source"
            tree.issues.add_note(Category.NOTE, message, *paths)
    recognized = {path for paths in paths_by_format.values() for path in paths}
    suffixes = {path.suffix.lower() for path in paths_by_format[name]} & DOCUMENT_SUFFIXES
    for path in tree.find_files(*suffixes):
        if path in recognized:
            continue
        if is_corrupt_document(path, tree):
            tree.issues.add_error(f"{path} {CORRUPT_DOCUMENT_HINT}")
        else:
            tree.issues.add_note(Category.LEFT_OUT, f"files that are not {name}", path)


def _describe_unrecognized_source(tree: SourceTree) -> str:
    supported = f"Supported formats, also in a zip archive: {', '.join(_get_formats())}."
    if description := find_unsupported_format(tree):
        return f"{tree.source}: {description} {supported}"
    return f"{tree.source}: found no annotations. {supported}"
