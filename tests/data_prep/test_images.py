import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.data_prep.sources import (
    add_sample,
    create_noise_image,
    encode_image,
    format_voc_xml,
    get_prepare_error,
    prepare_and_read,
)
from tfrcnn.data.images.decoding import decode_image

RAMP = np.add.outer(np.arange(40) * 3, np.arange(60) * 2).astype(np.uint8)
GRAY = np.stack([RAMP] * 3, axis=-1)
STRETCHED = GRAY / GRAY.max() * 255
COLOR = np.stack([RAMP, 255 - RAMP, RAMP // 2], axis=-1)
FEW_COLORS = COLOR // 64 * 64
PALETTE = Image.fromarray(FEW_COLORS).quantize()
SIXTEEN_BIT = Image.fromarray(RAMP.astype(np.uint16) * 257)
COLOR_IMAGE = Image.fromarray(COLOR)
# The file, the pixels that it shows, and whether its bytes are kept.
IMAGE_CASES = {
    "jpeg": (encode_image(COLOR_IMAGE, quality=95, progressive=True), COLOR, True),
    "gray jpeg": (encode_image(Image.fromarray(RAMP)), GRAY, True),
    "alpha png": (encode_image(COLOR_IMAGE.convert("RGBA"), "PNG"), COLOR, True),
    "gray alpha png": (encode_image(Image.fromarray(RAMP).convert("LA"), "PNG"), GRAY, True),
    "palette png": (encode_image(PALETTE, "PNG", transparency=0), FEW_COLORS, True),
    "1-bit png": (encode_image(Image.fromarray(RAMP > 99), "PNG"), (GRAY > 99) * 255, True),
    "16-bit png": (encode_image(SIXTEEN_BIT, "PNG"), GRAY, True),
    "cmyk jpeg": (encode_image(COLOR_IMAGE.convert("CMYK"), quality=95), COLOR, False),
    "16-bit tiff": (encode_image(SIXTEEN_BIT, "TIFF"), GRAY, False),
    "float tiff": (encode_image(Image.fromarray(RAMP / np.float32(255)), "TIFF"), STRETCHED, False),
    "gif": (encode_image(PALETTE, "GIF"), FEW_COLORS, False),
    "bmp": (encode_image(COLOR_IMAGE, "BMP"), COLOR, False),
    "webp": (encode_image(COLOR_IMAGE, "WEBP", lossless=True), COLOR, False),
}


@pytest.mark.parametrize("case", IMAGE_CASES)
def test_every_image_format_decodes_to_its_pixels(source, case):
    content, expected, is_unchanged = IMAGE_CASES[case]
    add_sample(source, "a", image=content)
    written = prepare_and_read(source)[1].read_image(0)
    assert (written == content) == is_unchanged
    assert np.abs(decode_image(written).numpy() - expected.astype(int)).mean() < 1.5


def create_png_with_declared_size(width, height):
    content = encode_image(create_noise_image(), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode_image(create_noise_image())[:-400], "corrupt"),
        (encode_image(create_noise_image(), "PNG")[:-400], "corrupt"),
        (encode_image(create_noise_image(), orientation=6)[:-400], "corrupt"),
        (b"<html>Not found</html>", "not an image"),
        (create_png_with_declared_size(13_000, 13_000), "over the limit"),
        (create_png_with_declared_size(90_000, 90_000), "over the limit"),
    ],
    ids=["truncated jpeg", "truncated png", "truncated rotated jpeg", "html", "large", "bomb"],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_unreadable_image_is_an_error(source, content, cause):
    add_sample(source, "a", image=content)
    assert f"a.jpg: {cause}" in get_prepare_error(source)


def test_boxes_on_uniform_image_are_reported(source):
    add_sample(source, "a", image=encode_image(Image.new("RGB", (60, 40))))
    add_sample(source, "b")
    assert "one uniform color (1)" in prepare_and_read(source)[0]


def add_rotated_sample(directory, stem, orientation, space, size=(60, 40), image_format="PNG"):
    """A white patch on black, labeled by looking for it in the stored or the upright pixels."""
    stored = Image.new("RGB", size)
    stored.paste("white", (8, 0, 24, 8))
    stored.getexif()[0x0112] = orientation
    displayed = ImageOps.exif_transpose(stored) if space == "upright" else stored
    x1, y1, x2, y2 = displayed.getbbox()
    xml = format_voc_xml([("patch", x1 + 1, y1 + 1, x2, y2)], displayed.size)
    add_sample(directory, stem, xml, encode_image(stored, image_format, orientation))
    return ImageOps.exif_transpose(stored)


def assert_upright_with_box_on_patch(records, expected):
    assert len(records) == len(expected)
    for index, annotation in enumerate(records.annotations):
        upright = expected[annotation.image_id]
        x1, y1, x2, y2 = upright.getbbox()
        assert annotation.boxes.tolist() == [[y1, x1, y2, x2]]
        assert (annotation.width, annotation.height) == upright.size
        bright = decode_image(records.read_image(index)).numpy() > 127
        np.testing.assert_array_equal(bright, np.asarray(upright) > 127)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
@pytest.mark.parametrize("space", ["stored", "upright"])
def test_coordinate_space_is_inferred_from_other_rotated_images(source, space, image_format):
    expected = {
        f"{orientation}-{size[0]}": add_rotated_sample(
            source, f"{orientation}-{size[0]}", orientation, space, size, image_format
        )
        for orientation in range(1, 9)
        for size in [(60, 40), (40, 40)]
    }
    assert_upright_with_box_on_patch(prepare_and_read(source)[1], expected)


@pytest.mark.parametrize("space", ["stored", "upright"])
def test_exif_boxes_resolves_ambiguous_coordinate_space(source, space):
    expected = {"half": add_rotated_sample(source, "half", 3, space)}
    assert "--exif_boxes" in get_prepare_error(source)
    expected |= {
        other: add_rotated_sample(source, other, 6, other) for other in ("stored", "upright")
    }
    assert "1 error(s)" in get_prepare_error(source)
    assert_upright_with_box_on_patch(prepare_and_read(source, exif_boxes=space)[1], expected)


def test_tiff_orientation_is_applied_once(source):
    expected = {"a": add_rotated_sample(source, "a", 6, "upright", image_format="TIFF")}
    assert_upright_with_box_on_patch(prepare_and_read(source)[1], expected)


@pytest.mark.parametrize(
    ("image_format", "orientation"), [("PNG", None), ("PNG", 3), ("TIFF", None)]
)
def test_records_keep_16_bit_values(source, image_format, orientation):
    thermal = RAMP.astype(np.uint16) * 4 + 29_000
    add_sample(source, "a", image=encode_image(Image.fromarray(thermal), image_format, orientation))
    stored = prepare_and_read(source, exif_boxes="upright")[1].read_image(0)
    expected = thermal[::-1, ::-1] if orientation else thermal
    np.testing.assert_array_equal(Image.open(io.BytesIO(stored)), expected)
    assert np.ptp(decode_image(stored).numpy()) > 250
