"""Which files count as images, and how directories are searched for them."""

import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

type PathLike = str | os.PathLike[str]

_METADATA_DIRECTORIES = {"__macosx", "__pycache__", "@eadir"}
_VOC_MASK_DIRECTORIES = {"segmentationclass", "segmentationobject"}
# Pillow registers these, but cannot decode them.
_NON_IMAGE_FORMATS = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "PALM", "PDF", "WMF"}
# These need a Pillow plugin. Reporting them as unreadable is better than skipping them.
_PLUGIN_SUFFIXES = {".heic", ".heif", ".jxl"}


def find_images(directory: PathLike, excluded_directories: Iterable[PathLike] = ()) -> list[Path]:
    """Returns the files of `walk_files` that have an image suffix, except VOC's masks."""
    return [
        path
        for path in walk_files(directory, excluded_directories)
        if has_image_suffix(path) and not is_voc_mask(path.relative_to(directory))
    ]


def walk_files(directory: PathLike, excluded_directories: Iterable[PathLike] = ()) -> list[Path]:
    """Lists the files below `directory`, without hidden files and operating system metadata.

    Symbolic links are followed, except those that form a cycle. Broken links are listed, so that
    the caller reports them.

    Args:
        directory: The root of the search.
        excluded_directories: Subdirectories to skip, under whichever name they are reached.

    Returns:
        Paths that begin with `directory`, sorted as text.
    """
    root = Path(directory)
    excluded = {Path(path).resolve() for path in excluded_directories}
    return sorted(_walk_directory(root, excluded | {root.resolve()}), key=str)


def has_image_suffix(path: PathLike) -> bool:
    return os.path.splitext(path)[1].lower() in get_image_suffixes()


def is_voc_mask(relative_path: Path) -> bool:
    """Whether the file is in one of the directories that hold VOC's segmentation masks."""
    return any(name.lower() in _VOC_MASK_DIRECTORIES for name in relative_path.parts[:-1])


@functools.cache
def get_image_suffixes() -> frozenset[str]:
    """Returns the lowercase suffixes, such as ".jpg", of the formats that Pillow decodes."""
    formats = Image.registered_extensions()
    suffixes = {suffix for suffix, name in formats.items() if name not in _NON_IMAGE_FORMATS}
    return frozenset(suffixes | _PLUGIN_SUFFIXES)


def _walk_directory(directory: Path, excluded: set[Path]) -> Iterator[Path]:
    """`excluded` holds resolved paths, and includes the directories that led here."""
    for path in directory.iterdir():
        if path.name.startswith(".") or path.name.lower() in _METADATA_DIRECTORIES:
            continue
        if path.info.is_dir():
            if (target := path.resolve()) not in excluded:
                yield from _walk_directory(path, excluded | {target})
        elif path.info.is_file() or not path.info.exists():
            yield path
