"""The forms in which a detector takes an image, and their decoding."""

import contextlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from tfrcnn.data.images.bit_depth import HighBitDepth
from tfrcnn.data.images.pil_io import count_pages, open_image, open_rgb
from tfrcnn.structures.annotation import Annotation
from tfrcnn.utils.errors import DataError, InputError
from tfrcnn.utils.text import escape_text

logger = logging.getLogger(__name__)

type ImageSource = str | os.PathLike[str] | bytes | np.ndarray | Image.Image


class RecordSource(Protocol):
    """Annotated images, such as `Records`."""

    @property
    def annotations(self) -> Sequence[Annotation]: ...

    def read_image(self, index: int, /) -> bytes: ...


class ImageError(DataError):
    """An error that concerns one image. The other images of its batch may be valid."""


class ImageInput(NamedTuple):
    """An image that is not decoded yet."""

    name: str
    source: ImageSource
    proposals: np.ndarray | None = None  # [R, 4] y1, x1, y2, x2 in pixels
    is_upright: bool = True  # False: the stored pixels, without the EXIF orientation


@dataclass(frozen=True, eq=False)
class DecodedImage:
    """An `ImageInput` with its pixels."""

    name: str
    source: ImageSource
    rgb: np.ndarray  # [H, W, 3] uint8
    proposals: np.ndarray | None = None
    is_upright: bool = True


def get_image_name(source: ImageSource, index: int) -> str:
    """Returns the name of an image in error messages."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"images[{index}]"


def make_thread_safe(source: ImageSource, is_streamed: bool) -> ImageSource:
    """Returns a source that a worker thread can read while the caller moves on.

    Pillow's lazy decoding is not thread-safe, and a stream may reuse one buffer for its frames.
    """
    if isinstance(source, Image.Image):
        with contextlib.suppress(DataError), open_image(source):  # `read_rgb` reports the error
            source.load()
            return source.copy() if is_streamed else source
    return source.copy() if is_streamed and isinstance(source, np.ndarray) else source


def read_rgb(image: ImageInput, high_bit_depth: HighBitDepth) -> np.ndarray:
    """Returns uint8 RGB [H, W, 3], or raises ImageError."""
    if isinstance(image.source, str | bytes | os.PathLike | Image.Image):
        try:
            return open_rgb(image.source, image.is_upright, image.name, high_bit_depth)
        except InputError as error:
            raise ImageError(error) from None
    rgb = np.asarray(image.source)
    if rgb.dtype != np.uint8 or rgb.shape[2:] != (3,) or not rgb.size:
        raise ImageError(
            f"{image.name}: Expected uint8 RGB of shape (height, width, 3). "
            f"Received: dtype={rgb.dtype}, shape={rgb.shape}"
        )
    return rgb


def warn_about_extra_pages(image: ImageInput) -> None:
    """Logs a warning for a file of several pages or frames, of which only the first is read."""
    if not isinstance(image.source, str | os.PathLike):
        return
    with contextlib.suppress(DataError):  # a corrupt later page does not affect the first
        if (page_count := count_pages(image.source)) > 1:
            logger.warning(
                "%s: only the first of its %d pages or frames is read. Save each as its own file.",
                escape_text(image.name),
                page_count,
            )
