import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import tfrcnn
from tests.evaluation.cases import (
    CLASSES,
    HEIGHT,
    WIDTH,
    StubDetector,
    create_annotation,
    create_detections,
    create_evaluation,
    generate_case,
    run_pycocotools,
    write_coco_dataset,
    write_json,
    write_records,
)
from tests.shared_data import shared_data
from tfrcnn.data.records.reader import open_records
from tfrcnn.evaluation.metrics import score_detections
from tfrcnn.structures.masks import InstanceMasks
from tfrcnn.utils.errors import InputError

BOX, DISJOINT_BOX = [0, 0, 100, 100], [200, 200, 300, 300]
SEGM = {"metric": "coco", "iou_type": "segm"}


def create_coco_row(image_id, label, box):
    x1, y1, x2, y2 = box
    bbox = [x1, y1, x2 - x1, y2 - y1]
    return {"image_id": image_id, "category_id": CLASSES.index(label) + 1, "bbox": bbox}


def create_triangle(box):
    x1, y1, x2, y2 = box
    return {"segmentation": [[x1, y1, x2, y1, x1, y2]], "area": (x2 - x1) * (y2 - y1) / 2}


def create_masked_detections(rows):
    """Each mask is the upper left triangle of its box."""
    boxes = create_detections(*rows).boxes
    triangles = np.tile(np.tri(28, dtype=np.float32)[::-1], (len(rows), 1, 1))
    return create_detections(*rows, masks=InstanceMasks(triangles, boxes, HEIGHT, WIDTH))


def assert_equals_pycocotools(evaluation, ground_truth, results):
    expected = run_pycocotools(ground_truth, results, evaluation.iou_type)
    assert list(evaluation.coco.values()) == pytest.approx(expected, abs=1e-12)
    assert 0 < evaluation.map == pytest.approx(expected[0])


@pytest.fixture(scope="module")
def mask_case(tmp_path_factory):
    """Returns the annotation file, its records, and a detector with masks."""
    directory = tmp_path_factory.mktemp("masks")
    objects, detections = generate_case(0, flags=("", "", "", "crowd"))
    annotations = [
        create_coco_row(index, label, box) | create_triangle(box) | {"iscrowd": int(flag != "")}
        for index, rows in enumerate(objects)
        for label, box, flag in rows
    ]
    file_names = {index: f"image{index:02}.jpg" for index in range(len(objects))}
    categories = dict(enumerate(CLASSES, 1))
    path = write_coco_dataset(directory / "source", file_names, categories, annotations)
    tfrcnn.prepare(path.parent, directory / "records")
    detector = StubDetector(CLASSES, list(map(create_masked_detections, detections)))
    return path, directory / "records", detector


@pytest.mark.parametrize("seed", range(5))
def test_box_metrics_equal_pycocotools(seed):
    objects, detections = generate_case(seed, image_count=20, flags=("", "", "", "crowd"))
    annotations = [
        create_coco_row(index, label, box) | {"iscrowd": int(flag == "crowd")}
        for index, rows in enumerate(objects)
        for label, box, flag in rows
    ]
    ground_truth = COCO()
    ground_truth.dataset = {
        "images": [{"id": index} for index in range(len(objects))],
        "categories": [{"id": index + 1} for index in range(len(CLASSES))],
        "annotations": [
            row | {"id": row_id, "area": np.prod(row["bbox"][2:])}
            for row_id, row in enumerate(annotations, 1)
        ],
    }
    ground_truth.createIndex()
    results = [
        create_coco_row(index, label, box) | {"score": score}
        for index, rows in enumerate(detections)
        for label, score, box in rows
    ]
    assert_equals_pycocotools(create_evaluation(objects, detections, "coco"), ground_truth, results)


def test_mask_metrics_of_model_equal_pycocotools_on_written_results(mask_case, tmp_path):
    path, records, detector = mask_case
    evaluation = tfrcnn.evaluate(records, detector, coco_path=tmp_path / "out.json", **SEGM)
    assert_equals_pycocotools(evaluation, COCO(path), str(tmp_path / "out.json"))
    assert evaluation.map != tfrcnn.evaluate(records, detector, metric="coco").map
    for data in (records, path.parent):
        assert (
            tfrcnn.evaluate(data, detections=tmp_path / "out.json", **SEGM).coco == evaluation.coco
        )


