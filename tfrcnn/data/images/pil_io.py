"""Image reading with Pillow, and EXIF orientation for NumPy arrays."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageFile

from tfrcnn.data.images.bit_depth import HighBitDepth, convert_to_uint8
from tfrcnn.utils.errors import DataError

MAX_PIXELS = 150_000_000
UPRIGHT = 1  # the EXIF orientation of pixels that are stored upright

ImageSource = str | os.PathLike[str] | bytes | Image.Image

# The steps that make each EXIF orientation upright: transpose, then flip y, then flip x.
_ORIENTATION_STEPS = {
    1: (False, False, False),
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}
_HIGH_BIT_DEPTH_MODES = ("I", "F")  # prefixes of Pillow's modes
_OPPOSITE_BYTE_ORDERS = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
# Pillow has no 16-bit color mode: these raw modes keep the high byte of each sample. Decoding
# again in the opposite byte order gives the low byte.
_LOW_BYTE_RAW_MODES = {
    f"{channels};16{byte_order}": f"{channels};16{opposite_order}"
    for channels in ("RGB", "RGBA", "RGBX")
    for byte_order, opposite_order in _OPPOSITE_BYTE_ORDERS.items()
} | {"LA;16B": "ARGB"}  # moves the second byte of each pixel to the first channel


def open_rgb(
    source: ImageSource,
    upright: bool = True,
    name: str | None = None,
    high_bit_depth: HighBitDepth = "stretch",
) -> np.ndarray:
    """Decodes an image to 8-bit RGB. Alpha is dropped, as in `decode_image`.

    Args:
        source: A path, the bytes of a file, or a Pillow image, which is left open.
        upright: Whether to apply the EXIF orientation.
        name: What error messages call the image; by default its path.
        high_bit_depth: How pixels with more than 8 bits are converted.

    Returns:
        uint8 [H, W, 3]: the first page or frame.
    """
    pixels = convert_to_uint8(read_pixels(source, upright, name), high_bit_depth)
    return pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels


def read_pixels(source: ImageSource, upright: bool = True, name: str | None = None) -> np.ndarray:
    """Like `open_rgb`, but a high bit depth is kept, as uint16, int32 or float32 [H, W, 1 or 3]."""
    with open_image(source, name) as image:
        if image is not source and (raw_mode := _get_16_bit_color_raw_mode(image)):
            with open_image(source, name) as second_image:
                pixels = _decode_16_bit_color(image, second_image, raw_mode)
        elif image.mode.startswith(_HIGH_BIT_DEPTH_MODES):
            pixels = np.asarray(image)[..., None]
            pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
        else:
            pixels = _decode_8_bit(image)
        return apply_exif_orientation(pixels, get_exif_orientation(image) if upright else UPRIGHT)


@contextlib.contextmanager
def open_image(source: ImageSource, name: str | None = None) -> Iterator[Image.Image]:
    """Yields the image, not yet decoded. Any failure, in the block too, becomes a DataError."""
    name = name or (os.fspath(source) if isinstance(source, str | os.PathLike) else "image bytes")
    try:
        with _open_source(source) as image:
            if image.format == "EPS":  # Pillow would run it through Ghostscript
                raise Image.UnidentifiedImageError
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except DataError:
        raise
    except Image.DecompressionBombError:
        raise DataError(
            f"{name}: over the limit of {MAX_PIXELS:,} pixels. Shrink it or cut it into tiles."
        ) from None
    except Image.UnidentifiedImageError:
        raise DataError(f"{name}: not an image in a known format. Save it as JPEG.") from None
    except Exception as error:  # Pillow's decoders raise many types
        cause = getattr(error, "strerror", None) or f"corrupt ({error}). Copy or save it again"
        raise DataError(f"{name}: {cause}.") from None


def count_pages(source: ImageSource, name: str | None = None) -> int:
    """Returns the number of pages or frames. An MPO file's previews and depth maps do not count."""
    with open_image(source, name) as image:
        return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def has_high_bit_depth(image: Image.Image) -> bool:
    """Whether an image that is not yet decoded has more than 8 bits in a channel."""
    return image.mode.startswith(_HIGH_BIT_DEPTH_MODES) or bool(_get_16_bit_color_raw_mode(image))


def get_exif_orientation(image: Image.Image) -> int:
    """Returns the EXIF orientation, 1 to 8. An invalid tag counts as no tag, as in viewers."""
    if image.format == "TIFF":  # Pillow applies the orientation when it decodes
        return UPRIGHT
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except SyntaxError, ValueError:
        return UPRIGHT
    if isinstance(orientation, int) and orientation in _ORIENTATION_STEPS:
        return orientation
    return UPRIGHT


def swaps_axes(orientation: int) -> bool:
    return _ORIENTATION_STEPS[orientation][0]


def apply_exif_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Returns the stored pixels [H, W, ...] upright."""
    transpose, flip_y, flip_x = _ORIENTATION_STEPS[orientation]
    pixels = pixels.swapaxes(0, 1) if transpose else pixels
    return np.ascontiguousarray(pixels[:: -1 if flip_y else 1, :: -1 if flip_x else 1])


def orient_boxes(boxes: np.ndarray, orientation: int, back: bool = False) -> np.ndarray:
    """Maps normalized boxes [G, 4] from the stored image to the upright one, or `back`."""
    transpose, *flips = _ORIENTATION_STEPS[orientation]
    corners = boxes.reshape(-1, 2, 2)
    if transpose:
        corners, flips = corners[..., ::-1], flips[::-1] if back else flips
    return np.where(flips, 1 - corners[:, ::-1], corners).reshape(-1, 4)


def _open_source(source: ImageSource) -> contextlib.AbstractContextManager[Image.Image]:
    if isinstance(source, Image.Image):
        return contextlib.nullcontext(source)
    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)


def _decode_8_bit(image: Image.Image) -> np.ndarray:
    if image.mode == "P":  # a direct conversion to RGB warns about transparency
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _get_16_bit_color_raw_mode(image: Image.Image) -> str | None:
    if image.format not in ("PNG", "TIFF") or not (tiles := getattr(image, "tile", None)):
        return None
    raw_mode = tiles[0].args if image.format == "PNG" else tiles[0].args[0]
    return raw_mode if raw_mode in _LOW_BYTE_RAW_MODES else None


def _decode_16_bit_color(
    image: Image.Image, second_image: Image.Image, raw_mode: str
) -> np.ndarray:
    """Takes the high bytes from `image` and the low bytes from a second handle on its file."""
    assert isinstance(second_image, ImageFile.ImageFile)
    low_mode = _LOW_BYTE_RAW_MODES[raw_mode]
    second_image.tile = [
        tile._replace(args=(low_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else low_mode)
        for tile in second_image.tile
    ]
    pixels = np.asarray(image).astype(np.uint16) << 8 | np.asarray(second_image)
    return pixels[..., : 1 if raw_mode.startswith("LA") else 3]
