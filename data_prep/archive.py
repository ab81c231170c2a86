"""Extraction of a zip archive."""

import lzma
import shutil
import zipfile
import zlib
from pathlib import Path

from tfrcnn.utils.errors import DataError
from tfrcnn.utils.progress import track_progress

MAX_MEMBER_COUNT = 2_000_000
# Images hardly compress, and annotations by a factor of about 20.
MAX_COMPRESSION_RATIO = 200
_UNCHECKED_BYTES = 256 << 20  # the ratio is not limited below this size


def extract_zip(path: Path, directory: Path, encoding: str | None) -> None:
    """Extracts `path`. `zipfile` keeps every member inside `directory` and creates no links."""
    try:
        with _open_zip(path, encoding) as archive:
            members = archive.infolist()
            _check_limits(path, members, shutil.disk_usage(directory.parent).free)
            for member in track_progress(members, f"Extracting {path.name}"):
                member.filename = member.filename.replace("\\", "/")  # as some Windows tools write
                archive.extract(member, directory)
    except (zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"{path}: corrupt zip archive ({error}). Download it again.") from None
    except (RuntimeError, OSError, ValueError) as error:  # such as encryption, or Deflate64
        raise DataError(f"{path}: could not extract it ({error}). Unpack it first.") from None


def _open_zip(path: Path, encoding: str | None) -> zipfile.ZipFile:
    """Member names without the UTF-8 flag are UTF-8 on macOS, and in a code page on Windows."""
    try:
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(path, metadata_encoding=encoding)


def _check_limits(path: Path, members: list[zipfile.ZipInfo], free_bytes: int) -> None:
    byte_count = sum(member.file_size for member in members)
    if len(members) > MAX_MEMBER_COUNT:
        raise DataError(f"{path}: over the limit of {MAX_MEMBER_COUNT:,} files. Unpack it first.")
    if byte_count > max(_UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size):
        raise DataError(
            f"{path}: expands to {byte_count:,} bytes, over the limit of {MAX_COMPRESSION_RATIO} "
            "times its size. Unpack it first."
        )
    if byte_count > free_bytes:
        raise DataError(
            f"{path}: expands to {byte_count:,} bytes, and the temporary directory has "
            f"{free_bytes:,} free. Set TMPDIR to a larger disk, or unpack it first."
        )
