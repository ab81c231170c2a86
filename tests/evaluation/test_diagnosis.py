import numpy as np
import pytest

from tests.evaluation.cases import CLASSES, create_evaluation, generate_case
from tfrcnn.evaluation.analysis.false_negatives import BinCounts
from tfrcnn.evaluation.analysis.false_positives import ERROR_TYPES
from tfrcnn.evaluation.analysis.similarity import load_similar_groups
from tfrcnn.evaluation.analysis.thresholds import OperatingPoint
from tfrcnn.utils.errors import InputError

A, B, C = [0, 0, 100, 100], [100, 0, 200, 100], [200, 0, 300, 100]
BACKGROUND, PART_OF_A = [0, 200, 100, 300], [0, 0, 100, 30]
OBJECTS = [("cat", A), ("dog", B), ("car", C)]
NO_GAINS = dict.fromkeys(ERROR_TYPES, 0)


def compute_diagnosis(objects, detections):
    return create_evaluation([objects], [detections]).diagnosis


@pytest.mark.parametrize(
    ("box", "error_type"),
    [
        (PART_OF_A, "localisation"),
        (A, "localisation"),  # a duplicate
        ([0, 0, 100, 10], "localisation"),  # IoU exactly 0.1
        ([70, 0, 200, 100], "localisation"),  # the same class precedes a higher IoU with the dog
        (B, "similar"),
        ([170, 0, 300, 100], "similar"),  # a similar class precedes a higher IoU with the car
        (C, "other"),
        ([0, 0, 100, 9], "background"),
        (BACKGROUND, "background"),
    ],
)
def test_false_positive_gets_first_applicable_type(box, error_type):
    counts = compute_diagnosis(OBJECTS, [("cat", 0.9, A), ("cat", 0.8, box)]).false_positives
    assert {name: count for name, count in counts.items() if count} == {error_type: 1}


@pytest.mark.parametrize(
    ("box", "error_type"),
    [(B, "similar"), (C, "other"), (BACKGROUND, "background"), (PART_OF_A, "localisation")],
)
def test_gain_belongs_to_error_that_outranks_true_positive(box, error_type):
    detections = [("cat", 0.9, box), ("cat", 0.8, A), ("dog", 0.9, B), ("car", 0.9, C)]
    diagnosis = compute_diagnosis(OBJECTS, detections)
    assert diagnosis.classes["cat"].gains == NO_GAINS | {error_type: 0.5}
    assert diagnosis.gains == pytest.approx(NO_GAINS | {error_type: 0.5 / 3})


def test_localization_gain_adds_one_true_positive_per_object():
    detections = [("cat", 0.9, B), ("cat", 0.8, PART_OF_A), ("cat", 0.7, PART_OF_A)]
    gains = compute_diagnosis([("cat", A), ("cat", B)], detections).gains
    assert gains == NO_GAINS | {"localisation": 0.5}


@pytest.mark.parametrize(
    ("scores", "ap", "fixed_ap"),
    [
        ([0.1, 0.1], 1 / 3, 1),  # The two false negatives are removed.
        ([0.9, 0.9], 1 / 9, 3 / 5),  # They become the last true positives.
    ],
)
def test_missed_gain_does_not_assume_high_scores(scores, ap, fixed_ap):
    detections = [("cat", 0.5, A), *[("cat", score, BACKGROUND) for score in scores]]
    diagnosis = compute_diagnosis([("cat", A), ("cat", B), ("cat", C)], detections)
    assert diagnosis.gains["missed"] == pytest.approx(fixed_ap - ap)


def test_false_positives_are_counted_by_rank():
    detections = [("cat", 0.3, BACKGROUND)] * 40 + [("cat", 0.9, B)] * 20
    by_rank = compute_diagnosis(OBJECTS, detections).false_positives_by_rank
    actual = {rank: (counts["similar"], counts["background"]) for rank, counts in by_rank.items()}
    assert actual == {25: (20, 5), 50: (20, 30), 60: (20, 40)}


def test_best_threshold_does_not_separate_tied_scores():
    detections = [("cat", 0.75, A), ("cat", 0.5, B), *[("cat", 0.5, BACKGROUND)] * 3]
    best = compute_diagnosis([("cat", A), ("cat", B)], detections).classes["cat"].best_f1
    assert best == OperatingPoint(min_score=0.75, f1=pytest.approx(2 / 3), precision=1, recall=0.5)


def test_threshold_curve_includes_scores_equal_to_threshold():
    detections = [("cat", 0.75, A), ("cat", 0.5, BACKGROUND), ("cat", 0.25, B)]
    curve = compute_diagnosis([("cat", A), ("cat", B)], detections).by_threshold
    points = dict(
        zip(curve.min_score, zip(curve.precision, curve.recall, strict=True), strict=True)
    )
    assert [points[score] for score in (0, 0.5, 0.52)] == [(0.6667, 1), (0.5, 0.5), (1, 0.5)]
    assert max(points) == 0.74


def test_recommended_threshold_names_lost_class():
    cat_detections = [("cat", 0.75, A), *[("cat", 0.5, BACKGROUND)] * 9]
    evaluation = create_evaluation([OBJECTS], [[*cat_detections, ("dog", 0.125, B)]])
    assert evaluation.findings[-1].startswith("A confidence threshold of 0.750")
    assert "would lose “dog”, whose recall is 0% there and 100%" in evaluation.findings[-1]
    assert evaluation.thresholds == {"cat": 0.75, "dog": 0.125, "car": 0.75}
    assert "lose" not in create_evaluation([OBJECTS], [cat_detections]).findings[-1]


