import json
import re
from collections import Counter

import numpy as np
import pytest
from pycocotools.coco import COCO

from data_prep import read_dataset
from tests.data_prep.sources import list_objects
from tests.shared_data import shared_data
from tfrcnn import prepare
from tfrcnn.data.records.reader import open_records
from tfrcnn.utils.errors import InputError


def prepare_shared_data(name, tmp_path):
    summary = prepare(shared_data(name), tmp_path / "records")
    return open_records(summary.output, list(summary.splits))


def parse_objects(path):
    """Read with regular expressions, to be independent of the parser."""
    text = re.sub(r"(?s)<part>.*?</part>", "", path.read_text(encoding="utf-8"))
    for element in re.findall(r"(?s)<object>.*?</object>", text):
        name, *box = (
            re.search(f"<{tag}>(.*?)<", element)[1]
            for tag in ("name", "ymin", "xmin", "ymax", "xmax")
        )
        yield name, (np.array(box, float) - [1, 1, 0, 0]).clip(0), "<difficult>1" in element


@pytest.mark.parametrize(
    ("name", "images"),
    [
        ("voc2007", 3300),
        ("bccd", 364),
        ("user_sets/labelimg_fruit", 14),
        ("user_sets/labelimg_empty", 7),
        ("user_sets/cvat_cyrillic", 18),
        ("user_sets/voc2012_parts", 4),
    ],
)
def test_voc_boxes_match_independent_parser(name, images, tmp_path):
    records = prepare_shared_data(name, tmp_path)
    paths = {path.stem: path for path in shared_data(name).rglob("*.xml")}
    assert len(records) == len(paths) == images
    for annotation in records.annotations:
        expected = list(parse_objects(paths[annotation.image_id]))
        assert [records.class_names[class_index - 1] for class_index in annotation.classes] == [
            row[0] for row in expected
        ]
        assert annotation.difficult.tolist() == [row[2] for row in expected]
        assert np.allclose(annotation.boxes, np.reshape([row[1] for row in expected], (-1, 4)))


def test_boxes_on_stored_pixels_are_made_upright(tmp_path):
    records = prepare_shared_data("user_sets/labelimg_exif", tmp_path)
    boxes = {annotation.image_id: annotation.boxes.tolist() for annotation in records.annotations}
    assert len(boxes) == 8
    assert boxes["IMG_1922"] == [[839, 3024 - 2140, 2585, 3024 - 942]]  # orientation 6
    assert boxes["IMG_2806"] == [[4032 - 4031, 729, 4032 - 603, 2981]]  # 8
    assert boxes["IMG_2094"] == [[960 - 902, 1280 - 1184, 960 - 74, 1280 - 322]]  # 3


def test_coco_boxes_match_annotation_file(tmp_path):
    records = prepare_shared_data("coco12", tmp_path)
    document = json.loads(shared_data("coco12/annotations/instances_train2017.json").read_text())
    names = {category["id"]: category["name"] for category in document["categories"]}
    assert (len(records), records.class_names) == (12, tuple(names.values()))
    assert Counter(
        (
            int(annotation.image_id),
            records.class_names[class_index - 1],
            round(float(box[1]), 2),
            crowd,
        )
        for annotation in records.annotations
        for class_index, box, crowd in zip(
            annotation.classes, annotation.boxes, annotation.crowd, strict=True
        )
    ) == Counter(
        (entry["image_id"], names[entry["category_id"]], entry["bbox"][0], entry["iscrowd"])
        for entry in document["annotations"]
    )


@pytest.mark.parametrize(("encoding", "cause"), [(None, "--encoding"), ("gbk", "no image")])
def test_gbk_without_images(tmp_path, encoding, cause):
    with pytest.raises(InputError, match=cause):
        prepare(shared_data("user_sets/gbk_xml_only"), tmp_path / "records", encoding=encoding)


def test_yolo_labels_match_voc_labels_of_same_images():
    actual = list_objects(read_dataset(shared_data("user_sets/yolo_aerial"), ["train", "val"]))
    expected = list_objects(read_dataset(shared_data("aerial"), ["train", "val"]))
    assert len(actual) == 16
    for stem, objects in actual.items():
        voc_names = {name.casefold() for name, *_ in expected[stem]}
        boxes = [box for name, *box in objects if name.casefold() in voc_names]
        np.testing.assert_allclose(boxes, [box for _, *box in expected[stem]], atol=1)


@pytest.mark.parametrize(("name", "split"), [("coco12", "train"), ("nuclei", "val")])
def test_masks_match_pycocotools(name, split):
    dataset = read_dataset(shared_data(name), split)
    coco = COCO(*shared_data(name).glob(f"annotations/instances_{split}*.json"))
    for index, annotation in enumerate(dataset.annotations):
        masks = [coco.annToRLE(entry)["counts"] for entry in coco.imgToAnns[annotation.coco_id]]
        expected = [mask if isinstance(mask, str) else mask.decode() for mask in masks]
        assert [mask["counts"] for mask in dataset.read_masks(index)] == expected