def test_mask_ap_is_equal_in_validation_and_from_json_lines(mask_case, tmp_path):
    _, directory, detector = mask_case
    records = open_records(directory, "val")
    expected = tfrcnn.evaluate(directory, detector, **SEGM).map
    metrics = score_detections(
        records.annotations, CLASSES, detector.results, "coco_segm", records.read_masks
    )
    assert metrics.map == expected
    lines = [
        json.dumps({"image": image.filename} | result.to_dict())
        for image, result in zip(records.annotations, detector.results, strict=True)
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    assert tfrcnn.evaluate(directory, detections=tmp_path / "a.jsonl", **SEGM).map == expected


def test_results_may_hold_polygons_or_uncompressed_run_lengths(mask_case, tmp_path):
    path, records, _ = mask_case
    ground_truth = COCO(path)
    results = [row | {"score": 0.1} for row in json.loads(path.read_text())["annotations"]]
    for result in results[::2]:
        pixels = ground_truth.annToMask(result).ravel(order="F")
        edges = np.flatnonzero(np.diff(pixels, prepend=0))
        counts = np.diff(edges, prepend=0, append=pixels.size).tolist()
        result["segmentation"] = {"size": [HEIGHT, WIDTH], "counts": counts}
    detections = write_json(tmp_path / "a.json", results)
    assert tfrcnn.evaluate(records, detections=detections, **SEGM).map == pytest.approx(1)


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        (None, "needs a mask for every detection"),
        ({"size": [HEIGHT, WIDTH], "counts": [5]}, "do not add up"),
        ({"size": [2, 3], "counts": [6]}, "is 3x2 here and 400x300 in the data"),
        ([[1, 2, 3]], r"a.json: \[0\]"),
        ("mask.png", "invalid segmentation"),
    ],
)
def test_invalid_segmentation_is_rejected(mask_case, tmp_path, segmentation, message):
    result = create_coco_row(0, "cat", BOX) | {"score": 0.1, "segmentation": segmentation}
    with pytest.raises(InputError, match=message):
        tfrcnn.evaluate(mask_case[1], detections=write_json(tmp_path / "a.json", [result]), **SEGM)


def test_mask_ap_ignores_objects_without_mask(tmp_path, caplog):
    annotations = [
        create_coco_row(1, "cat", BOX) | create_triangle(BOX),
        create_coco_row(1, "cat", DISJOINT_BOX),
    ]
    path = write_coco_dataset(tmp_path / "source", {1: "a.jpg"}, {1: "cat"}, annotations)
    results = write_json(tmp_path / "a.json", [annotations[0] | {"score": 0.1}])
    assert tfrcnn.evaluate(path.parent, detections=results, **SEGM).map == pytest.approx(1)
    assert "ignores the 1 objects that have no mask" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [(SEGM, "needs ground-truth masks"), ({"iou_type": "segm"}, "needs --metric coco")],
)
def test_mask_ap_prerequisites_are_checked_before_inference(tmp_path, options, message):
    records = write_records(tmp_path / "records", [create_annotation(("cat", BOX))])
    with pytest.raises(InputError, match=message):
        tfrcnn.evaluate(records, StubDetector(CLASSES, None), **options)


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_all_metrics_equal_pycocotools_on_real_annotations(tmp_path, iou_type):
    path = shared_data("coco12") / "annotations" / "instances_train2017.json"
    ground_truth, rng = COCO(path), np.random.default_rng(0)

    def perturb(row):
        if iou_type == "bbox":
            return {"bbox": (row["bbox"] * rng.uniform(0.92, 1.08, 4)).tolist()}
        mask = np.roll(ground_truth.annToMask(row), rng.integers(-4, 5, 2), (0, 1))
        rle = coco_mask.encode(np.asfortranarray(mask))
        return {"segmentation": rle | {"counts": rle["counts"].decode()}}

    results = [
        {key: row[key] for key in ("image_id", "category_id")} | perturb(row) | {"score": score / 9}
        for row in ground_truth.anns.values()
        for score in rng.integers(1, 9, 3)
    ]
    tfrcnn.prepare(path, tmp_path / "records")
    evaluation = tfrcnn.evaluate(
        tmp_path / "records",
        detections=write_json(tmp_path / "results.json", results),
        split="train",
        metric="coco",
        iou_type=iou_type,
    )
    assert_equals_pycocotools(evaluation, ground_truth, results)


def test_difficult_objects_are_ignored():
    objects = [("cat", BOX), ("cat", DISJOINT_BOX, "difficult"), ("dog", BOX, "difficult")]
    detections = [("cat", 0.9, DISJOINT_BOX), ("cat", 0.8, BOX)]
    evaluation = create_evaluation([objects], [detections], "coco")
    assert evaluation.classes == {"cat": pytest.approx(1), "dog": None, "car": None}


def test_map_is_zero_without_detections(mask_case):
    assert create_evaluation([[("cat", BOX)]], [[]], "coco").map == 0
    detector = StubDetector(CLASSES, [create_masked_detections([])] * 12)
    assert tfrcnn.evaluate(mask_case[1], detector, **SEGM).map == 0


def test_coco_cap_raises_detection_limit(caplog):
    objects = [("cat", [2 * n, 0, 2 * n + 2, 9]) for n in range(150)]
    detections = [("cat", 0.9, box) for _, box in objects]
    assert create_evaluation([objects], [detections], "coco", coco_cap=150).map == pytest.approx(1)
    assert not caplog.text
    assert create_evaluation([objects], [detections], "coco").map == pytest.approx(67 / 101)
    assert "--coco_cap" in caplog.text
