"""`read_dataset` and `write_dataset`, which `evaluate` and `detect` use."""

import subprocess
import sys

import numpy as np
import pytest
import yaml
from pycocotools.coco import COCO

from data_prep import WRITABLE_FORMATS, is_annotation_source, read_dataset, write_dataset
from tests.data_prep.sources import (
    DOG_BOX,
    add_sample,
    add_voc_layout,
    format_voc_xml,
    list_objects,
    prepare_and_read,
    write_file,
    write_image,
)
from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.rle import encode_mask
from tfrcnn.utils.errors import DataError, InputError

CLASS_NAMES, CLASS_IDS = ["no", "a <b>: кот", "unused"], [3, 5, 9]


def test_dataset_equals_records_for_rotated_images(source):
    write_file(source / "train/a.xml", format_voc_xml())
    write_image(source / "train/a.jpg", orientation=6)  # shows that boxes are on stored pixels
    write_file(source / "val/b.xml", format_voc_xml())
    write_image(source / "val/b.jpg", orientation=3)
    _, records = prepare_and_read(source)
    dataset = read_dataset(source, "val")
    assert list_objects(dataset) == {"b": [("dog", 30, 20, 50, 35)]}
    assert list_objects(records)["b"] == list_objects(dataset)["b"]
    assert dataset.read_image(0) == records.read_image(1)


def test_dataset_needs_no_images_and_no_tensorflow(source):
    write_file(source / "val/Annotations/a.b.xml", format_voc_xml(size=None))
    dataset = read_dataset(source, "val")
    [annotation] = dataset.annotations
    assert (annotation.filename, annotation.image_id) == ("val/a.b", "a.b")
    assert annotation.boxes.tolist() == [DOG_BOX] and not dataset.has_images
    with pytest.raises(DataError, match="a.b.xml: no image"):
        dataset.read_image(0)
    code = (
        "import sys, data_prep; data_prep.read_dataset(sys.argv[1], 'val');"
        "assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, source], check=True)


def test_only_errors_in_requested_splits_are_raised(source):
    add_voc_layout(source, "abc", train="a\nb", val="c\nlost")
    write_file(source / "Annotations/a.xml", "<annotation>")
    assert len(read_dataset(source, "val")) == 1
    with pytest.raises(DataError, match="a.xml: invalid XML"):
        read_dataset(source, "train")
    with pytest.raises(DataError, match="no split 'test'"):
        read_dataset(source, "test")


def test_annotation_sources_are_distinguished_from_records(source, tmp_path):
    add_sample(source, "a")
    prepare_and_read(source)
    records = tmp_path / "records"
    assert all(map(is_annotation_source, [source, source / "a.xml", tmp_path]))
    assert not any(map(is_annotation_source, [records, *records.glob("*.tfrecord"), "gs://a/b"]))


def create_labeled_image(directory, name, boxes, size=(40, 60), **options):
    classes = np.arange(len(boxes), dtype=np.int32) % 2 + 1
    flags = np.zeros(len(boxes), bool)
    annotation = Annotation(
        "", name, *size, np.float32(boxes).reshape(-1, 4), classes, flags, flags
    )
    return name, write_image(directory / name, **options), annotation, None


@pytest.mark.parametrize("format_name", WRITABLE_FORMATS)
def test_written_dataset_reads_back_to_same_boxes(source, tmp_path, format_name):
    rng, originals = np.random.default_rng(0), tmp_path / "originals"
    corners = rng.uniform(0, 18, (20, 2)).round(2)
    boxes = np.hstack([corners, corners + rng.uniform(1, 20, (20, 2)).round(2)])
    labeled_images = {
        "day1_a": create_labeled_image(originals, "day1/a.jpg", boxes),
        "day2_A": create_labeled_image(originals, "day2/A.jpg", [[0, 0, 40, 60]]),
        "classes_2": create_labeled_image(originals, "classes.bmp", [], image_format="BMP"),
        "_b 1": create_labeled_image(originals, "#b 1.jpg", boxes, (60, 40), orientation=6),
    }
    paths = write_dataset(source, format_name, labeled_images.values(), CLASS_NAMES, CLASS_IDS)
    assert [path.name for path in paths] == [
        "day1_a.jpg",
        "day2_A.jpg",
        "classes_2.png",
        "_b 1.jpg",
    ]
    write_file(source / "review_order.csv", "image,uncertainty\nday1_a.jpg,0.5\n")

    summary, records = prepare_and_read(source)
    assert records.class_names == tuple(CLASS_NAMES) and len(records) == len(labeled_images)
    assert "no split was given" in summary and "Left out" not in summary
    for actual in records.annotations:
        expected = labeled_images[actual.image_id][2]
        np.testing.assert_allclose(actual.boxes, expected.boxes, atol=1e-4)
        assert actual.classes.tolist() == expected.classes.tolist()
    with pytest.raises(InputError, match="would be replaced"):
        write_dataset(source, format_name, labeled_images.values(), CLASS_NAMES)


def test_written_coco_opens_in_pycocotools_with_ids_and_masks(source, tmp_path):
    mask = np.zeros((40, 60), bool)
    mask[5:20, 10:30] = True
    *labeled_image, _ = create_labeled_image(tmp_path, "a.jpg", [DOG_BOX])
    write_dataset(source, "coco", [(*labeled_image, [encode_mask(mask)])], CLASS_NAMES, CLASS_IDS)
    coco = COCO(source / "annotations/instances_default.json")
    [annotation] = coco.anns.values()
    assert [annotation[key] for key in ("category_id", "bbox", "area")] == [3, [10, 5, 20, 15], 300]
    np.testing.assert_array_equal(coco.annToMask(annotation), mask)


def test_written_yolo_has_ultralytics_layout(source, tmp_path):
    write_dataset(source, "yolo", [create_labeled_image(tmp_path, "a.jpg", [DOG_BOX])], CLASS_NAMES)
    config = yaml.safe_load((source / "data.yaml").read_text("utf-8"))
    assert config["names"] == dict(enumerate(CLASS_NAMES))
    assert (source / config["train"] / "a.jpg").exists() and config["val"]
    assert np.loadtxt(source / "labels/train/a.txt") == pytest.approx(
        [0, 1 / 3, 0.3125, 1 / 3, 0.375]
    )
