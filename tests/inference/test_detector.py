"""The behavior that a training directory, an export and a server share."""

import io
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

import tfrcnn
from tests.images import (
    assert_same_detections,
    create_exif,
    create_image,
    encode_image,
    to_stored_pixels,
)
from tests.inference.fakes import ColorDetector, draw_rectangles
from tfrcnn.data.records import tfrecord
from tfrcnn.data.records.reader import open_records
from tfrcnn.data.records.schema import serialize_example
from tfrcnn.structures.annotation import Annotation

VERSION_1 = Path(__file__).parents[1] / "compatibility/version_1"


@pytest.fixture(params=["checkpoint", "export", "client"])
def detector(request):
    return request.getfixturevalue(request.param)


def test_all_source_types_give_results_in_order(detector, checkpoint, tmp_path):
    images = [create_image(seed, 40 + 9 * seed, 90 - 7 * seed) for seed in range(6)]
    (tmp_path / "a.tif").write_bytes(encode_image(images[1], "TIFF"))
    for index in (2, 3):
        rotated = encode_image(to_stored_pixels(images[index], 6), exif=create_exif(6))
        (tmp_path / f"{index}.jpg").write_bytes(rotated)
    with Image.open(tmp_path / "3.jpg") as pil_image:
        sources = [images[0], tmp_path / "a.tif", str(tmp_path / "2.jpg"), pil_image]
        results = detector.detect([*sources, *map(encode_image, images[4:])])
    for actual, rgb in zip(results, images, strict=True):
        assert (actual.height, actual.width) == rgb.shape[:2]
        assert_same_detections(actual, checkpoint.detect([rgb])[0])
        assert [checkpoint.class_names[number - 1] for number in actual.class_ids] == actual.labels


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "YCbCr", "HSV", "I", "F"])
def test_pil_image_of_any_mode(mode):
    image = Image.fromarray(draw_rectangles(green=([8, 8, 40, 32], 1.0))).convert(mode)
    (detections,) = ColorDetector().detect([image], classes=["green"])
    np.testing.assert_allclose(detections.boxes, [[8, 8, 40, 32]], atol=1)


@pytest.mark.parametrize("tag", [{"exif": create_exif(8)}, {"xmp": b'<a tiff:Orientation="8"/>'}])
def test_rotated_jpeg(detector, checkpoint, tag):
    file = encode_image(create_image(), "JPEG", **tag)
    (actual,) = detector.detect([file])
    assert (actual.width, actual.height) == (48, 72)
    assert_same_detections(actual, checkpoint.detect([file])[0])


@pytest.mark.parametrize("file_format", ["PNG", "TIFF"])
def test_narrow_range_16_bit_image_keeps_its_contrast(detector, checkpoint, file_format):
    gray = create_image()[..., 0]
    gray[:4], gray[-4:] = 0, 255
    buffer = io.BytesIO()
    Image.fromarray(29_000 + 4 * gray.astype(np.uint16)).save(buffer, file_format)
    (expected,) = checkpoint.detect([Image.fromarray(gray)])
    assert_same_detections(detector.detect([buffer.getvalue()])[0], expected)


@pytest.mark.parametrize("name", ["run", "export"])
def test_version_1_model_keeps_the_high_byte_of_16_bit_images(name):
    path = VERSION_1 / "image_16_bit.png"
    high_bytes = Image.fromarray((np.asarray(Image.open(path)) >> 8).astype(np.uint8))
    assert_same_detections(*tfrcnn.load(VERSION_1 / name).detect([path, high_bytes]))


def test_records_are_read_without_exif_orientation(detector, checkpoint, tmp_path):
    flags = np.zeros(1, bool)
    boxes, classes = np.array([[1, 2, 30, 40]]), np.array([1])
    annotation = Annotation("a", "a", 48, 72, boxes, classes, flags, flags)
    file = encode_image(create_image(), "JPEG", exif=create_exif(6))
    record = tfrecord.frame_record(serialize_example(annotation, file, ["cat"]))
    (tmp_path / "val-00000-of-00001.tfrecord").write_bytes(record)
    (actual,) = detector.detect_records(open_records(tmp_path, "val"))
    assert_same_detections(actual, checkpoint.detect([encode_image(create_image(), "JPEG")])[0])
    assert (actual.proposals is not None) == (detector is checkpoint)


def test_unreadable_image_does_not_affect_its_batch(detector, tmp_path):
    images = [create_image(1), b"text", tmp_path / "absent.jpg", create_image(2), create_image(3)]
    outcomes = list(detector.attempt(images))
    assert "images[1]: not an image" in str(outcomes[1])
    assert "absent.jpg: No such file" in str(outcomes[2])
    for index in (0, 3, 4):
        assert_same_detections(outcomes[index][1], detector.detect([images[index]])[0])
    with pytest.raises(tfrcnn.InputError, match="not an image"):
        detector.detect(images)


