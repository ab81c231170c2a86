"""The image and video files that the arguments of `detect` name."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from tfrcnn.data.images.discovery import find_images, walk_files
from tfrcnn.inference.drawings import is_drawing
from tfrcnn.utils.errors import ConfigError, DataError
from tfrcnn.utils.text import escape_text, format_names

logger = logging.getLogger(__name__)

_VIDEO_SUFFIXES = frozenset(
    [".3gp", ".asf", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mjpeg", ".mkv"]
    + [".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv", ".y4m"]
)


def is_video(path: str | Path) -> bool:
    return os.path.splitext(path)[1].lower() in _VIDEO_SUFFIXES


def find_media(arguments: Sequence[str]) -> list[str]:
    """Returns each file once, in order. A directory stands for the images below it."""
    if not arguments:
        raise ConfigError("Expected at least one image, directory or video.")
    paths: dict[str, str] = {}
    for argument in arguments:
        for path in _list_images(argument) if os.path.isdir(argument) else [argument]:
            paths.setdefault(os.path.abspath(path), path)
    if not any(map(os.path.exists, paths.values())):
        names = format_names(list(paths.values()), max_count=3)
        raise DataError(f"{names}: no such file or directory. Check the path.")
    return list(paths.values())


def get_relative_paths(arguments: Sequence[str], paths: Sequence[str]) -> dict[str, Path]:
    """Maps each existing file to its path below the arguments' common directory."""
    locations = [Path(os.path.abspath(name)) for name in arguments if os.path.exists(name)]
    root = os.path.commonpath([path if path.is_dir() else path.parent for path in locations])
    return {path: Path(os.path.relpath(path, root)) for path in paths if os.path.exists(path)}


def _list_images(directory: str) -> list[str]:
    """Returns the images below `directory`, without the drawings of earlier runs."""
    name = escape_text(directory)
    videos = [path for path in walk_files(directory) if is_video(path) and not is_drawing(path)]
    if videos:
        logger.warning("%s: skipping %d video(s). Name a video to process it.", name, len(videos))
    images = [
        os.path.join(directory, path.relative_to(directory))
        for path in find_images(directory)
        if not is_drawing(path)
    ]
    if not images:
        raise DataError(f"{name}: it holds no image files, other than drawings of `detect`.")
    return images
