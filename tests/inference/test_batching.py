import logging

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfrcnn
from tests.tiny import tiny_config, tiny_model
from tfrcnn.data.records.reader import open_records
from tfrcnn.inference import batching
from tfrcnn.inference.model_detector import create_model_detector
from tfrcnn.training.validation import Validator

# With these, every landscape is padded to 64 x 96 and every portrait to 96 x 64.
SIZES = [(100, 150), (150, 100), (90, 130), (300, 420), (128, 192)] * 2 + [(64, 96)] * 3


def draw_images(sizes):
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]


def assert_same_detections(actual, expected):
    for result, reference in zip(actual, expected, strict=True):
        assert len(reference) and result.labels == reference.labels
        assert (result.height, result.width) == (reference.height, reference.width)
        assert_allclose(result.boxes, reference.boxes, atol=0.02)
        assert_allclose(result.scores, reference.scores, atol=1e-4)


@pytest.fixture(scope="module")
def model():
    return tiny_model({"train.xla": True})


def test_compiled_batches_equal_uncompiled_single_images(model, caplog):
    images, detector = draw_images(SIZES), create_model_detector(model)
    with caplog.at_level(logging.INFO, "tfrcnn"):
        actual = detector.detect(images)
    expected = create_model_detector(tiny_model(), in_place=True).detect(images)
    assert_same_detections(actual, expected)
    assert_allclose(actual[0].proposals, expected[0].proposals, atol=0.02)
    assert "Compiling inference for batches of 8 x 64 x 96, 8 x 96 x 64." in caplog.text

    assert_same_detections(detector.detect(images[2:3]), actual[2:3])
    assert detector.runner.compiled_shapes == {(8, (64, 96)), (8, (96, 64))}


def test_compiled_validation_reads_current_weights(model, shapes):
    records = open_records(shapes, "val")
    validator = Validator(model, records, tf.distribute.OneDeviceStrategy("CPU:0"))
    scores = validator.detect()[0].scores
    compile_seconds = validator.compile_seconds
    bias = model.roi_heads.box_head.scores.bias
    bias.assign_add([1, 0, 0])
    try:
        assert validator.detect()[0].scores[0] < scores[0]
    finally:
        bias.assign_sub([1, 0, 0])
    assert validator.compile_seconds == compile_seconds > 0


class EchoModel:
    """Returns each image's resized extent as its box, and its proposals as they arrive."""

    def __init__(self, config):
        self.config = config

    def detect_padded(self, images, sizes, proposals, dtype):
        boxes = tf.cast(tf.concat([0 * sizes, sizes], axis=1)[:, None], tf.float32)
        padded_sizes = 0 * sizes + tf.shape(images)[1:3]
        return {"boxes": boxes, "proposals": proposals, "padded_size": padded_sizes}


@pytest.mark.parametrize("preset", ["small", "vgg16", "resnet50_fpn"])
def test_all_images_fit_in_four_padded_sizes(preset):
    runner = batching.BatchedRunner(EchoModel(tfrcnn.load_config(f"faster_rcnn_{preset}")), None)
    sizes = [(1, 90), (90, 1), (30, 30), (30, 40), (40, 30), (30, 41), (41, 30), (20, 60)]
    proposals = np.float32([[0, 0, 1, 1]])
    outputs = runner.run([batching.Input(image, proposals) for image in draw_images(sizes)])
    assert len({tuple(row["padded_size"]) for row in outputs}) == 4
    assert_allclose([row["boxes"][0, 2:] for row in outputs], sizes, rtol=1e-6)
    assert_allclose([row["proposals"][0] for row in outputs], [proposals[0]] * 8, rtol=1e-6)
    assert_array_equal([row["proposals"][1:] for row in outputs], 0)


@pytest.mark.parametrize(
    "xla, expected_count, call_count, expected_shapes",
    [
        ("auto", 5, 3, set()),
        ("auto", 6, 1, {(1, (64, 96))}),
        ("auto", 0, 6, {(1, (64, 96))}),
        (False, 100, 6, set()),
    ],
)
def test_only_a_large_job_compiles(monkeypatch, xla, expected_count, call_count, expected_shapes):
    monkeypatch.setattr(batching, "MIN_IMAGES_TO_COMPILE", 6)
    runner = batching.BatchedRunner(EchoModel(tiny_config({"train.xla": xla})), None)
    runner.expect_images(expected_count)
    for image in draw_images([(40, 60)] * call_count):
        runner.run([batching.Input(image)])
    assert runner.compiled_shapes == expected_shapes
