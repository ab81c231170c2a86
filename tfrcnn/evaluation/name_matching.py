"""Matches the names that other programs give classes and images to those of the data."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from tfrcnn.utils.errors import DataError
from tfrcnn.utils.text import escape_text, format_names, get_match_key

logger = logging.getLogger(__name__)

type PathKey = tuple[str, ...]

# Directories that say what type of file they hold, and so do not identify an image.
_GENERIC_DIRECTORY = re.compile(r"(jpeg|png)?(image|img)s?|ann(otation)?s?|labels?|xmls?|data")
# The end of `frame.001` or `x.rf.3fa9c1` is not a suffix.
_FILE_SUFFIX = re.compile(r"\.([a-z]{3,4}|jp2|j2k)$")
_INTEGER = re.compile(r"0*(\d+)(\.0)?")


class ClassIndex:
    """Finds a class by its exact name, or else ignoring case, spaces and underscores."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names: list[str] = []
        self._indices: dict[str, int] = {}
        self._names_by_key: dict[str, str | None] = {}  # None where two classes share a key
        for name in names:
            self._add_class(name)

    def find_name(self, label: str) -> str | None:
        return label if label in self._indices else self._names_by_key.get(get_match_key(label))

    def map_labels(self, labels: Iterable[str], source: object) -> dict[str, int]:
        """Returns each label's class index. Unknown labels become classes without objects."""
        names = {label: self.find_name(label) for label in labels}
        unknown_labels = [label for label, name in names.items() if name is None]
        if unknown_labels and len(unknown_labels) == len(names):
            raise DataError(
                f"{source}: none of its classes ({format_names(unknown_labels)}) is a class of "
                f"the data ({format_names(self.names)}). Check --data, or rename the classes."
            )
        if unknown_labels:
            unused_names = [name for name in self.names if name not in names.values()]
            logger.warning(
                "%s: the data has no class %s, so its AP is n/a.%s",
                source,
                format_names(unknown_labels),
                f" It never names the data's {format_names(unused_names)}." if unused_names else "",
            )
        for label in unknown_labels:
            if self.find_name(label) is None:
                self._add_class(label)
        return {label: self._indices[self.find_name(label) or label] for label in names}

    def _add_class(self, name: str) -> None:
        key = get_match_key(name)
        self._names_by_key[key] = None if key in self._names_by_key else name
        self._indices[name] = len(self.names)
        self.names.append(name)


class ImageIndex:
    """Finds an image by its id or its path.

    Two paths match if one ends with the other, so `ds/train/0.jpg` is never `val/0.jpg`.

    Args:
        paths: each image's file name, with any directories.
        ids: each image's id.
        owner: what holds the images, for error messages.
    """

    def __init__(
        self, paths: Sequence[str], ids: Sequence[str] = (), owner: str = "the data"
    ) -> None:
        self._paths, self._owner = paths, owner
        self._results: dict[str, int] = {}
        self._searches = [
            _KeyIndex(ids, _get_exact_key).find_equal,
            _KeyIndex(paths, _get_exact_key).find_by_suffix,
            _KeyIndex(paths, _get_casefolded_key).find_by_suffix,
            _KeyIndex(paths, _get_stem_key).find_by_suffix,
            _KeyIndex(ids, _get_number_key).find_equal,
            _KeyIndex(paths, _get_number_key).find_by_suffix,
        ]

    def get_index(self, name: str, location: object) -> int:
        """Returns the index of the one image that `name` matches, or raises DataError."""
        if name not in self._results:
            self._results[name] = self._search(name, location)
        return self._results[name]

    def _search(self, name: str, location: object) -> int:
        indices = next(filter(None, (search(name) for search in self._searches)), [])
        if len(indices) == 1:
            return indices[0]
        if indices:
            paths = format_names([self._paths[index] for index in indices], max_count=3)
            raise DataError(
                f"{location}: {name!r} matches {len(indices)} images of {self._owner}: {paths}. "
                "Include the directories in the names, or evaluate one data set at a time."
            )
        stem = _get_stem_key(name)[-1]
        namesakes = [path for path in self._paths if _get_stem_key(path)[-1] == stem]
        examples = (
            f"which has that file name only as {format_names(namesakes, max_count=3)}"
            if namesakes
            else f"whose images are {format_names(self._paths, max_count=3)}"
        )
        raise DataError(
            f"{location}: image {name!r} is not in {self._owner}, {examples}. "
            "Check --data and --split, and for COCO results --coco_annotations."
        )


class _KeyIndex:
    """Indexes names under one normalization. The tables are built on first use."""

    def __init__(self, names: Sequence[str], get_key: Callable[[str], PathKey]) -> None:
        self._names, self._get_key = names, get_key

    def find_equal(self, name: str) -> list[int] | None:
        return self._indices_by_key.get(self._get_key(name))

    def find_by_suffix(self, name: str) -> list[int] | None:
        """Finds the paths that equal `name`, or end with it, or else are its longest suffix."""
        key = self._get_key(name)
        if indices := self._indices_by_key.get(key) or self._indices_by_suffix.get(key):
            return indices
        return next(filter(None, map(self._indices_by_key.get, _get_suffixes(key))), None)

    @cached_property
    def _indices_by_key(self) -> dict[PathKey, list[int]]:
        indices = defaultdict(list)
        for index, name in enumerate(self._names):
            indices[self._get_key(name)].append(index)
        return indices

    @cached_property
    def _indices_by_suffix(self) -> dict[PathKey, list[int]]:
        indices: dict[PathKey, list[int]] = defaultdict(list)
        for key, key_indices in self._indices_by_key.items():
            for suffix in _get_suffixes(key):
                indices[suffix] += key_indices
        return indices


def _get_suffixes(key: PathKey) -> list[PathKey]:
    """Returns the proper suffixes, longest first."""
    return [key[start:] for start in range(1, len(key))]


def _get_exact_key(name: str) -> PathKey:
    """Splits a path. Control characters are escaped, as they are in text output."""
    path = unicodedata.normalize("NFC", escape_text(name)).strip()
    *directories, file_name = re.split(r"[/\\]+", path)
    return *(directory for directory in directories if directory not in ("", ".", "..")), file_name


def _get_casefolded_key(name: str) -> PathKey:
    *directories, file_name = _get_exact_key(name.casefold())
    return *(part for part in directories if not _GENERIC_DIRECTORY.fullmatch(part)), file_name


def _get_stem_key(name: str) -> PathKey:
    *directories, file_name = _get_casefolded_key(name)
    return *directories, _FILE_SUFFIX.sub("", file_name)


def _get_number_key(name: str) -> PathKey:
    """`007.jpg`, `7` and `7.0` have one key."""
    *directories, stem = _get_stem_key(name)
    number = _INTEGER.fullmatch(stem)
    return *directories, number[1] if number else stem
