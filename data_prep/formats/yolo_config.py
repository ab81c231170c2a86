"""The classes and splits of a YOLO data set: `data.yaml`, Darknet's `.names`, `classes.txt`."""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from data_prep.issues import Category
from data_prep.paths import PathIndex, select_preferred, split_path
from data_prep.source_tree import SourceTree
from data_prep.splitting.lists import ListResolver, read_list_lines, read_split_lists
from tfrcnn.data.records import label_files
from tfrcnn.data.records.label_files import YAML_SUFFIXES
from tfrcnn.data.records.label_map import make_names_distinct
from tfrcnn.data.records.split_names import STANDARD_SPLITS, find_split_word, normalize_split_name
from tfrcnn.utils.errors import DataError

_CLASS_LIST_NAMES = {"classes.txt", "labels.txt"}
_DEFAULT_YAML_STEMS = {"data", "dataset"}
_NAMES_KEY = re.compile(r"""(^|[\r{,])\s*["']?names["']?\s*:""", re.MULTILINE)


class ClassList(NamedTuple):
    path: Path
    names: list[str]
    has_keypoints: bool = False  # Ultralytics' pose labels append them to the box

    def get_name(self, index: float) -> str:
        if not index.is_integer() or not 0 <= index < len(self.names):
            raise ValueError(
                f"expected a class index from 0 to {len(self.names) - 1}, as {self.path} lists "
                f"{len(self.names)} class(es), and received {index:g}"
            )
        return self.names[int(index)]


def find_class_files(tree: SourceTree) -> list[Path]:
    yaml_files = tree.find_files(*YAML_SUFFIXES)
    return [
        *(path for path in yaml_files if _NAMES_KEY.search(tree.read_header(path))),
        *tree.find_files(".names", ".labels"),
        *(path for path in tree.find_files(".txt") if path.name.lower() in _CLASS_LIST_NAMES),
    ]


