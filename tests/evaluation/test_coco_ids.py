import json

import pytest

import tfrcnn
from tests.evaluation.cases import (
    create_annotation,
    write_coco_dataset,
    write_json,
    write_records,
    write_voc_annotations,
)
from tfrcnn.utils.errors import DataError

BBOX = [10, 20, 30, 40]


def create_results(image_ids, category_ids):
    return [
        {"image_id": image_id, "category_id": category_id, "bbox": BBOX, "score": 0.1}
        for image_id, category_id in zip(image_ids, category_ids, strict=True)
    ]


@pytest.fixture
def voc(tmp_path):
    """Three images, a to c, with one object each of the classes apple, banana and cherry."""
    names = {"a": "apple", "b": "banana", "c": "cherry"}
    objects = {image_id: [(name, [11, 21, 40, 60])] for image_id, name in names.items()}
    return write_voc_annotations(tmp_path / "voc", objects)


@pytest.mark.parametrize("is_prepared", [False, True])
def test_coco_ids_of_data_take_precedence_over_file_names(tmp_path, is_prepared):
    results = create_results([0, 1, 2], [2, 3, 2])
    file_names, categories = {0: "1.jpg", 1: "2.jpg", 2: "0.jpg"}, {2: "b", 3: "a", 7: "c"}
    data = write_coco_dataset(tmp_path / "source", file_names, categories, results).parent
    if is_prepared:
        tfrcnn.prepare(data, data := tmp_path / "records")
    detections, output = write_json(tmp_path / "results.json", results), tmp_path / "out.json"
    assert tfrcnn.evaluate(data, detections=detections, coco_path=output).map == 1
    written = json.loads(output.read_text())
    assert [{key: row[key] for key in results[0]} for row in written] == results


def test_colliding_coco_ids_are_replaced_by_names(tmp_path):
    annotations = [create_annotation(image_id=name, coco_id=1) for name in "ab"]
    records = write_records(tmp_path / "records", annotations)
    detections = write_json(tmp_path / "results.json", create_results("ab", [1, 1]))
    tfrcnn.evaluate(records, detections=detections, coco_path=tmp_path / "out.json")
    assert [row["image_id"] for row in json.loads((tmp_path / "out.json").read_text())] == [*"ab"]


def test_category_ids_follow_label_map_with_gaps(tmp_path):
    annotations = [create_annotation(("dog", [10, 20, 40, 60]))]
    records = write_records(tmp_path / "records", annotations, class_ids=[1, 3, 8])
    detections = write_json(tmp_path / "results.json", create_results(["a"], [3]))
    assert tfrcnn.evaluate(records, detections=detections).classes["dog"] == 1


def test_category_ids_from_zero_are_recognized(voc, tmp_path, caplog):
    detections = write_json(tmp_path / "results.json", create_results("abc", [0, 1, 2]))
    assert tfrcnn.evaluate(voc, detections=detections).map == 1
    assert "class indices from 0" in caplog.text


def test_category_ids_that_contradict_boxes_are_rejected(voc, tmp_path):
    detections = write_json(tmp_path / "results.json", create_results("bc", [1, 2]))
    with pytest.raises(DataError, match="ambiguous.* 0 of 2 .* class indices from 0, 2"):
        tfrcnn.evaluate(voc, detections=detections)


def test_coco_document_defines_its_own_ids(voc, tmp_path):
    document = {
        "images": [{"id": 5, "file_name": "b.jpg"}, {"id": 6, "file_name": "unused.jpg"}],
        "categories": [{"id": 1, "name": "Banana"}],
        "annotations": create_results([5], [1]),
    }
    evaluation = tfrcnn.evaluate(voc, detections=write_json(tmp_path / "results.json", document))
    assert evaluation.classes == {"apple": 0, "banana": 1, "cherry": 0}


def test_coco_annotations_file_defines_ids_for_reading_and_writing(voc, tmp_path):
    document = {
        "images": [{"id": 7 - n, "file_name": f"x/{stem}.jpg"} for n, stem in enumerate("abc")],
        "categories": [{"id": 0, "name": "Cherry"}, {"id": 5, "name": "apple"}],
    }
    [result] = create_results([5], [0])
    evaluation = tfrcnn.evaluate(
        voc,
        detections=write_json(tmp_path / "results.json", [result]),
        coco_annotations=write_json(tmp_path / "instances.json", document),
        coco_path=tmp_path / "out.json",
    )
    assert evaluation.classes == {"apple": 0, "banana": 0, "cherry": 1}
    assert json.loads((tmp_path / "out.json").read_text()) == [result | {"category_name": "cherry"}]
