"""The labeling loop: detect, write annotations, prepare, fine-tune."""

import csv
from pathlib import Path

import numpy as np
import pytest

import tfrcnn
from tests.images import create_exif, encode_image, to_stored_pixels
from tests.inference.fakes import ColorDetector, draw_rectangles
from tests.shared_data import shared_data
from tfrcnn.checkpoint.model_directory import read_model
from tfrcnn.data.records.reader import open_records
from tfrcnn.structures.boxes import swap_box_axes
from tfrcnn.structures.rle import decode_mask

FORMATS = ["voc", "coco", "yolo"]
BOX = [0, 6, 30, 48]


@pytest.fixture
def photos(tmp_path):
    images = {
        "certain.png": draw_rectangles(red=(BOX, 1.0), blue=([40, 2, 72, 20], 0.95)),
        "day2/rotated.png": draw_rectangles(blue=(BOX, 0.7)),
        "empty.png": draw_rectangles(),
        "missed.png": draw_rectangles(green=(BOX, 0.45)),
    }
    (tmp_path / "photos/day2").mkdir(parents=True)
    for name, rgb in images.items():
        orientation = 3 if "rotated" in name else 1
        file = encode_image(to_stored_pixels(rgb, orientation), exif=create_exif(orientation))
        (tmp_path / "photos" / name).write_bytes(file)
    return tmp_path / "photos"


def prepare_records(source):
    """Returns the records of all images in `source`."""
    output = source.with_name(f"{source.name}_records")
    tfrcnn.prepare(source, output, val_share=0)
    return open_records(output, "train")


def assert_same_objects(records, detections_by_path, tolerance):
    assert len(records.annotations) == len(detections_by_path)
    for path, expected in detections_by_path.items():
        (actual,) = [row for row in records.annotations if Path(path).stem in row.filename]
        assert [records.class_names[index - 1] for index in actual.classes] == expected.labels
        np.testing.assert_allclose(swap_box_axes(actual.boxes), expected.boxes, atol=tolerance)


@pytest.mark.parametrize("annotation_format", FORMATS)
def test_prepare_reads_the_written_boxes(photos, tmp_path, annotation_format):
    directory = tmp_path / "labels"
    results = tfrcnn.detect(
        ColorDetector(), photos, write_annotations=directory, annotation_format=annotation_format
    )
    assert_same_objects(prepare_records(directory), results.detections, tolerance=0.01)


def test_coco_keeps_the_masks(photos, tmp_path):
    directory = tmp_path / "labels"
    results = tfrcnn.detect(
        ColorDetector(with_masks=True),
        photos / "certain.png",
        write_annotations=directory,
        annotation_format="coco",
    )
    (expected,) = results.detections.values()
    actual = list(map(decode_mask, prepare_records(directory).read_masks(0)))
    np.testing.assert_array_equal(actual, expected.masks)


def test_uncertain_images_are_listed_first(run_detect, photos, capsys):
    assert run_detect("--write_annotations", "labels", photos) == 0
    with open("labels/review_order.csv", newline="") as file:
        paths = [Path("labels", row["image"]) for row in csv.DictReader(file)]
    assert all(path.is_file() for path in paths)
    assert [path.stem.split("_")[-1] for path in paths] == ["missed", "rotated", "certain", "empty"]
    assert "missed" in capsys.readouterr().err


def test_rerun_keeps_corrected_labels(run_detect, photos, capsys):
    assert run_detect("--write_annotations", "labels", photos) == 0
    label_path = next(Path("labels").rglob("*.xml"))
    label_path.write_text("corrected")
    assert run_detect("--write_annotations", "labels", photos) == 1
    assert "never overwritten" in capsys.readouterr().err
    assert label_path.read_text() == "corrected"


def test_detector_without_class_list_writes_the_detected_classes(photos, tmp_path):
    class UnlistedDetector(ColorDetector):
        class_names = class_ids = None

        def _detect_batch(self, images):
            return ColorDetector()._detect_batch(images)

    directory = tmp_path / "labels"
    tfrcnn.detect(UnlistedDetector(), photos, write_annotations=directory, annotation_format="coco")
    records = prepare_records(directory)
    assert (records.class_names, records.class_ids) == (("red", "blue"), (1, 7))


def test_loop_on_real_images(tmp_path):
    paths = sorted(shared_data("voc2007/JPEGImages").iterdir())[:4]
    detector = tfrcnn.load()
    for annotation_format in FORMATS:
        directory = tmp_path / annotation_format
        results = tfrcnn.detect(
            detector, paths, write_annotations=directory, annotation_format=annotation_format
        )
        assert sum(map(len, results.detections.values())) >= 3
        assert_same_objects(prepare_records(directory), results.detections, tolerance=0.51)

    overrides = {
        "train.steps": 1,
        "train.batch_size": 1,
        "head.samples": 8,
        "precision": "float32",
        "image.min_size": 64,
        "image.max_size": 96,
        "augment.scales": [1],
    }
    config = tfrcnn.load_config("faster_rcnn_small", overrides)
    tfrcnn.train(config, tmp_path / "yolo_records", tmp_path / "run", init_from="voc")
    _, metadata = read_model(tmp_path / "run", with_weights=False)
    assert tuple(metadata["class_names"]) == detector.class_names
