"""Seeded images, and files made from them."""

import io

import numpy as np
from PIL import ExifTags, Image


def create_image(seed=0, height=48, width=72):
    """Returns smooth random colors, uint8 [height, width, 3], with no symmetry."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 7, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def encode_image(rgb, file_format="PNG", mode="RGB", **options):
    image = Image.fromarray(rgb).convert(mode)
    if mode == "RGBA":
        image.putalpha(128)
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return buffer.getvalue()


def create_exif(orientation, byte_order="<"):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[ExifTags.Base.Make] = "an entry before the orientation"
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def to_stored_pixels(upright, orientation):
    """Returns the pixels that a camera stores with the EXIF `orientation`."""
    inverse_transforms = {
        2: Image.Transpose.FLIP_LEFT_RIGHT,
        3: Image.Transpose.ROTATE_180,
        4: Image.Transpose.FLIP_TOP_BOTTOM,
        5: Image.Transpose.TRANSPOSE,
        6: Image.Transpose.ROTATE_90,
        7: Image.Transpose.TRANSVERSE,
        8: Image.Transpose.ROTATE_270,
    }
    if orientation == 1:
        return upright
    return np.array(Image.fromarray(upright).transpose(inverse_transforms[orientation]))


_ANIMATED = {"save_all": True, "append_images": [Image.fromarray(create_image(9))]}

# Format, mode and options of each kind of file that the decoders must read.
FILE_KINDS = [
    *[("JPEG", mode, {}) for mode in ("RGB", "L", "CMYK")],
    ("JPEG", "RGB", {"progressive": True}),
    *[("PNG", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")],
    *[("BMP", mode, {}) for mode in ("RGB", "RGBA", "L", "P")],
    ("GIF", "P", {}),
    ("GIF", "P", {**_ANIMATED, "comment": "long " * 200, "loop": 0, "duration": 40}),
    *[("WEBP", mode, {}) for mode in ("RGB", "RGBA")],
    ("WEBP", "RGB", {"lossless": True}),
    ("WEBP", "RGB", _ANIMATED),
]


def assert_same_detections(actual, expected):
    """Asserts the same objects in the same order, and at least one."""
    assert (actual.width, actual.height) == (expected.width, expected.height)
    assert actual.labels == expected.labels != []
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.05)
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-4)
