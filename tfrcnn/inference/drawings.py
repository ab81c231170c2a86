"""The files of `detect --draw`, and the marker that identifies them."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from PIL import Image

from tfrcnn.utils.outputs import OutputGuard, open_atomically

# Appended to each drawing, so that a later run replaces drawings but never an original. Decoders
# ignore trailing bytes, and MP4, AVIF and JPEG 2000 read these as a box of free space.
_MARKER_TEXT = b"drawn by tfrcnn detect"
_MARKER = struct.pack(">I4s", 8 + len(_MARKER_TEXT), b"free") + _MARKER_TEXT
_WRITABLE_FORMATS = {"AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TGA", "TIFF", "WEBP"}


def is_drawing(path: str | Path) -> bool:
    """Returns True if `path` is an unedited output of `open_drawing`."""
    try:
        with open(path, "rb") as file:
            file.seek(-len(_MARKER), os.SEEK_END)
            return file.read() == _MARKER
    except OSError:  # unreadable, or shorter than the marker
        return False


def check_drawing_path(path: Path, guard: OutputGuard) -> None:
    """Raises InputError if writing a drawing to `path` would replace any other file."""
    guard.check_file(path, "--draw", lambda _header: is_drawing(path))


@contextmanager
def open_drawing(path: Path) -> Iterator[IO[bytes]]:
    """Yields a file that is marked as a drawing and replaces `path` once it is complete."""
    with open_atomically(path) as file:
        yield file
        file.seek(0, os.SEEK_END)
        file.write(_MARKER)


def save_drawing(drawing: Image.Image, path: Path) -> None:
    """Saves in the format of the path's suffix or, if that is not a common one, as PNG."""
    file_format = Image.registered_extensions().get(path.suffix.lower())
    with open_drawing(path) as file:
        drawing.save(
            file,
            file_format if file_format in _WRITABLE_FORMATS else "PNG",
            quality=90,
            compress_level=1,
        )
