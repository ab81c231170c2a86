"""The classes of a source and their ids."""

from collections.abc import Mapping
from pathlib import Path

from data_prep.issues import Category, IssueLog
from data_prep.sample import AnnotationSet, Sample
from data_prep.source_tree import SourceTree
from data_prep.validation.class_names import collect_class_names
from tfrcnn.data.records.label_files import is_reserved_name, parse_label_file
from tfrcnn.data.records.label_map import resolve_class_ids
from tfrcnn.data.records.manifest import MANIFEST_NAME
from tfrcnn.utils.errors import DataError, format_suggestion
from tfrcnn.utils.text import get_match_key

CVAT_LABEL_FILE = "labelmap.txt"

type ClassIds = dict[str, int]  # by name, in ascending order


def find_label_file(tree: SourceTree) -> Path | None:
    """Returns the one label map that CVAT, VoTT or the user left at the top of the source."""
    paths = [
        path
        for path in [*tree.find_files(".pbtxt"), tree.root / CVAT_LABEL_FILE]
        if tree.has_file(path) and not tree.get_directory(path)
    ]
    is_earlier_output = tree.has_file(tree.root / MANIFEST_NAME)
    return paths[0] if len(paths) == 1 and not is_earlier_output else None


def apply_label_file(samples: list[Sample], path: Path, tree: SourceTree) -> AnnotationSet:
    """Returns the label file's classes, and the samples that have no others, in its spelling."""
    names_by_id = parse_label_file(tree.read_text(path), path)
    names = list(names_by_id.values())
    tree.issues.add_note(Category.NOTE, f"classes and their order come from {path}")
    spellings = {get_match_key(name): name for name in names} | {name: name for name in names}

    def get_spelling(name: str, location: str) -> str:
        spelling = spellings.get(name) or spellings.get(get_match_key(name))
        if spelling is None and not is_reserved_name(name):
            hint = format_suggestion(name, names)
            raise DataError(f"{location}: class {name!r} is not in {path}. {hint}")
        if spelling not in (name, None):
            tree.issues.add_note(Category.REPAIRED, f"read {name!r} as {spelling!r}", location)
        return spelling or name

    valid_samples = []
    for sample in samples:
        with tree.issues.collect_errors(sample.splits):
            sample.objects = [
                labeled._replace(name=get_spelling(labeled.name, sample.location))
                for labeled in sample.objects
            ]
            valid_samples.append(sample)
    return AnnotationSet(valid_samples, names, list(names_by_id))


def assign_class_ids(annotations: AnnotationSet) -> ClassIds:
    """The listed classes come first. Any others follow in alphabetical order."""
    names = annotations.class_names
    listed = dict(zip(names, annotations.class_ids or range(1, len(names) + 1), strict=True))
    unlisted = collect_class_names(annotations.samples) - listed.keys()
    all_names = [*listed, *sorted(unlisted, key=lambda name: (name.casefold(), name))]
    ids = resolve_class_ids(all_names, kept=listed, proposed={})
    return _sort_by_id(dict(zip(all_names, ids, strict=True)))


def keep_previous_ids(
    class_ids: ClassIds, previous_ids: Mapping[str, int], is_explicit: bool, issues: IssueLog
) -> ClassIds:
    """Reconciles a source's ids with those of the records that are about to be replaced.

    Args:
        class_ids: the ids that the source alone would give.
        previous_ids: the ids in the earlier records.
        is_explicit: whether `class_ids` come from the user's label file, and take precedence.
        issues: receives a note if the two disagree.

    Returns:
        The ids of the source's classes and of removed classes, whose ids stay reserved.
    """
    shared_names = [name for name in class_ids if name in previous_ids]
    changes = [
        f"{name}: {previous_ids[name]} to {class_ids[name]}"
        for name in shared_names
        if previous_ids[name] != class_ids[name]
    ]
    if is_explicit and changes:
        issues.add_note(
            Category.CHECK, "the label file changes the ids of earlier classes", *changes
        )
    if is_explicit or not shared_names:
        return class_ids
    if changes:
        issues.add_note(Category.NOTE, "classes keep the ids of the earlier records in --output")
    ids = resolve_class_ids(list(class_ids), previous_ids, proposed={} if changes else class_ids)
    return _sort_by_id({**previous_ids, **dict(zip(class_ids, ids, strict=True))})


def _sort_by_id(class_ids: Mapping[str, int]) -> ClassIds:
    return dict(sorted(class_ids.items(), key=lambda item: item[1]))