def test_false_negatives_are_binned_by_size_and_aspect_ratio():
    tiny, tall, wide = [0, 200, 10, 210], [300, 0, 320, 80], [100, 200, 300, 250]
    objects = [("cat", box) for box in (A, tiny, tall, wide)] + [("cat", B, "difficult")]
    detections = [("cat", 0.9, A), *[("cat", 0.5, C)] * 9, ("cat", 0.1, wide)]
    diagnosis = compute_diagnosis(objects, detections)
    assert diagnosis.by_size == {
        "under 16": BinCounts(objects=1, missed=1, low_score=0),
        "32 to 64": BinCounts(objects=1, missed=1, low_score=0),
        "64 to 128": BinCounts(objects=2, missed=0, low_score=1),
    }
    assert diagnosis.by_aspect == {
        "under 1:3": BinCounts(objects=1, missed=1, low_score=0),
        "2:3 to 3:2": BinCounts(objects=2, missed=1, low_score=0),
        "3:1 up": BinCounts(objects=1, missed=0, low_score=1),
    }


def test_worst_size_in_findings_is_worst_row_of_table():
    objects = [[("cat", A)]] * 20 + [[("cat", [0, 0, 10, 10])]] + [[("cat", [0, 0, 200, 200])]] * 20
    detections = [[("cat", 0.9, A)]] * 20 + [[]] * 11 + [[("cat", 0.9, [0, 0, 200, 200])]] * 10
    findings = " ".join(create_evaluation(objects, detections).findings)
    assert "worst on sizes of under 16 pixels, where it misses 1 of 1 (100%)" in findings


def test_confusion_matrix_pairs_object_with_highest_score():
    detections = [("car", 0.8, B), ("cat", 0.9, B), ("dog", 0.9, A), ("cat", 0.7, A)]
    confusion = compute_diagnosis(OBJECTS, detections).confusion
    assert confusion.counts == [[1, 0, 0], [1, 0, 0], [0, 0, 0]]
    assert (confusion.undetected, confusion.unmatched) == ([0, 0, 1], [0, 1, 1])


def test_proposal_recall_attributes_false_negatives_to_stage():
    proposals = np.array([BACKGROUND, [0, 0, 100, 70], BACKGROUND, B], float)
    evaluation = create_evaluation([OBJECTS], [[("cat", 0.9, A)]], proposals=[proposals])
    actual = evaluation.diagnosis.proposals
    assert actual.counts == [1, 3, 4]
    covered_counts = (len(OBJECTS) * np.array(actual.recall)).tolist()
    assert covered_counts == [[0] * 10, [1] * 5 + [0] * 5, [2] * 5 + [1] * 5]
    assert (actual.missed_unproposed, actual.missed_proposed) == (1, 1)


@pytest.mark.parametrize(
    ("detections", "prefix"),
    [
        ([("cat", 0.9, A)], "No single error type costs any voc12 mAP"),
        ([], "The largest error is missed objects: fixing it would add 100.0 points"),
        ([("cat", 0.9, PART_OF_A)], "The largest error is poorly localized or duplicate boxes"),
        ([("cat", 0.9, B), ("cat", 0.8, A)], "The largest error is detections on background"),
    ],
)
def test_first_finding_names_largest_error(detections, prefix):
    assert create_evaluation([[("cat", A)]], [detections]).findings[0].startswith(prefix)


def test_second_finding_names_weakest_class():
    detections = [("cat", 0.9, A), ("car", 0.9, C), ("dog", 0.5, BACKGROUND), ("dog", 0.5, A)]
    assert create_evaluation([OBJECTS], [detections]).findings[1] == (
        "The weakest class is “dog”, with 0.0 voc12 AP: "
        "1 of its 1 objects are missed, and 2 detections are false positives."
    )


@pytest.mark.parametrize("seed", range(20))
def test_counts_are_consistent(seed):
    evaluation = create_evaluation(*generate_case(seed, flags=("", "", "", "difficult", "crowd")))
    diagnosis = evaluation.diagnosis
    true_positive_count = diagnosis.objects - diagnosis.missed
    false_positive_count = sum(diagnosis.false_positives.values())
    assert true_positive_count + false_positive_count == np.sum(~evaluation.matches.is_ignored)
    for bins in (diagnosis.by_size, diagnosis.by_aspect):
        recalled_count = sum(row.objects - row.missed - row.low_score for row in bins.values())
        assert recalled_count == np.trace(diagnosis.confusion.counts)
        assert recalled_count == round(diagnosis.best_f1.recall * diagnosis.objects)
    assert min(diagnosis.confusion.undetected + diagnosis.confusion.unmatched) >= 0
    for name, result in diagnosis.classes.items():
        assert all(0 <= gain <= 1.0001 - evaluation.classes[name] for gain in result.gains.values())


def test_similar_groups_are_read_as_strings(tmp_path):
    path = tmp_path / "similar.yaml"
    path.write_bytes("- [no, 007]\r\n- - Red Cell\r\n  - чай\r\n".encode("utf-8-sig"))
    groups = load_similar_groups(path, ["007", "no", "red_cell", "чай"])
    assert groups == [["no", "007"], ["red_cell", "чай"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- [cat, dgo]", "Did you mean 'dog'"),
        ("- cat, dog", "one group a line"),
        ("- [", "not YAML"),
    ],
)
def test_invalid_similar_groups_are_rejected(tmp_path, text, message):
    (tmp_path / "similar.yaml").write_text(text)
    with pytest.raises(InputError, match=f"(?s)similar.yaml.*{message}"):
        load_similar_groups(tmp_path / "similar.yaml", CLASSES)
