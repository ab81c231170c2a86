"""The in-graph decoder and EXIF orientation, compared with Pillow."""

import io
import struct

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from tests.images import FILE_KINDS, create_exif, create_image, encode_image
from tests.shared_data import shared_data
from tfrcnn.data.images.decoding import decode_image
from tfrcnn.data.images.orientation import apply_orientation, read_exif_orientation
from tfrcnn.data.images.size_limit import decode_within_limit, read_declared_size

FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF"]

trace = tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
decode_stored = trace(decode_image)
read_size = trace(read_declared_size)


@trace
def decode_upright(file):
    return apply_orientation(decode_within_limit(file), read_exif_orientation(file))


def decode_with_pillow(file):
    return np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB"))


def patch_bytes(file, offset, content):
    return file[:offset] + content + file[offset + len(content) :]


@pytest.mark.parametrize(("file_format", "mode", "options"), FILE_KINDS)
def test_size_and_pixels_match_pillow(file_format, mode, options):
    file = encode_image(create_image(), file_format, mode, **options)
    assert read_size(file).numpy().tolist() == [72, 48]
    assert_array_equal(decode_stored(file), decode_with_pillow(file))
    assert_array_equal(decode_upright(file), decode_with_pillow(file))


@pytest.mark.parametrize("file_format", FORMATS)
def test_random_sizes_match_pillow(file_format):
    for height, width in np.random.default_rng(0).integers(1, 400, (6, 2)).tolist():
        file = encode_image(create_image(1, height, width), file_format)
        assert read_size(file).numpy().tolist() == [width, height]
        assert_array_equal(decode_upright(file), decode_with_pillow(file))


def test_top_down_bmp():
    file = patch_bytes(encode_image(create_image(), "BMP"), 22, struct.pack("<i", -48))
    assert_array_equal(decode_upright(file), create_image()[::-1])


def test_decode_image_does_not_apply_the_orientation():
    file = encode_image(create_image(), "JPEG", exif=create_exif(6))
    assert decode_stored(file).shape == (48, 72, 3)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
def test_all_orientations_match_pillow(file_format, byte_order):
    assert create_exif(1, byte_order)[6:8] == {"<": b"II", ">": b"MM"}[byte_order]
    for orientation in [*range(10), 0xFFFF]:
        file = encode_image(create_image(), file_format, exif=create_exif(orientation, byte_order))
        assert_array_equal(decode_upright(file), decode_with_pillow(file), f"{orientation=}")


def test_real_phone_images_match_pillow():
    directory = shared_data("user_sets/labelimg_exif")
    files = [path.read_bytes() for path in directory.iterdir() if path.suffix != ".xml"]
    assert {3, 6, 8} <= {int(read_exif_orientation(tf.constant(file))) for file in files}
    for file in files:
        assert_array_equal(decode_upright(file), decode_with_pillow(file))


def test_exif_is_found_after_other_segments_and_padding():
    def create_segment(marker, content):
        return marker + struct.pack(">H", len(content) + 2) + content

    thumbnail = encode_image(create_image(2, 8, 8), "JPEG", exif=create_exif(3))
    segments = create_segment(b"\xff\xe1", b"http://ns.adobe.com/xap/1.0/\0<x/>") + b"\xff\xff\xff"
    segments += create_segment(b"\xff\xfe", thumbnail)
    file = encode_image(create_image(), "JPEG", exif=create_exif(6))
    assert_array_equal(decode_upright(file[:2] + segments + file[2:]), decode_with_pillow(file))


def test_corrupt_exif_does_not_prevent_decoding():
    rng = np.random.default_rng(0)
    for _ in range(60):
        exif = bytearray(create_exif(6)[: rng.integers(7, 80)])
        exif[rng.integers(6, len(exif))] = rng.integers(256)
        file = encode_image(create_image(), "JPEG", exif=bytes(exif))
        assert sorted(decode_upright(file).shape) == [3, 48, 72]


@pytest.mark.parametrize(
    ("file_format", "options", "offset", "declared_size"),
    [
        ("JPEG", {}, 163, struct.pack(">HH", 16_000, 16_000)),
        ("PNG", {}, 16, struct.pack(">II", 16_000, 16_000)),
        ("PNG", {}, 16, b"\xff" * 8),  # the product overflows int64
        ("BMP", {}, 18, struct.pack("<ii", 16_000, -16_000)),
        ("GIF", {}, 6, struct.pack("<HH", 16_000, 16_000)),
        ("WEBP", {}, 26, struct.pack("<HH", 16_000, 16_000)),
        ("WEBP", {"lossless": True}, 21, struct.pack("<I", 15_999 << 14 | 15_999)),
        ("WEBP", {"mode": "RGBA"}, 24, b"\x7f\x3e\0" * 2),
    ],
)
def test_declared_size_over_the_limit_is_rejected(file_format, options, offset, declared_size):
    file = encode_image(create_image(), file_format, **options)
    with pytest.raises(tf.errors.InvalidArgumentError, match="more than 150,000,000 pixels"):
        decode_upright(patch_bytes(file, offset, declared_size))


def test_gif_frame_cannot_be_larger_than_its_canvas():
    gif = encode_image(create_image(), "GIF")
    frame_offset = gif.index(b",\0\0\0\0" + struct.pack("<HH", 72, 48))
    oversized = patch_bytes(gif, frame_offset + 5, struct.pack("<HH", 16_000, 16_000))
    with pytest.raises(tf.errors.InvalidArgumentError, match="size of its canvas"):
        decode_upright(oversized)
    with_oversized_second_frame = gif[:-1] + oversized[frame_offset:]
    assert_array_equal(decode_upright(with_oversized_second_frame), decode_with_pillow(gif))


@pytest.mark.parametrize("file", [b"", b"x", b"<html>", b"RIFF\0\0\0\0WAVEfmt ", b"BM", b"GIF89a"])
def test_non_image_is_rejected(file):
    with pytest.raises(tf.errors.InvalidArgumentError, match="Not a readable image"):
        decode_upright(file)


@pytest.mark.parametrize("file_format", FORMATS)
def test_truncated_file_is_rejected(file_format):
    file = encode_image(create_image(height=200, width=200), file_format)
    for length in np.random.default_rng(0).integers(1, len(file) * 3 // 4, 12):
        with pytest.raises(tf.errors.InvalidArgumentError):
            decode_upright(file[:length])
