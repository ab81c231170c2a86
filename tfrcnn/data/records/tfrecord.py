"""The TFRecord framing: the length, its checksum, the record, its checksum."""

import gzip
import os
import shutil
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import google_crc32c

from tfrcnn.utils import storage
from tfrcnn.utils.errors import DataError
from tfrcnn.utils.outputs import PathLike

_LENGTH_BYTES, _CHECKSUM_BYTES = 8, 4
_HEADER_BYTES = _LENGTH_BYTES + _CHECKSUM_BYTES
_GZIP_MAGIC = b"\x1f\x8b\x08"
_COPY_BUFFER_BYTES = 16 << 20

_open_files: dict[tuple[object, ...], RecordFile] = {}


class RecordFile:
    """A TFRecord file, prepared for random access.

    A remote or gzip-compressed file is copied to a temporary file, which this object owns.

    Attributes:
        name: the original path, for messages.
        path: the local, uncompressed file.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.path = name
        if storage.is_remote(name):
            self._copy(decompress=False)
        with open(self.path, "rb") as file:
            header = file.read(_HEADER_BYTES)
        if header.startswith(_GZIP_MAGIC) and not _is_valid_header(header):
            self._copy(decompress=True)

    def scan(self) -> Iterator[tuple[RecordLocation, bytes]]:
        """Yields every record after verifying its checksums."""
        size = storage.get_file_size(self.path)
        with open(self.path, "rb") as file:
            while (start := file.tell()) < size:
                header = file.read(_HEADER_BYTES)
                if not _is_valid_header(header):
                    cause = "corrupt" if start else "not a TFRecord file, or corrupt"
                    raise self._create_error(f"{cause} at byte {start:,}")
                length = int.from_bytes(header[:_LENGTH_BYTES], "little")
                if file.tell() + length + _CHECKSUM_BYTES > size:
                    raise self._create_error(f"truncated at byte {size:,}")
                record = file.read(length)
                if file.read(_CHECKSUM_BYTES) != _compute_checksum(record):
                    raise self._create_error(f"corrupt at byte {start:,}")
                yield RecordLocation(self, start + _HEADER_BYTES, length), record

    def _copy(self, decompress: bool) -> None:
        destination = storage.create_temporary_directory(self) / "copy.tfrecord"
        with storage.open_binary(self.path) as original, destination.open("wb") as copy:
            reader = gzip.GzipFile(fileobj=original) if decompress else original
            try:
                shutil.copyfileobj(reader, copy, _COPY_BUFFER_BYTES)
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise self._create_error(f"corrupt gzip data ({error})") from None
            except OSError as error:
                raise DataError(
                    f"{self.name}: could not copy it to {destination} ({error}). "
                    "Set TMPDIR to a directory with enough space."
                ) from None
        self.path = str(destination)

    def _create_error(self, cause: str) -> DataError:
        return DataError(f"{self.name}: {cause}. Copy or write the file again.")


@dataclass(frozen=True, slots=True)
class RecordLocation:
    """The position of one serialized Example."""

    file: RecordFile
    offset: int
    length: int

    @property
    def path(self) -> str:
        """The local, uncompressed file."""
        return self.file.path

    @property
    def start(self) -> int:
        """The offset of the record's header."""
        return self.offset - _HEADER_BYTES

    def read(self) -> bytes:
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            return file.read(self.length)


def open_record_file(name: str) -> RecordFile:
    """Returns one RecordFile per version of a file, so that it is copied at most once.

    They are kept until the process exits, because a `tf.data` pipeline holds only their paths.
    """
    size, modification_time = storage.get_file_status(name)
    full_name = name if storage.is_remote(name) else os.path.abspath(name)
    key = (name, full_name, size, modification_time or object())  # no time: assume a change
    if key not in _open_files:
        _open_files[key] = RecordFile(name)
    return _open_files[key]


def is_record_file(path: PathLike) -> bool:
    """Whether a local file starts like a TFRecord file, compressed or not. It may be empty."""
    with open(path, "rb") as file:
        header = file.read(_HEADER_BYTES)
    return not header or header.startswith(_GZIP_MAGIC) or _is_valid_header(header)


def frame_record(record: bytes) -> bytes:
    """Returns `record` with its length and checksums, as a file stores it."""
    length = struct.pack("<Q", len(record))
    return b"".join([length, _compute_checksum(length), record, _compute_checksum(record)])


def _is_valid_header(header: bytes) -> bool:
    return header[_LENGTH_BYTES:] == _compute_checksum(header[:_LENGTH_BYTES])


def _compute_checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
