import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.exporting.models import CLASS_IDS, CLASS_NAMES
from tests.images import create_exif, create_image, encode_image, to_stored_pixels
from tests.tiny import tiny_config
from tfrcnn.exporting.outputs import add_class_names
from tfrcnn.exporting.runners import map_groups

MAX_DETECTIONS = tiny_config().detections.max_per_image


@pytest.fixture
def call_signature(export_detector):
    def call_signature(name, values):
        tensor = tf.constant(values, tf.uint8 if name == "serving_default" else tf.string)
        outputs = export_detector.saved_model.signatures[name](input_tensor=tensor)
        return tf.nest.map_structure(np.asarray, outputs)

    return call_signature


def serialize_example(encoded):
    feature = {"image/encoded": {"bytes_list": {"value": [encoded]}}}
    return tf.train.Example(features={"feature": feature}).SerializeToString()


def assert_row_equal(batch, row, expected):
    """Compares one row of `batch` with the outputs `expected` for a single image."""
    assert expected["num_detections"][0] > 0
    for name in ("detection_boxes", "detection_scores", "detection_classes", "num_detections"):
        np.testing.assert_allclose(batch[name][row], expected[name][0], atol=1e-4)


def test_inputs_and_outputs_match_object_detection_api(export_detector):
    signatures = export_detector.saved_model.signatures
    inputs = {name: function.structured_input_signature[1] for name, function in signatures.items()}
    strings = {"input_tensor": tf.TensorSpec([None], tf.string, "input_tensor")}
    pixels = {"input_tensor": tf.TensorSpec([None, None, None, 3], tf.uint8, "input_tensor")}
    assert inputs == {"serving_default": pixels, "encoded_image": strings, "tf_example": strings}
    for signature in signatures.values():
        outputs = signature.structured_outputs.items()
        assert {name: (spec.dtype, spec.shape.as_list()) for name, spec in outputs} == {
            "detection_boxes": (tf.float32, [None, MAX_DETECTIONS, 4]),
            "detection_scores": (tf.float32, [None, MAX_DETECTIONS]),
            "detection_classes": (tf.float32, [None, MAX_DETECTIONS]),
            "detection_class_names": (tf.string, [None, MAX_DETECTIONS]),
            "num_detections": (tf.float32, [None]),
        }


def test_boxes_are_normalized_and_classes_are_label_map_ids(call_signature, model_detector):
    (expected,) = model_detector.detect([create_image()])
    outputs = call_signature("serving_default", [create_image()])
    assert outputs.pop("num_detections") == [len(expected)] != [0]
    outputs = {name: rows[0, : len(expected)] for name, rows in outputs.items()}
    pixel_boxes = outputs["detection_boxes"][:, [1, 0, 3, 2]] * [72, 48, 72, 48]
    np.testing.assert_allclose(pixel_boxes, expected.boxes, atol=0.01)
    assert [name.decode() for name in outputs["detection_class_names"]] == expected.labels
    expected_ids = [CLASS_IDS[CLASS_NAMES.index(label)] for label in expected.labels]
    assert outputs["detection_classes"].tolist() == expected_ids


def test_class_names_follow_ids_and_padding_is_empty(model):
    outputs = add_class_names(model, {"detection_classes": tf.constant([[30.0, 7, 1, 0]])})
    names = [name.decode() for name in outputs["detection_class_names"].numpy()[0]]
    assert names == ["кіт", "cat", 'the "dog"', ""]


def test_loaded_model_is_callable(export_detector, call_signature):
    images = create_image()[None]
    expected = call_signature("serving_default", images)
    detect = export_detector.saved_model
    for actual in (detect(images), detect(input_tensor=tf.constant(images))):
        assert actual.keys() == expected.keys()
        assert_row_equal(actual, 0, expected)


def test_result_is_independent_of_batch(call_signature):
    sizes = np.random.default_rng(0).integers(20, 160, (3, 2)).tolist()
    images = [create_image(seed, *size) for seed, size in enumerate(sizes)]
    files = [
        encode_image(images[0]),
        encode_image(images[1], "BMP"),
        encode_image(images[2], "WEBP", lossless=True),
    ]
    batches = [
        call_signature("encoded_image", files),
        call_signature("tf_example", list(map(serialize_example, files))),
    ]
    for row, rgb in enumerate(images):
        for batch in batches:
            assert_row_equal(batch, row, call_signature("serving_default", [rgb]))
    pixel_batch = call_signature("serving_default", [create_image(1), create_image(2)])
    assert_row_equal(pixel_batch, 1, call_signature("serving_default", [create_image(2)]))


