from fractions import Fraction

import numpy as np
import pytest

from tests.evaluation.cases import (
    CLASSES,
    create_annotation,
    create_detections,
    create_evaluation,
    generate_case,
)
from tests.shared_data import shared_data
from tfrcnn.evaluation import tables
from tfrcnn.evaluation.metrics import score_detections
from tfrcnn.evaluation.metrics.matching import match_detections
from tfrcnn.evaluation.metrics.mean_average_precision import compute_metrics
from tfrcnn.utils.errors import ConfigError, DataError

BOX, DISJOINT_BOX = [0, 0, 100, 100], [200, 200, 300, 300]


def compute_exact_iou(box1, box2):
    width = max(min(box1[2], box2[2]) - max(box1[0], box2[0]), 0)
    height = max(min(box1[3], box2[3]) - max(box1[1], box2[1]), 0)
    area_sum = sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (box1, box2))
    return Fraction(width * height, area_sum - width * height)


def compute_reference_ap(objects, detections, name, metric):
    """The devkit's algorithm, one detection at a time and in exact fractions."""
    count = sum(label == name and not flag for rows in objects for label, _, flag in rows)
    if not count:
        return None
    candidates = [
        (score, image_index, box)
        for image_index, rows in enumerate(detections)
        for label, score, box in rows
        if label == name
    ]
    matched, curve = set(), []
    for _, image_index, box in sorted(candidates, key=lambda candidate: -candidate[0]):
        rows = objects[image_index]
        ious = [compute_exact_iou(box, gt_box) * (label == name) for label, gt_box, _ in rows]
        if max(ious, default=0) >= 0.5:
            best = ious.index(max(ious))
            if rows[best][2] == "difficult":
                continue
            matched.add((image_index, best))
        curve.append((Fraction(len(matched), count), Fraction(len(matched), len(curve) + 1)))
    steps = range(11) if metric == "voc07" else range(1, count + 1)
    levels = [Fraction(step, steps[-1]) for step in steps]
    return np.mean([float(max((p for r, p in curve if r >= level), default=0)) for level in levels])


def compute_cat_ap(objects, detections, metric="voc12"):
    return create_evaluation([objects], [detections], metric).classes["cat"]


@pytest.mark.parametrize("metric", ["voc07", "voc12"])
@pytest.mark.parametrize("seed", range(25))
def test_ap_matches_reference_implementation(seed, metric, monkeypatch):
    monkeypatch.setattr(tables, "_ROWS_PER_CHUNK", 16)
    monkeypatch.setattr(tables, "_IMAGES_PER_CHUNK", 5)
    objects, detections = generate_case(seed)
    actual = score_detections(
        [create_annotation(*rows) for rows in objects],
        CLASSES,
        [create_detections(*rows) for rows in detections],
        metric,
    )
    expected = {name: compute_reference_ap(objects, detections, name, metric) for name in CLASSES}
    assert actual.classes == pytest.approx(expected)
    assert actual.map == pytest.approx(np.mean([ap for ap in expected.values() if ap is not None]))


@pytest.mark.parametrize(
    ("name", "directories", "iou_threshold", "expected"),
    [
        ("cartucho", ("ground-truth", "detection-results"), 0.5, {"voc12": 31.05, "voc07": 31.70}),
        ("padilla", ("groundtruths", "detections"), 0.3, {"voc12": 24.57, "voc07": 26.84}),
    ],
)
def test_map_matches_published_values(name, directories, iou_threshold, expected):
    root = shared_data("ap") / name

    def read_rows(path):
        for line in path.read_text().splitlines() if path.exists() else []:
            label, *numbers = line.split()
            *score, x1, y1, x2, y2 = map(float, numbers)
            x2, y2 = (x1 + x2, y1 + y2) if name == "padilla" else (x2, y2)
            yield label, *score, [x1 - 1, y1 - 1, x2, y2]

    files = sorted(path.name for path in (root / directories[0]).iterdir())
    objects, detections = (
        [list(read_rows(root / directory / file)) for file in files] for directory in directories
    )
    classes = sorted({row[0] for rows in objects + detections for row in rows})
    default = create_evaluation(objects, detections, classes=classes).matches
    matches = match_detections(
        default.ground_truth, default.detections, len(classes), iou_threshold
    )
    actual = {key: 100 * compute_metrics([], classes, matches, key).map for key in expected}
    assert actual == pytest.approx(expected, abs=0.005)


def test_iou_threshold_is_inclusive():
    assert compute_cat_ap([("cat", BOX)], [("cat", 0.9, [0, 0, 100, 50])]) == 1
    assert compute_cat_ap([("cat", BOX)], [("cat", 0.9, [0, 0, 100, 49.99])]) == 0


def test_tied_scores_rank_in_input_order():
    true_positive, false_positive = ("cat", 0.5, BOX), ("cat", 0.5, DISJOINT_BOX)
    assert compute_cat_ap([("cat", BOX)], [true_positive, false_positive]) == 1
    assert compute_cat_ap([("cat", BOX)], [false_positive, true_positive]) == 0.5


def test_duplicates_on_difficult_object_are_ignored():
    detections = [("cat", 0.9, DISJOINT_BOX), ("cat", 0.8, DISJOINT_BOX), ("cat", 0.7, BOX)]
    assert compute_cat_ap([("cat", BOX), ("cat", DISJOINT_BOX, "difficult")], detections) == 1


def test_detection_matches_only_its_highest_iou_object():
    objects = [("cat", BOX), ("cat", [0, 0, 100, 90])]
    assert compute_cat_ap(objects, [("cat", 0.9, BOX)] * 2) == 0.5


def test_false_positives_inside_crowd_of_same_class_are_ignored():
    detections = [("cat", 0.9, DISJOINT_BOX), ("cat", 0.8, BOX)]
    assert compute_cat_ap([("cat", [0, 0, 400, 300], "crowd"), ("cat", BOX)], detections) == 1
    assert compute_cat_ap([("dog", [0, 0, 400, 300], "crowd"), ("cat", BOX)], detections) == 0.5


def test_recall_levels_have_no_rounding_error():
    objects = [("cat", [30 * n, 0, 30 * n + 20, 20]) for n in range(10)]
    detections = [("cat", 0.9, box) for _, box in objects[:3]]
    assert compute_cat_ap(objects, detections, "voc07") == pytest.approx(4 / 11)


def test_ap_is_none_without_objects_and_zero_without_detections():
    annotation = create_annotation(("cat", BOX), ("dog", DISJOINT_BOX), ("car", BOX, "difficult"))
    detections = create_detections(("cat", 0.9, BOX), ("car", 1, DISJOINT_BOX))
    metrics = score_detections([annotation], CLASSES, [detections])
    assert (metrics.classes, metrics.map) == ({"cat": 1, "dog": 0, "car": None}, 0.5)
    assert score_detections([create_annotation()], CLASSES, [create_detections()]).map is None


@pytest.mark.parametrize(
    ("detections", "metric", "error_type", "message"),
    [
        ([create_detections(("dgo", 1, BOX))], "voc07", DataError, "Did you mean 'dog'"),
        ([], "voc07", ValueError, "one result for each of 1 annotations"),
        ([create_detections()], "voc10", ConfigError, "one of voc07, voc12"),
    ],
)
def test_score_detections_rejects_invalid_arguments(detections, metric, error_type, message):
    with pytest.raises(error_type, match=message):
        score_detections([create_annotation()], CLASSES, detections, metric)
