import io
import struct

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tfrcnn.data.images.bit_depth import convert_to_uint8
from tfrcnn.data.images.pil_io import open_rgb, read_pixels
from tfrcnn.data.images.size_limit import decode_within_limit


@tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
def decode_in_both_modes(encoded):
    return {mode: decode_within_limit(encoded, mode) for mode in ("stretch", "high_byte")}


def encode_png(pixels):
    return tf.io.encode_png(pixels.astype(np.uint16)).numpy()


def encode_gray_tiff(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "TIFF")
    return file.getvalue()


def encode_rgb_tiff(pixels, byte_order):
    """Pillow cannot write 16-bit color."""
    data = pixels.astype(f"{byte_order}u2").tobytes()
    height, width, _ = pixels.shape
    tags = {256: width, 257: height, 258: 16, 262: 2, 273: 8, 277: 3, 279: len(data)}
    entries = [struct.pack(f"{byte_order}HHIHxx", tag, 3, 1, value) for tag, value in tags.items()]
    magic = b"II" if byte_order == "<" else b"MM"
    header = magic + struct.pack(f"{byte_order}HI", 42, 8 + len(data))
    return b"".join([header, data, struct.pack(f"{byte_order}H", len(tags)), *entries, bytes(4)])


def create_gradient(low, high):
    return np.linspace(low, high, 64 * 64).reshape(64, 64)


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
def test_graph_and_pillow_decode_16_bit_png_identically(channel_count):
    rng = np.random.default_rng(channel_count)
    for size in [(1, 1), (1, 2), (25, 40), (7, 143), *rng.integers(1, 90, (12, 2))]:
        noise = rng.standard_t(rng.choice([1, 30]), (*size, channel_count))
        pixels = (rng.uniform(0, 65535) + noise * 10 ** rng.uniform(-1, 4)).clip(0, 65535)
        pixels = pixels.astype(np.uint16)
        encoded, color = encode_png(pixels), pixels[..., : 1 if channel_count < 3 else 3]
        assert_array_equal(read_pixels(encoded), color)
        decoded = decode_in_both_modes(encoded)
        for mode, actual in decoded.items():
            assert_array_equal(actual, open_rgb(encoded, high_bit_depth=mode))
        assert (decoded["high_byte"].numpy() == color >> 8).all()


@pytest.mark.parametrize("byte_order", "<>")
def test_16_bit_color_tiff_keeps_its_low_bytes(byte_order):
    pixels = np.random.default_rng(0).integers(0, 4096, (5, 7, 3))
    assert_array_equal(read_pixels(encode_rgb_tiff(pixels, byte_order)), pixels)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("<u2", 29_000, 30_000),
        (">u2", 0, 1023),
        ("int32", -1000, 3000),
        ("float32", 18.5, 37.2),
        ("float32", 0.001, 0.002),
    ],
)
def test_narrow_range_is_stretched_linearly(dtype, low, high):
    actual = open_rgb(encode_gray_tiff(create_gradient(low, high).astype(dtype)))
    assert_allclose(actual[..., 1], create_gradient(0, 255), atol=0.8)


def test_outliers_and_missing_values_do_not_remove_the_contrast():
    pixels = create_gradient(29_000, 30_000)
    pixels[9, :5] = 0, 65_535, np.nan, np.inf, -np.inf
    actual = convert_to_uint8(pixels)
    assert actual[9, :5].tolist() == [0, 255, 0, 255, 0]
    assert actual[-1, -1] - actual[0, 0] > 165


def test_small_object_on_a_constant_background_stays_visible():
    pixels = np.full((100, 100), 29_000, np.uint16)
    pixels[3, 3:5] = 29_010, 29_030
    assert convert_to_uint8(pixels)[3, 2:5].tolist() == [0, 85, 255]


def test_8_bit_image_saved_with_16_bits_is_unchanged():
    pixels = np.random.default_rng(0).integers(40, 90, (8, 9, 3))
    encoded = encode_png(pixels * 257)
    assert_array_equal(open_rgb(encoded), pixels)
    assert_array_equal(decode_in_both_modes(encoded)["stretch"], pixels)


@pytest.mark.parametrize(("maximum", "expected"), [(0.5, 127), (200, 200), (1024, 4)])
def test_high_byte_mode_scales_floats_by_their_maximum(maximum, expected):
    encoded = encode_gray_tiff(create_gradient(0, maximum).astype(np.float32))
    assert open_rgb(encoded, high_bit_depth="high_byte").max() == expected