def test_map_groups_runs_one_group_at_a_time():
    def describe_group(indices):
        return {"index": indices, "group_size": tf.fill(tf.shape(indices), tf.size(indices))}

    row_specs = dict.fromkeys(["index", "group_size"], tf.TensorSpec([], tf.int32))
    outputs = map_groups(describe_group, tf.constant([0, 1, 0, 2, 0]), row_specs)
    assert outputs["index"].numpy().tolist() == [0, 1, 2, 3, 4]
    assert outputs["group_size"].numpy().tolist() == [3, 1, 3, 1, 3]


@pytest.mark.parametrize(
    "signature, values",
    [("serving_default", np.zeros((0, 8, 8, 3))), ("encoded_image", []), ("tf_example", [])],
)
def test_empty_batch_gives_empty_outputs(call_signature, signature, values):
    outputs = call_signature(signature, values)
    assert outputs["detection_boxes"].shape == (0, MAX_DETECTIONS, 4)
    assert outputs["detection_class_names"].shape == (0, MAX_DETECTIONS)


@pytest.mark.parametrize(
    "signature, values",
    [("serving_default", np.zeros((1025, 1, 1, 3))), ("encoded_image", [b""] * 1025)],
)
def test_batch_above_limit_is_rejected(call_signature, signature, values):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"at most 1024 images.*1025"):
        call_signature(signature, values)


@pytest.mark.parametrize("shape", [(1, 8, 9, 4), (1, 8, 9, 1), (8, 9, 3), (1, 0, 9, 3)])
def test_invalid_shape_is_named(export_detector, call_signature, shape):
    images = np.zeros(shape, np.uint8)
    message = rf"\[batch, height, width, 3\].*\[{' '.join(map(str, shape))}\]"
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        call_signature("serving_default", images)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        export_detector.saved_model(images)


@pytest.mark.parametrize("byte_order", "<>")
def test_encoded_image_applies_exif_orientation(call_signature, byte_order):
    # JPEG encodes flat 8x8 blocks identically in each orientation.
    upright = create_image(height=6, width=9).repeat(8, axis=0).repeat(8, axis=1)
    files = [
        encode_image(
            to_stored_pixels(upright, orientation),
            "JPEG",
            exif=create_exif(orientation, byte_order),
            subsampling=0,
        )
        for orientation in range(1, 9)
    ]
    batch = call_signature("encoded_image", files)
    expected = call_signature("encoded_image", [encode_image(upright, "JPEG", subsampling=0)])
    for row in range(8):
        assert_row_equal(batch, row, expected)


def test_tf_example_ignores_exif_orientation(call_signature):
    example = serialize_example(encode_image(create_image(), exif=create_exif(6)))
    expected = call_signature("serving_default", [create_image()])
    assert_row_equal(call_signature("tf_example", [example]), 0, expected)


def test_16_bit_png_is_stretched_as_in_detect(call_signature, model_detector):
    pixels = 29_000 + 4 * create_image()[..., 0].astype(np.uint16)
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    (expected,) = model_detector.detect([buffer.getvalue()])
    scores = call_signature("encoded_image", [buffer.getvalue()])["detection_scores"]
    np.testing.assert_allclose(scores[0, : len(expected)], expected.scores, atol=1e-4)


@pytest.mark.parametrize(
    "signature, serialize", [("encoded_image", bytes), ("tf_example", serialize_example)]
)
def test_invalid_image_fails_only_its_request(call_signature, signature, serialize):
    valid = encode_image(create_image())
    oversized = valid[:16] + (20_000).to_bytes(4) * 2 + valid[24:]
    for invalid, message in [(b"text", "readable"), (valid[:99], "PNG"), (oversized, "more than")]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            call_signature(signature, [serialize(valid), serialize(invalid)])
    expected = call_signature("serving_default", [create_image()])
    assert_row_equal(call_signature(signature, [serialize(valid)]), 0, expected)


@pytest.mark.parametrize("size", [(1, 1), (1, 3000), (3000, 2)])
def test_extreme_sizes_give_valid_boxes(call_signature, size):
    outputs = call_signature("encoded_image", [encode_image(create_image(0, *size))])
    boxes = outputs["detection_boxes"]
    assert ((boxes >= 0) & (boxes <= 1)).all() and (boxes[..., :2] <= boxes[..., 2:]).all()


def test_concurrent_calls_match_sequential_calls(call_signature):
    files = [encode_image(create_image(seed, 40 + 10 * seed)) for seed in range(4)]
    expected = [call_signature("encoded_image", [encoded]) for encoded in files]
    with ThreadPoolExecutor(8) as pool:
        actual = pool.map(lambda encoded: call_signature("encoded_image", [encoded]), files * 6)
    for actual_outputs, expected_outputs in zip(actual, expected * 6, strict=True):
        assert_row_equal(actual_outputs, 0, expected_outputs)
