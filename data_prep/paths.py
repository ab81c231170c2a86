"""Comparison of paths that were written on other machines."""

import itertools
import operator
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tfrcnn.data.images.discovery import has_image_suffix
from tfrcnn.data.records.split_names import normalize_split_name

# Words in directory names that distinguish an annotation from its image, not two images.
ROLE_WORD = re.compile(r"annotations?|annots?|anns?|labels?|xmls?|jsons?|(jpeg|png)?images?|imgs?")


class PathIndex:
    """Finds files by the trailing components of a name, ignoring letter case and separator style.

    Args:
        named_paths: each path with the name under which it is found.
    """

    def __init__(self, named_paths: Iterable[tuple[str, Path]]) -> None:
        self._paths_by_tail: dict[str, list[Path]] = defaultdict(list)
        for name, path in named_paths:
            for tail in _list_tails(name):
                self._paths_by_tail[tail].append(path)

    def find(self, name: str) -> list[Path]:
        """Returns the paths that share the most trailing components with `name`."""
        matches = (self._paths_by_tail.get(tail) for tail in _list_tails(name))
        return next(filter(None, matches), [])


def split_path(name: str) -> list[str]:
    """Returns the components of a POSIX or Windows path. There is at least one."""
    return [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")] or [""]


def get_base_name(name: str) -> str:
    return split_path(name)[-1]


def remove_image_suffix(name: str) -> str:
    return os.path.splitext(name)[0] if has_image_suffix(name) else name


def fold_name(name: str) -> str:
    """Returns a key that is equal for names that Windows or macOS treat as one file."""
    return unicodedata.normalize("NFC", name).casefold()


def get_scope(directory_names: Iterable[str]) -> tuple[str, ...]:
    """Removes the role words: `labels/valid` and `val_images` both have the scope ("val",)."""
    scope = []
    for name in directory_names:
        words = re.split(r"[\s_-]+", fold_name(name))
        if kept := [normalize_split_name(word) for word in words if not ROLE_WORD.fullmatch(word)]:
            scope.append("_".join(kept))
    return tuple(scope)


def select_preferred(paths: list[Path], rank: Callable[[Path], tuple[int, ...]]) -> list[Path]:
    """Returns the paths that share the highest `rank`."""
    if len(paths) < 2:
        return paths
    ranks = {path: rank(path) for path in paths}
    best_rank = max(ranks.values())
    return [path for path in paths if ranks[path] == best_rank]


def count_common_prefix(sequence1: Sequence[str], sequence2: Sequence[str]) -> int:
    is_equal = map(operator.eq, sequence1, sequence2, strict=False)
    return sum(itertools.takewhile(bool, is_equal))


def _list_tails(name: str) -> list[str]:
    parts = split_path(fold_name(name))
    return ["/".join(parts[start:]) for start in range(len(parts))]
