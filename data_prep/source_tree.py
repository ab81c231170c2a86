"""The files of a source: a directory, a zip archive, or the surroundings of an annotation file."""

import functools
import json
import os
import re
from collections import defaultdict
from pathlib import Path

from data_prep.archive import extract_zip
from data_prep.issues import IssueLog
from data_prep.splitting.layout import Directory, find_directory_splits
from tfrcnn.data.images.discovery import has_image_suffix, is_voc_mask, walk_files
from tfrcnn.data.records.split_names import STANDARD_SPLITS, normalize_split_name
from tfrcnn.utils import storage
from tfrcnn.utils.errors import ConfigError, DataError

HEADER_BYTES = 64 << 10

_ANNOTATION_DIRECTORIES = {"annotations", "labels"}  # their images are in a sibling directory
_NON_IMAGE_SUFFIXES = {
    *(".xml", ".json", ".txt", ".csv", ".tsv", ".yaml", ".yml", ".names", ".data", ".cache"),
    *(".pbtxt", ".tfrecord", ".record", ".bak", ".html", ".zip", ".npy"),
}
_XML_DECLARATION = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf)([\w.-]+)""", re.I)


class SourceTree:
    """The files that a format's reader works on.

    Args:
        source: a directory, a zip archive or an annotation file.
        encoding: for text that is not UTF-8 and does not declare its encoding.
        label_file: the user's list of classes, if any.

    Attributes:
        root: the directory that holds the annotations and images.
        files: every file below `root`, sorted.
        selected_file: `source`, if it is an annotation file.
        issues: receives the errors and notes.
    """

    def __init__(
        self, source: Path, encoding: str | None = None, label_file: Path | None = None
    ) -> None:
        _check_encoding(encoding)
        self.source = source
        self.encoding = encoding
        self.label_file = label_file
        self.selected_file: Path | None = None
        self.issues = IssueLog()
        if source.is_dir():
            self.root = source
        elif source.suffix.lower() == ".zip":
            extracted = self._temporary_directory / "archive"
            extract_zip(source, extracted, encoding)
            self.root = _skip_wrapper_directories(extracted)
            self.issues = IssueLog(lambda text: text.replace(str(extracted), str(source)))
        else:
            self.selected_file = source.absolute() if len(source.parts) < 3 else source
            parent = self.selected_file.parent
            self.root = parent.parent if parent.name.lower() in _ANNOTATION_DIRECTORIES else parent

        self.files = walk_files(self.root)
        if self.selected_file and self.selected_file not in self.files:  # a hidden file
            self.files.append(self.selected_file)
        root_depth = len(self.root.parts)
        self._relative_parts = {path: path.parts[root_depth:] for path in self.files}
        self._files_by_suffix = defaultdict(list)
        for path in self.files:
            self._files_by_suffix[path.suffix.lower()].append(path)

    @functools.cached_property
    def image_candidates(self) -> list[Path]:
        """The files that an annotation can refer to. An image may have any suffix, or none."""
        return [
            path
            for path in self.files
            if path.suffix.lower() not in _NON_IMAGE_SUFFIXES
            and not is_voc_mask(Path(*self._relative_parts[path]))
        ]

    @functools.cached_property
    def images(self) -> list[Path]:
        """The files that have an image suffix."""
        return list(filter(has_image_suffix, self.image_candidates))

    def find_files(self, *suffixes: str) -> list[Path]:
        """Returns the files that have one of the lowercase `suffixes`, in any letter case."""
        return [path for suffix in suffixes for path in self._files_by_suffix.get(suffix, [])]

    def has_file(self, path: Path) -> bool:
        return path in self._relative_parts

    def get_relative_name(self, path: Path) -> str:
        return "/".join(self._get_relative_parts(path))

    def get_directory(self, path: Path) -> Directory:
        """Returns the names of the directories between the root and a file."""
        return self._get_relative_parts(path)[:-1]

    def get_directory_split(self, path: Path) -> str | None:
        """Returns the split that a directory such as `valid` or `train2017` puts a file in."""
        return self._splits_by_directory.get(self.get_directory(path))

    def read_header(self, path: Path) -> str:
        """Returns the start of a file as text, to recognize its format. It never raises."""
        try:
            with path.open("rb") as file:
                content = file.read(HEADER_BYTES)
        except OSError:
            return ""
        return content.decode(json.detect_encoding(content), errors="replace")

    def read_text(self, path: Path, max_bytes: int = storage.MAX_TEXT_BYTES) -> str:
        """Decodes by byte-order mark or XML declaration, else as UTF-8, else by `encoding`."""
        content = storage.read_bytes(path, max_bytes)
        declaration = _XML_DECLARATION.match(content)
        own_encoding = declaration[1].decode() if declaration else json.detect_encoding(content)
        encodings = [own_encoding, self.encoding] if self.encoding else [own_encoding]
        for encoding in encodings:
            try:
                return content.decode(encoding)
            except UnicodeError, LookupError:
                continue
        raise DataError(
            f"{path}: not {' or '.join(encodings)} text. Name its encoding with --encoding, "
            "such as gbk, shift_jis or cp1252."
        )

    def add_embedded_image(self, annotation: Path, name: str, content: bytes) -> Path:
        """Stores an image from inside `annotation` in a temporary file, as if it lay beside it."""
        path = self._temporary_directory / "embedded" / self.get_relative_name(annotation) / name
        path.parent.mkdir(parents=True)
        path.write_bytes(content)
        self._relative_parts[path] = (*self.get_directory(annotation), name)
        return path

    def _get_relative_parts(self, path: Path) -> tuple[str, ...]:
        """A registered format may refer to an image that is not among `files`."""
        return self._relative_parts.get(path) or Path(os.path.relpath(path, self.root)).parts

    @functools.cached_property
    def _splits_by_directory(self) -> dict[Directory, str | None]:
        return find_directory_splits(map(self.get_directory, self.files))

    @functools.cached_property
    def _temporary_directory(self) -> Path:
        return storage.create_temporary_directory(owner=self)


def _check_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise ConfigError(
            f"--encoding {encoding}: unknown. Try gbk, shift_jis or cp1252."
        ) from None


def _skip_wrapper_directories(directory: Path) -> Path:
    """Descends through directories that only wrap another, as in an archive of one directory."""
    directory.mkdir(exist_ok=True)  # an empty archive creates none
    names = [name for name in storage.list_directory(directory) if name != "__MACOSX"]
    if len(names) == 1 and (directory / names[0]).is_dir():
        is_split = normalize_split_name(names[0]) in STANDARD_SPLITS
        return directory if is_split else _skip_wrapper_directories(directory / names[0])
    return directory
