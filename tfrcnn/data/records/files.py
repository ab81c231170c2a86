"""Which files hold which split, in the output of `prepare` and in other tools' records."""

import logging
import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from tfrcnn.data.records.label_map import LABEL_MAP_NAME, read_label_map
from tfrcnn.data.records.manifest import FORMAT, MANIFEST_NAME, Manifest, Shard, read_manifest
from tfrcnn.data.records.split_names import (
    STANDARD_SPLITS,
    find_split_word,
    normalize_split_name,
    split_into_words,
)
from tfrcnn.utils import storage
from tfrcnn.utils.errors import DataError
from tfrcnn.utils.outputs import PathLike
from tfrcnn.utils.text import format_names

logger = logging.getLogger(__name__)

_RECORD_SUFFIX = re.compile(r"\.(tf)?rec(ord)?s?(?=$|-\d|\.gz$)", re.IGNORECASE)
_SHARD_NUMBER = re.compile(r"[-_.]\d+-of-(\d+)")
_SPLIT_WORDS = {*STANDARD_SPLITS, "eval", "evaluation", "dev", "holdout"}


@dataclass(frozen=True)
class RecordFiles:
    """The files of one `--data` source."""

    source: str
    paths: list[str]
    paths_by_split: dict[str, list[str]]
    label_map: str | None
    manifest: Manifest | None

    @property
    def has_splits(self) -> bool:
        """False for a file, a pattern, and a directory of files such as `shot01.tfrecord`."""
        words = {word for split in self.paths_by_split for word in split_into_words(split)}
        return bool(self.manifest or words & _SPLIT_WORDS)


def find_record_files(source: str) -> RecordFiles:
    """Finds the records of a file, a pattern, a directory or its only subdirectory with any."""
    names = storage.list_directory(source)
    manifest = read_manifest(source) if MANIFEST_NAME in names else None
    if manifest is None:
        paths_by_split = _group_by_split(source, names)
    elif manifest.replacing:
        raise DataError(f"{source}: `tfrcnn prepare` did not finish here. Run it again.")
    else:
        paths_by_split = {
            name: [_get_verified_path(source, shard, names) for shard in split.shards]
            for name, split in manifest.splits.items()
        }
    paths = [path for split_paths in paths_by_split.values() for path in split_paths]
    if paths := paths or storage.match_files(source):
        label_map = _find_label_map(os.path.dirname(paths[0]), source)
        return RecordFiles(source, paths, paths_by_split, label_map, manifest)

    subdirectories = find_record_subdirectories(source)
    if len(subdirectories) == 1:
        logger.debug("Reading the records in %s", subdirectories[0])
        return find_record_files(subdirectories[0])
    hint = (
        f"Set --data to one of its subdirectories: {format_names(subdirectories)}."
        if subdirectories
        else "Create them with `tfrcnn prepare --source DIR --output RECORDS`."
    )
    raise DataError(f"{source}: no records there. {hint}")


def is_record_directory(path: PathLike) -> bool:
    names = storage.list_directory(path)
    if MANIFEST_NAME in names:  # other tools use this name too
        return FORMAT.encode() in storage.read_bytes(os.path.join(path, MANIFEST_NAME))
    return bool(_group_by_split(os.fspath(path), names))


def find_record_subdirectories(directory: PathLike) -> list[str]:
    paths = (os.path.join(directory, name) for name in storage.list_directory(directory))
    return list(filter(is_record_directory, paths))


def require_all_shards(paths: list[str]) -> None:
    """Raises DataError if a set of `-0000K-of-0000N` files is incomplete."""
    for pattern, count in Counter(_SHARD_NUMBER.sub(r"-*-of-\1", path) for path in paths).items():
        if (total := re.search(r"-\*-of-(\d+)", pattern)) and count < int(total[1]):
            raise DataError(f"{pattern}: only {count} of these shards exist. Copy the others.")


def _get_verified_path(directory: str, shard: Shard, names: list[str]) -> str:
    path = os.path.join(directory, shard.name)
    if shard.name not in names:
        cause = "missing"
    elif (size := storage.get_file_size(path)) != shard.size:
        cause = f"truncated or changed ({size:,} bytes, written as {shard.size:,})"
    else:
        return path
    raise DataError(f"{path}: {cause}. Copy it again, or run `tfrcnn prepare` again.")


def _group_by_split(directory: str, names: list[str]) -> dict[str, list[str]]:
    paths_by_split = defaultdict(list)
    for name in _select_record_names(names):
        stem = _SHARD_NUMBER.sub("", _RECORD_SUFFIX.sub("", name).removesuffix(".gz"))
        split = find_split_word(stem) or normalize_split_name(stem)
        paths_by_split[split].append(os.path.join(directory, name))
    for name in names:
        if (split := normalize_split_name(name)) in STANDARD_SPLITS:  # valid/NAME.tfrecord
            subdirectory = os.path.join(directory, name)
            for record_name in _select_record_names(storage.list_directory(subdirectory)):
                paths_by_split[split].append(os.path.join(subdirectory, record_name))
    return dict(paths_by_split)


def _select_record_names(names: list[str]) -> list[str]:
    """Returns the names of record files, except compressed copies of other ones."""
    compressed_copies = {f"{name}.gz" for name in names}
    return [name for name in filter(_RECORD_SUFFIX.search, names) if name not in compressed_copies]


def _find_label_map(*directories: str) -> str | None:
    """Returns the label map of the first directory that has one."""
    for directory in (directory or "." for directory in directories):
        names = [
            name
            for name in storage.list_directory(directory)
            if name.lower().endswith(".pbtxt") and name != "graph.pbtxt"
        ]
        if LABEL_MAP_NAME in names:
            names = [LABEL_MAP_NAME]
        paths = [os.path.join(directory, name) for name in names]
        if len(paths) > 1 and len({tuple(read_label_map(path).items()) for path in paths}) > 1:
            raise DataError(
                f"{directory} has label maps that differ: {', '.join(names)}. "
                f"Rename the correct one to {LABEL_MAP_NAME}."
            )
        if paths:
            return paths[0]
    return None