class YoloConfig:
    """What `class_files` and the files beside them declare.

    Attributes:
        class_names: the union of all class lists.
        unlisted_images: those that Darknet's lists omit. `read_splits` sets it.
    """

    def __init__(self, class_files: list[Path], tree: SourceTree) -> None:
        self._tree = tree
        class_files = _select_yaml_files(class_files)
        self._documents = {
            path: label_files.parse_yaml(tree.read_text(path), path)
            for path in class_files
            if _is_yaml(path)
        }
        if not class_files and not tree.label_file:
            raise DataError(
                f"{tree.source}: its YOLO labels have no data.yaml, obj.names or classes.txt. Add "
                "one, or give `tfrcnn prepare --labels` a file with one name per class index."
            )
        paths = class_files or filter(None, [tree.label_file])
        self._class_lists = [self._read_class_list(path) for path in paths]
        self._get_directory_classes = functools.cache(self._find_nearest_class_list)
        all_names = (name for class_list in self._class_lists for name in class_list.names)
        self.class_names = list(dict.fromkeys(all_names))
        self.unlisted_images: set[Path] = set()

    @property
    def is_ultralytics(self) -> bool:
        return bool(self._documents)

    def get_class_list(self, label_file: Path) -> ClassList:
        return self._get_directory_classes(label_file.parent)

    def read_splits(self) -> dict[Path, list[str]]:
        """Returns the splits of the images that `data.yaml` or a list names. They may be none."""
        splits: dict[Path, list[str]] = {}
        for path in self._documents:
            splits |= self._read_yaml_splits(path)
        if splits:
            return splits
        directories = {class_list.path.parent for class_list in self._class_lists}
        splits = read_split_lists(self._tree, self._tree.images, directories)
        self.unlisted_images = {image for image, names in splits.items() if not names}
        return {image: names for image, names in splits.items() if names}

    def _read_class_list(self, path: Path) -> ClassList:
        text = self._tree.read_text(path)
        if path.suffix.lower() == ".pbtxt":
            names = list(label_files.parse_label_file(text, path).values())
        else:
            names = label_files.parse_class_list(text, path)
        if not names:
            raise DataError(f"{path}: it lists no class. Write one name per class index.")
        names = list(make_names_distinct(dict(enumerate(names, 1))).values())
        return ClassList(path, names, "kpt_shape" in self._documents.get(path, {}))

    def _find_nearest_class_list(self, directory: Path) -> ClassList:
        """Returns the list in the closest ancestor directory. Equally close ones must agree."""

        def get_closeness(path: Path) -> tuple[int]:
            return (len(path.parts) if directory.is_relative_to(path.parent) else 0,)

        lists_by_path = {class_list.path: class_list for class_list in self._class_lists}
        nearest = [
            lists_by_path[path] for path in select_preferred([*lists_by_path], get_closeness)
        ]
        longest = max(nearest, key=lambda class_list: len(class_list.names))
        for class_list in nearest:
            if class_list.names != longest.names[: len(class_list.names)]:
                raise DataError(
                    f"{class_list.path} and {longest.path} list different classes. "
                    "Remove one, or give the correct one as --source."
                )
        return longest._replace(
            has_keypoints=any(other.has_keypoints for other in self._class_lists)
        )

    def _read_yaml_splits(self, path: Path) -> dict[Path, list[str]]:
        images_by_split: dict[str, list[Path]] = {}
        for key, value in self._documents[path].items():
            if (split := normalize_split_name(key)) in STANDARD_SPLITS:
                entries = value if isinstance(value, list) else [value]
                images_by_split[split] = [
                    image
                    for entry in entries
                    if isinstance(entry, str) and entry not in ("", "null", "~")
                    for image in self._find_images(entry, split, path)
                ]
        train_images = images_by_split.get("train")
        if train_images and train_images == images_by_split.get("val"):
            message = (
                f"train and val are the same images in {path}, so they were not taken as splits"
            )
            self._tree.issues.add_note(Category.NOTE, message)
            splits: dict[Path, list[str]] = {image: [] for image in train_images}
            test_images = images_by_split.get("test", [])
            return {image: ["test"] for image in test_images} | splits

        splits = defaultdict(list)
        for split, images in images_by_split.items():
            for image in dict.fromkeys(images):
                splits[image].append(split)
        return dict(splits)

    def _find_images(self, entry: str, split: str, yaml_path: Path) -> list[Path]:
        """Returns the images of a directory or list file. `path:` is usually stale, and ignored."""
        location = self._locate(entry, yaml_path)
        if location is None:
            message = "split entries in data.yaml that match no directory or list"
            self._tree.issues.add_note(Category.CHECK, message, f"{yaml_path}: {split}: {entry}")
            return []
        if location in self._images_by_directory:
            return self._images_by_directory[location]
        images = self._images_by_directory.get(yaml_path.parent) or self._tree.images
        lines = read_list_lines(location, self._tree)
        return ListResolver(self._tree, images).resolve_lines(lines, location, split)

    def _locate(self, entry: str, yaml_path: Path) -> Path | None:
        """Returns the directory or text file that shares the longest tail with `entry`."""
        if os.path.normpath(entry) == ".":
            return yaml_path.parent
        entry_split = find_split_word("/".join(split_path(entry)[-2:]))
        candidates = select_preferred(
            [
                path
                for path in self._location_index.find(entry)
                # A missing `test/images` must not resolve to `train/images`.
                if find_split_word(self._get_relative_name(path)) in (None, entry_split)
                or entry_split is None
            ],
            lambda path: (path.is_relative_to(yaml_path.parent), -len(path.parts)),
        )
        return candidates[0] if len(candidates) == 1 else None

    def _get_relative_name(self, path: Path) -> str:
        return path.relative_to(self._tree.root).as_posix()

    @functools.cached_property
    def _images_by_directory(self) -> dict[Path, list[Path]]:
        """The images below each directory, at any depth."""
        images_by_parts = defaultdict(list)
        for image in self._tree.images:
            parts = self._tree.get_directory(image)
            for depth in range(len(parts) + 1):
                images_by_parts[parts[:depth]].append(image)
        return {
            self._tree.root.joinpath(*parts): images for parts, images in images_by_parts.items()
        }

    @functools.cached_property
    def _location_index(self) -> PathIndex:
        paths = [*self._images_by_directory, *self._tree.find_files(".txt")]
        return PathIndex((self._get_relative_name(path), path) for path in paths)


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in YAML_SUFFIXES


def _select_yaml_files(class_files: list[Path]) -> list[Path]:
    """Keeps one YAML file per directory, since others may describe other splits of the images."""
    yaml_files_by_directory = defaultdict(list)
    for path in filter(_is_yaml, class_files):
        yaml_files_by_directory[path.parent].append(path)
    selected = []
    for paths in yaml_files_by_directory.values():
        paths = select_preferred(paths, lambda path: (path.stem.lower() in _DEFAULT_YAML_STEMS,))
        if len(paths) > 1:
            raise DataError(
                f"{paths[0]} and {paths[1]} both describe a data set. Give one as --source."
            )
        selected += paths
    return [*selected, *(path for path in class_files if not _is_yaml(path))]
