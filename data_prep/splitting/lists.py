"""Text files that list the images of a split: the VOC devkit's, CVAT's, VoTT's and Darknet's."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from data_prep.issues import Category
from data_prep.paths import PathIndex, get_base_name, remove_image_suffix, select_preferred
from data_prep.source_tree import SourceTree
from tfrcnn.data.records.split_names import STANDARD_SPLITS, find_split_word, normalize_split_name

# A per-class list states after each name whether the class is in the image.
_CLASS_FLAG = re.compile(r"\s+(-1|0|1)$")
_ANNOTATION_SUFFIX = re.compile(r"\.(xml|json)$", re.IGNORECASE)


def read_split_lists(
    tree: SourceTree, members: Sequence[Path], list_directories: Collection[Path] = ()
) -> dict[Path, list[str]]:
    """Returns the splits of each member that lies in a directory with lists. They may be none.

    Args:
        tree: the source.
        members: the files that the lines refer to, whatever suffix a line gives.
        list_directories: where a plain `train.txt` counts, besides the root.
    """
    lists_by_root = _find_lists(tree, {tree.root, *list_directories})
    members_by_root = defaultdict(list)
    root_depths = {len(root.parts) for root in lists_by_root}
    for path in members:
        for depth in root_depths:
            members_by_root[path.parts[:depth]].append(path)

    splits: dict[Path, list[str]] = {}
    for root, list_paths in lists_by_root.items():
        resolver = ListResolver(tree, members_by_root[root.parts])
        lines_by_list = _select_lists(list_paths, resolver, tree)
        if lines_by_list:
            splits |= {path: splits.get(path, []) for path in members_by_root[root.parts]}
        for (split, list_path), lines in lines_by_list.items():
            for path in resolver.resolve_lines(lines, list_path, split):
                splits[path] = list(dict.fromkeys([*splits[path], split]))
    return splits


def read_list_lines(path: Path, tree: SourceTree) -> list[str]:
    lines = (line.strip() for line in tree.read_text(path).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


class ListResolver:
    """Finds the one of `members` that a line names, by an id, a file name or a path."""

    def __init__(self, tree: SourceTree, members: Iterable[Path]) -> None:
        self._issues = tree.issues
        self._index = PathIndex(
            ("/".join([*tree.get_directory(path), path.stem]), path) for path in members
        )

    def resolve_lines(self, lines: Iterable[str], list_path: Path, split: str) -> list[Path]:
        """Returns the file of each line, and records an error for a line without exactly one."""
        paths = []
        for line in lines:
            matches = self.find(line) or self.find(_CLASS_FLAG.sub("", line))
            if len(matches) == 1:
                paths += matches
            else:
                self._issues.add_error(
                    f"{list_path}: {line!r} matches {len(matches)} files. Expected one. "
                    "Correct or remove the line.",
                    [split],
                    is_missing_annotation=True,
                )
        return paths

    def find(self, line: str) -> list[Path]:
        name = _ANNOTATION_SUFFIX.sub("", line.strip("\"'"))
        stem = name if self._index.find(name) else remove_image_suffix(name)
        return select_preferred(
            self._index.find(stem),
            lambda path: (
                path.stem == get_base_name(stem),
                path.name == get_base_name(name),
                -len(path.parts),
            ),
        )


def _find_lists(tree: SourceTree, list_directories: set[Path]) -> dict[Path, list[Path]]:
    """Returns the lists by the directory whose files they describe."""
    lists_by_root = defaultdict(list)
    for path in tree.find_files(".txt"):
        directories = [name.lower() for name in tree.get_directory(path)]
        if directories[-2:] == ["imagesets", "main"]:
            lists_by_root[path.parents[2]].append(path)
        elif directories[-1:] == ["imagesets"]:
            lists_by_root[path.parents[1]].append(path)
        elif normalize_split_name(path.stem) in STANDARD_SPLITS and path.parent in list_directories:
            lists_by_root[path.parent].append(path)
    return lists_by_root


def _select_lists(
    list_paths: list[Path], resolver: ListResolver, tree: SourceTree
) -> dict[tuple[str, Path], list[str]]:
    """Returns lines by split and file. Per-class lists count only without plain ones (VoTT)."""
    plain_lists, per_class_lists = {}, {}
    for path in list_paths:
        lines, name = read_list_lines(path, tree), normalize_split_name(path.stem)
        if not lines:
            tree.issues.add_note(Category.LEFT_OUT, "empty split lists", path)
        elif name in STANDARD_SPLITS or not _has_class_flags(lines, resolver):
            plain_lists[name, path] = lines
        elif split := find_split_word(name.rpartition("_")[2]):
            per_class_lists[split, path] = [_CLASS_FLAG.sub("", line) for line in lines]
    return plain_lists or per_class_lists


def _has_class_flags(lines: list[str], resolver: ListResolver) -> bool:
    """False for names that end in a number themselves, such as "photo 1"."""
    return all(map(_CLASS_FLAG.search, lines)) and not resolver.find(lines[0])
