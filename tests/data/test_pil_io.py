import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from tests.images import create_exif, create_image, encode_image
from tfrcnn.data.images import pil_io
from tfrcnn.utils.errors import DataError


@pytest.mark.parametrize("orientation", range(10))
def test_orientation_matches_pillow(orientation):
    file = encode_image(create_image(), exif=create_exif(orientation))
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    assert_array_equal(pil_io.open_rgb(file), expected)
    assert_array_equal(pil_io.open_rgb(file, upright=False), create_image())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_oriented_boxes_enclose_the_same_pixels_and_map_back(orientation):
    rng = np.random.default_rng(orientation)
    for _ in range(20):
        (y1, y2), (x1, x2) = (np.sort(rng.choice(side + 1, 2, replace=False)) for side in (8, 16))
        mask = np.zeros((8, 16))
        mask[y1:y2, x1:x2] = 1
        upright_mask = pil_io.apply_exif_orientation(mask, orientation)
        pixels = np.argwhere(upright_mask)
        boxes = np.array([[y1, x1, y2, x2]]) / (8, 16, 8, 16)
        actual = pil_io.orient_boxes(boxes, orientation)
        assert_array_equal(
            actual[0] * (upright_mask.shape * 2), [*pixels.min(0), *pixels.max(0) + 1]
        )
        assert_array_equal(pil_io.orient_boxes(actual, orientation, back=True), boxes)


def test_corrupt_exif_is_ignored():
    file = encode_image(create_image(), exif=b"Exif\0\0nonsense")
    assert_array_equal(pil_io.open_rgb(file), create_image())


def test_pillow_image_gives_the_same_pixels_as_its_file_and_stays_open():
    file = encode_image(create_image(), "PNG", "P", exif=create_exif(6))
    with Image.open(io.BytesIO(file)) as image:
        assert_array_equal(pil_io.open_rgb(image), pil_io.open_rgb(file))
        assert np.asarray(image).shape == (48, 72)


@pytest.mark.parametrize(("file_format", "expected"), [("TIFF", 3), ("GIF", 3), ("MPO", 1)])
def test_count_pages(file_format, expected):
    pages = [Image.fromarray(create_image(seed)) for seed in (1, 2)]
    file = encode_image(create_image(), file_format, save_all=True, append_images=pages)
    assert pil_io.count_pages(file) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (encode_image(create_image(), "EPS"), "not an image"),
        (encode_image(create_image())[:-400], "corrupt"),
    ],
    ids=["missing", "postscript", "truncated"],
)
def test_error_names_the_file_and_the_cause(tmp_path, content, message):
    if content:
        (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(DataError, match=f"a.jpg: {message}"):
        pil_io.open_rgb(tmp_path / "a.jpg")