def test_min_score_and_classes():
    box = [8, 8, 40, 32]
    image = draw_rectangles(red=(box, 0.8), green=(box, 0.6), blue=(box, 0.4))

    def detect_labels(**options):
        return ColorDetector().detect([image], **options)[0].labels

    assert detect_labels() == ["red", "green", "blue"]
    assert detect_labels(min_score=0.6) == ["red", "green"]
    assert detect_labels(min_score={"red": 0.9}) == ["green"]
    assert detect_labels(min_score={"blue": 0.4}, classes=["blue", "red"]) == ["red", "blue"]
    assert ColorDetector().detect([image], min_score=1)[0].boxes.shape == (0, 4)
    assert ColorDetector().detect([]) == []
    with pytest.raises(tfrcnn.InputError, match="from 0 to 1"):
        detect_labels(min_score=50)


@pytest.mark.parametrize(("read_ahead", "max_lead"), [(False, 0), (True, 4)])
def test_endless_stream_has_bounded_read_ahead(read_ahead, max_lead):
    read_counts = itertools.count()
    frames = (create_image() for _ in read_counts)
    outcomes = ColorDetector().attempt(frames, read_ahead=read_ahead)
    assert len(list(itertools.islice(outcomes, 5))) == 5
    assert next(read_counts) <= 5 + max_lead


def test_stream_may_reuse_its_buffer():
    boxes = [[index, 8, 40, 32] for index in range(8)]
    frames = [draw_rectangles(red=(box, 1.0)) for box in boxes]
    buffer = frames[0].copy()

    def read_frames():
        for frame in frames:
            buffer[:] = frame
            yield buffer

    pages = list(map(Image.fromarray, frames[1:]))
    tiff = Image.open(
        io.BytesIO(encode_image(frames[0], "TIFF", save_all=True, append_images=pages))
    )
    for stream in (read_frames(), ImageSequence.Iterator(tiff)):
        assert [row.boxes[0].tolist() for row in ColorDetector().detect(stream)] == boxes


def test_truncated_pil_image_is_reported():
    image = Image.open(io.BytesIO(encode_image(create_image(), "JPEG")[:-200]))
    (outcome,) = ColorDetector().attempt([image])
    assert "images[0]: corrupt" in str(outcome)


def test_stream_error_is_raised_after_the_results_before_it():
    def read_frames():
        yield from [create_image()] * 5
        raise ConnectionError

    outcomes = []
    with pytest.raises(ConnectionError):
        outcomes.extend(ColorDetector().attempt(read_frames()))
    assert len(outcomes) == 5


RGB = create_image()


@pytest.mark.parametrize("array", [RGB / 255, RGB[..., 0], RGB.transpose(2, 0, 1), RGB[:0], None])
def test_array_must_be_uint8_rgb(array):
    with pytest.raises(tfrcnn.InputError, match=r"images\[0\].*uint8 RGB"):
        ColorDetector().detect([array])


@pytest.mark.parametrize("image", ["dog.jpg", RGB, Image.fromarray(RGB)])
def test_single_image_is_not_iterated(image):
    with pytest.raises(tfrcnn.InputError, match="list of images"):
        ColorDetector().detect(image)


def test_model_object_and_keras_file_match_the_directory(keras_model, checkpoint, tmp_path):
    keras_model.save(tmp_path / "model.keras")
    for source in (keras_model, tmp_path / "model.keras"):
        assert_same_detections(tfrcnn.load(source).detect([RGB])[0], checkpoint.detect([RGB])[0])


def test_options_are_rejected_where_they_have_no_effect(model_dir, version, url):
    overrides = {"detections.max_per_image": 2}
    assert len(tfrcnn.load(model_dir, overrides).detect([RGB])[0]) == 2
    for model, options, message in [
        (version, {"overrides": overrides}, "settings are fixed"),
        (url, {"overrides": overrides}, "settings are fixed"),
        (version, {"labels": "label_map.pbtxt"}, "its own class names"),
        (model_dir, {"timeout": 1}, "only a URL takes timeout"),
        (url, {"time_out": 1}, r"Received: \['time_out'\]"),
        (url, {"timeout": 0}, "timeout > 0"),
    ]:
        with pytest.raises(tfrcnn.InputError, match=message):
            tfrcnn.load(model, **options)


def test_invalid_export_is_rejected(version, tmp_path):
    def assert_rejected(message):
        with pytest.raises(tfrcnn.InputError, match=message):
            tfrcnn.load(tmp_path)

    assert_rejected("no model there")
    copy = shutil.copytree(version, tmp_path / "1")
    (copy / "saved_model.pb").write_bytes(b"truncated")
    assert_rejected("could not load it")
    (copy / "assets.extra/export.json").write_text(json.dumps({"format_version": 99}))
    assert_rejected("newer tfrcnn")
    shutil.rmtree(copy / "assets.extra")
    assert_rejected("needs its directory assets.extra")
