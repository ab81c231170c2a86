import json

import pytest

from tests.data_prep.sources import (
    create_noise_image,
    encode_image,
    get_prepare_error,
    prepare_and_read,
    prepare_split_ids,
    write_file,
)
from tfrcnn import prepare

CATEGORIES = [{"id": 90, "name": "brush"}, {"id": 0, "name": "all"}, {"id": 3, "name": "car"}]
CAR = {"id": 1, "image_id": 0, "category_id": 3, "bbox": [10, 5, 20.5, 15], "iscrowd": 0}


def add_coco(path, directory, stems, annotations=(CAR,), **changes):
    images = [
        {"id": index, "file_name": f"{stem}.jpg", "width": 60, "height": 40}
        for index, stem in enumerate(stems)
    ]
    for stem in stems:
        write_file(directory / f"{stem}.jpg", encode_image(create_noise_image(directory / stem)))
    document = {"images": images, "categories": CATEGORIES, "annotations": annotations}
    return write_file(path, json.dumps(document | changes))


def test_reads_boxes_crowds_and_images_without_objects(source):
    crowd = {"image_id": "0", "category_id": 90, "bbox": [0, 0, 60, 9], "iscrowd": 1}
    flat = CAR | {"bbox": [3, 3, 5, 0]}
    add_coco(source / "train.json", source / "images", "ab", [CAR, crowd, flat])
    summary, records = prepare_and_read(source)
    full, empty = records.annotations
    assert records.class_names == ("car", "brush")
    assert full.boxes.tolist() == [[5, 10, 20, 30.5], [0, 0, 9, 60]]
    assert (full.classes.tolist(), full.crowd.tolist()) == ([1, 2], [False, True])
    assert empty.boxes.shape == (0, 4)
    assert "no area" in summary


def test_reads_official_layout_from_directory_or_file(source, tmp_path):
    add_coco(source / "annotations/instances_train2017.json", source / "train2017", "ab")
    val = add_coco(source / "annotations/instances_val2017.json", source / "val2017", "a")
    write_file(source / "annotations/captions_val2017.json", '{"images": []}')
    assert prepare_split_ids(source) == {
        "train": ["b", "train2017/a.jpg"],
        "val": ["val2017/a.jpg"],
    }
    assert list(prepare(val, tmp_path / "one").splits) == ["val"]


def test_reads_roboflow_layout(source):
    for directory in ("train", "valid"):
        add_coco(source / directory / "_annotations.coco.json", source / directory, ["a"])
    assert prepare_split_ids(source) == {"train": ["train/a.jpg"], "val": ["valid/a.jpg"]}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"annotations": [CAR | {"category_id": 4}]}, "category_id 4"),
        ({"annotations": [CAR | {"image_id": 7}]}, "image_id 7"),
        ({"annotations": [CAR | {"bbox": [1, 2, 3]}]}, "annotation 1: bbox"),
        ({"annotations": [CAR | {"bbox": [1, 2, 3, float("nan")]}]}, "finite"),
        ({"annotations": [CAR | {"bbox": [9, 9, -3, 4]}]}, "in pixels"),
        ({"annotations": [CAR | {"bbox": [0.1, 0.1, 0.5, 0.5]}]}, "in pixels"),
        ({"annotations": [CAR | {"bbox": [40, 20, 55, 35]}]}, "far outside"),
        ({"images": [{"id": 0, "file_name": "lost.jpg"}]}, "lost.jpg: 0 files"),
        ({"images": [{"id": 0, "file_name": "a.jpg"}] * 2}, "has id 0 too"),
        ({"images": [{"id": 0}]}, "file_name"),
        ({"categories": [*CATEGORIES, {"id": 3, "name": "bus"}]}, "two categories"),
    ],
)
def test_invalid_document_error_names_file_and_cause(source, changes, cause):
    add_coco(source / "boxes.json", source, "a", **changes)
    message = get_prepare_error(source)
    assert "boxes.json" in message and cause in message


def test_invalid_json_and_duplicate_annotations_are_errors(source):
    add_coco(source / "train.json", source, "a")
    add_coco(source / "train_fixed.json", source, "a")
    write_file(source / "val.json", '{"images": [')
    message = get_prepare_error(source)
    assert "val.json: invalid JSON" in message and "labels it too" in message


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"rotation": 90.0}, [10, 25, 30, 35]),
        ({"rotation": 0}, [15, 20, 25, 40]),
        ([], [15, 20, 25, 40]),
    ],
)
def test_cvat_rotation_gives_enclosing_box(source, attributes, expected):
    rotated = CAR | {"bbox": [20, 15, 20, 10], "attributes": attributes}
    add_coco(source / "train.json", source, "a", [rotated])
    assert prepare_and_read(source)[1].annotations[0].boxes.tolist() == [expected]
