"""Image files: inspected with the training decoder, and re-encoded only where necessary."""

import functools
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from data_prep.sample import ImageInfo
from tfrcnn.data.images import pil_io
from tfrcnn.data.images.bit_depth import convert_to_uint8
from tfrcnn.data.records.schema import compute_image_hash
from tfrcnn.utils import storage
from tfrcnn.utils.errors import DataError

MAX_IMAGE_BYTES = 512 << 20

_JPEG_MAGIC = b"\xff\xd8"
_STORABLE_FORMATS = {"JPEG", "MPO", "PNG"}


def read_image_header(source: Path | bytes, name: str | None = None) -> ImageInfo:
    with pil_io.open_image(source, name) as image:
        orientation, conversion_reason = pil_io.get_exif_orientation(image), None
        if orientation != pil_io.UPRIGHT:
            conversion_reason = "rotated images upright by their EXIF orientation"
        elif image.format not in _STORABLE_FORMATS or image.mode == "CMYK":
            conversion_reason = f"converted {image.format} images in mode {image.mode}"
        return ImageInfo((image.height, image.width), orientation, conversion_reason)


def inspect_image(path: Path) -> ImageInfo:
    """Decodes the whole image. Raises DataError if it is corrupt."""
    content = storage.read_bytes(path, MAX_IMAGE_BYTES)
    info = read_image_header(content, str(path))
    pixels = None if info.conversion_reason else load_training_decoder()(content)
    if pixels is None:
        pixels = pil_io.open_rgb(content, upright=False, name=str(path))
        reason = info.conversion_reason or "re-encoded images that TensorFlow could not decode"
        info = info._replace(conversion_reason=reason)
    # The middle row alone decides for nearly every image.
    is_uniform = all((rows == pixels[0, 0]).all() for rows in (pixels[len(pixels) // 2], pixels))
    return info._replace(
        digest=compute_image_hash(content), byte_count=len(content), is_uniform=is_uniform
    )


def read_upright_image(path: Path) -> bytes:
    """Returns the image as a JPEG or PNG file without an EXIF orientation."""
    content = storage.read_bytes(path, MAX_IMAGE_BYTES)
    needs_conversion = read_image_header(content, str(path)).conversion_reason
    return _reencode(content, path) if needs_conversion else content


def read_inspected_image(path: Path, info: ImageInfo) -> bytes:
    """Like `read_upright_image`, and guarantees that training can decode the result."""
    content = storage.read_bytes(path, MAX_IMAGE_BYTES)
    if compute_image_hash(content) != info.digest:
        raise DataError(f"{path}: changed while it was being converted. Run again.")
    if not info.conversion_reason:
        return content
    content = _reencode(content, path)
    if load_training_decoder()(content) is None:
        raise DataError(f"{path}: TensorFlow cannot decode an image of this size. Shrink it.")
    return content


def choose_suffix(content: bytes) -> str:
    """Returns the file suffix for the content of a JPEG or PNG file."""
    return ".jpg" if content.startswith(_JPEG_MAGIC) else ".png"


@functools.cache
def load_training_decoder() -> Callable[[bytes], np.ndarray | None]:
    """Returns a function that gives the pixels [H, W, 3] of a file, or None if it fails."""
    import tensorflow as tf

    from tfrcnn.data.images.decoding import JPEG, decode_image

    with tf.device("CPU"):
        traced = tf.function(decode_image, autograph=False)
        decode = traced.get_concrete_function(tf.TensorSpec([], tf.string))

    def decode_or_none(encoded: bytes) -> np.ndarray | None:
        try:
            with tf.device("CPU"):
                if encoded.startswith(JPEG):  # the graph's dispatch costs as much as this op
                    return np.asarray(tf.io.decode_jpeg(encoded, channels=3))
                return np.asarray(decode(tf.constant(encoded)))
        except tf.errors.InvalidArgumentError:
            return None

    return decode_or_none


def _reencode(content: bytes, path: Path) -> bytes:
    """Keeps 16 bits where PNG can hold them, so that each model applies its own conversion."""
    pixels = pil_io.read_pixels(content, name=str(path))
    if pixels.dtype == np.uint16:
        import tensorflow as tf  # Pillow cannot write 16-bit color

        with tf.device("CPU"):
            return tf.io.encode_png(pixels, compression=3).numpy()

    pixels = convert_to_uint8(pixels, "stretch")
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    encoded = io.BytesIO()
    if content.startswith(_JPEG_MAGIC):
        image.save(encoded, "JPEG", quality=95, subsampling=0)
    else:
        image.save(encoded, "PNG", compress_level=3)
    return encoded.getvalue()
