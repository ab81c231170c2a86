"""The splits that directory and file names indicate."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from data_prep.paths import ROLE_WORD
from tfrcnn.data.records.split_names import (
    STANDARD_SPLITS,
    find_split_word,
    normalize_split_name,
    split_into_words,
)

type Directory = tuple[str, ...]  # relative to the source

# Beside these, a split word still names a split. Beside others it may not: "test tube".
_GENERIC_WORDS = frozenset(
    {"coco", "data", "dataset", "files", "instances", "obj", "pascal", "photos", "set", "split"}
    | {"v", "voc", "yolo"}
)


def find_directory_splits(directories: Iterable[Directory]) -> dict[Directory, str | None]:
    """Returns the split that each directory is in.

    A name is a split if it has only generic words beside the split word (`train2017`,
    `val_images`), or if a sibling differs only in the split word (`cars_train`, `cars_test`).
    """
    directories = set(directories)
    ancestors = {parts[: depth + 1] for parts in directories for depth in range(len(parts))}
    splits_by_pattern = defaultdict(set)
    for directory in ancestors:
        splits_by_pattern[_get_pattern(directory)].add(find_split_word(directory[-1]))

    def get_own_split(directory: Directory) -> str | None:
        pattern = _get_pattern(directory)
        is_split = not pattern[1] or len(splits_by_pattern[pattern] - {None}) > 1
        return find_split_word(directory[-1]) if is_split else None

    def get_split(directory: Directory) -> str | None:
        exact = [name for name in map(normalize_split_name, directory) if name in STANDARD_SPLITS]
        inexact = (get_own_split(directory[:depth]) for depth in range(len(directory), 0, -1))
        return exact[0] if exact else next(filter(None, inexact), None)

    return {directory: get_split(directory) for directory in directories}


def find_file_splits(paths: Sequence[Path]) -> dict[Path, str | None]:
    """Returns the split that each annotation file's name indicates.

    The split word counts if it is the last specific word (`pets_train_labels`), or if the files
    name several splits (`train_cars`, `val_cars`). It does not in a lone `test_tubes`.
    """
    splits = {path: find_split_word(path.stem) for path in paths}
    if len(set(splits.values()) - {None}) > 1:
        return splits
    return {
        path: split if _list_specific_words(path.stem)[-1:] == [split] else None
        for path, split in splits.items()
    }


def _get_pattern(directory: Directory) -> tuple[Directory, tuple[str, ...]]:
    """Returns the parent, and the words of the name that are neither generic nor a split."""
    words = _list_specific_words(directory[-1])
    return directory[:-1], tuple(word for word in words if word not in STANDARD_SPLITS)


def _list_specific_words(name: str) -> list[str]:
    words = split_into_words(name)
    return [word for word in words if word not in _GENERIC_WORDS and not ROLE_WORD.fullmatch(word)]
