import json

import pytest

import tfrcnn
from tests.evaluation.cases import (
    CLASSES,
    StubDetector,
    create_annotation,
    create_detections,
    generate_case,
    write_records,
    write_voc_annotations,
)
from tests.shared_data import shared_data
from tfrcnn.utils.errors import InputError

DEVKIT = "comp4_det_test_cat.txt"


@pytest.fixture
def voc(tmp_path):
    objects = {"007": [("cat", [11, 11, 20, 20])], "my café": [("dog", [1, 1, 9, 9])]}
    return write_voc_annotations(tmp_path / "voc" / "Annotations", objects).parent


@pytest.fixture
def evaluate_file(voc, tmp_path):
    def evaluate_file(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tfrcnn.evaluate(voc, detections=tmp_path / name, **options).classes

    return evaluate_file


def format_json_line(image="007.jpg", label="cat", box=(10, 10, 20, 15), **fields):
    line = {"image": image, "detections": [{"label": label, "score": 0.1, "box": box}], **fields}
    return json.dumps(line) + "\n"


def format_coco_results(**fields):
    result = {"image_id": 7, "category_id": 1, "score": 0.1, "bbox": [10, 10, 10, 5]}
    return json.dumps([result | fields])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (DEVKIT, "007 0.1 11 11 20 15\n"),
        (DEVKIT, "\ufeff007.jpg\t1e-1  11.0 11 20 15 \r\n\r\n"),
        ("comp4_1f3a-77_det_val_Cat.txt", "7 -1.2 11 11 20 15"),
        ("results.json", format_coco_results()),
        ("results.json", format_coco_results(image_id=7.0, category_id=1.0)),
        ("results.json", format_coco_results(image_id="007", category_id=99, category_name="cat")),
        ("results.json", f'{{"annotations": {format_coco_results()}}}'),
        ("results.jsonl", format_json_line(width=400, height=300)),
        ("results.txt", "\ufeff\n" + format_json_line(image="C:\\photos\\007.JPG", label=" CAT")),
    ],
)
def test_all_formats_give_same_box_at_iou_threshold(evaluate_file, name, text):
    assert evaluate_file(name, text) == {"cat": 1, "dog": 0}
    smaller = text.replace("15", "14.9").replace(" 5]", " 4.9]")
    assert evaluate_file(name, smaller) == {"cat": 0, "dog": 0}


def test_devkit_file_may_be_utf16_and_have_spaces_in_image_names(evaluate_file):
    content = "my café 0.1 1 1 9 9".encode("utf-16")
    assert evaluate_file("comp4_det_test_dog.txt", content) == {"cat": 0, "dog": 1}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (DEVKIT, "007 0.1 1 1 9 9\n008 0.1 1 1 9 9", "line 2: image '008' is not in the data"),
        (DEVKIT, "007 0,1 1 1 9 9", "line 1: .* IMAGE SCORE XMIN"),
        (DEVKIT, "007 nan 1 1 9 9", "line 1: .* IMAGE SCORE XMIN"),
        (DEVKIT, "007 0.1 50 50 9 9", "1 of 1 boxes have a negative width"),
        (DEVKIT, "my café 0.1 1 1 9 9".encode("cp1252"), "Save it as UTF-8"),
        ("comp4_det_test_3.txt", "007 0.1 1 1 9 9", r"none of its classes \('3'\)"),
        ("a.json", format_coco_results(category_id=9), "category_id 9 is not among"),
        ("a.json", format_coco_results(bbox=[1, 2, 3]), r"\[0\].bbox: list should have"),
        ("a.json", format_coco_results()[:-5], "truncated JSON"),
        ("a.json", "\n", "is empty"),
        ("a.json", format_coco_results() * 2, "Merge them"),
        ("a.json", '{"annotations": [{"image_id": 7, "category_id": 1}]}', "score: field required"),
        ("a.json", '{"boxes": []}', "line 1: image: field required"),
        ("a.jsonl", format_json_line(box=[0.1, 0.1, 0.5, 0.5]), "Write them in pixels"),
        ("a.jsonl", format_json_line(width=300, height=400), "300x400 here and 400x300 in the"),
        ("a.jsonl", format_json_line("a/007.jpg") * 2, "line 2: line 1 also has"),
    ],
)
def test_error_names_location_and_cause(evaluate_file, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        evaluate_file(name, content)


@pytest.mark.parametrize("metric", ["voc12", "coco"])
def test_minority_of_inverted_boxes_are_false_positives(evaluate_file, caplog, metric):
    text = "007 0.9 11 20 20 11\n007 0.2 11 11 20 20\n007 0.1 50 50 60 60"
    assert evaluate_file(DEVKIT, text, metric=metric)["cat"] == pytest.approx(0.5)
    assert "1 of 3 boxes have a negative width or height" in caplog.text


def test_unknown_class_has_no_ap_and_warns(evaluate_file, caplog):
    classes = evaluate_file("a.jsonl", format_json_line() + format_json_line("my café", "hound"))
    assert classes == {"cat": 1, "dog": 0, "hound": None}
    assert "no class 'hound'" in caplog.text and "never names the data's 'dog'" in caplog.text


def test_absent_images_and_high_threshold_warn(evaluate_file, caplog):
    evaluate_file("a.jsonl", format_json_line().replace("0.1", "0.5"))
    assert "no line for 'my café'" in caplog.text and "lowest score is 0.50" in caplog.text


@pytest.mark.parametrize(("name", "text"), [(DEVKIT, ""), ("a.json", "[]")])
def test_file_without_detections_has_zero_ap(evaluate_file, name, text):
    assert evaluate_file(name, text) == {"cat": 0, "dog": 0}


def test_two_runs_in_one_directory_are_rejected(voc, tmp_path):
    for name in (DEVKIT, "comp4_det_val_cat.txt"):
        (tmp_path / name).write_text("007 0.1 1 1 9 9")
    with pytest.raises(InputError, match="both hold class 'cat'"):
        tfrcnn.evaluate(voc, detections=tmp_path)


def test_voc_directory_is_filtered_by_split_lists(voc, evaluate_file):
    (voc / "ImageSets" / "Main").mkdir(parents=True)
    (voc / "ImageSets" / "Main" / "test.txt").write_text("007\n")
    assert evaluate_file(DEVKIT, "007 0.1 11 11 20 20", split="test")["cat"] == 1
    with pytest.raises(InputError, match="no split 'val'.*test"):
        evaluate_file(DEVKIT, "007 0.1 11 11 20 20")


@pytest.mark.parametrize("classes", [CLASSES, ["../../x", "<b>100%2F", "чай с:молоком"]])
def test_written_detections_round_trip_inside_output_directory(tmp_path, classes):
    objects, detections = generate_case(1, classes=classes)
    annotations = [
        create_annotation(*rows, image_id=f"{index:03}", classes=classes)
        for index, rows in enumerate(objects)
    ]
    records = write_records(tmp_path / "records", annotations, classes)
    detector = StubDetector(classes, [create_detections(*rows) for rows in detections])
    devkit, coco = tmp_path / "out" / "devkit", tmp_path / "out" / "coco.json"
    expected = tfrcnn.evaluate(records, detector, devkit_dir=devkit, coco_path=coco)
    assert 0 < expected.map < 1
    for path in (devkit, coco):
        assert tfrcnn.evaluate(records, detections=path).classes == expected.classes
    assert [path.parent for path in tmp_path.rglob("*.txt")] == [devkit] * 3


@pytest.mark.parametrize("stem", ["a\x1b[31mb", "two\nlines", "caf\udce9"])
def test_unprintable_file_names_round_trip(tmp_path, stem):
    box = [10, 10, 50, 50]
    records = write_records(tmp_path / "records", [create_annotation(("cat", box), image_id=stem)])
    detector = StubDetector(CLASSES, [create_detections(("cat", 0.1, box))])
    devkit, coco, lines = tmp_path / "devkit", tmp_path / "coco.json", tmp_path / "a.jsonl"
    tfrcnn.evaluate(records, detector, devkit_dir=devkit, coco_path=coco)
    lines.write_text(format_json_line(f"photos/{stem}.jpg", box=box))
    for path in (devkit, coco, lines):
        assert tfrcnn.evaluate(records, detections=path).map == 1


def test_written_devkit_coordinates_are_one_based(tmp_path):
    records = write_records(tmp_path / "records", [create_annotation(image_id="007")])
    detector = StubDetector(CLASSES, [create_detections(("cat", 0.5, [0, 10.1, 20, 30]))])
    tfrcnn.evaluate(records, detector, devkit_dir=tmp_path)
    assert (tmp_path / DEVKIT).read_text() == "007 0.5 1.0 11.1 20.0 30.0\n"
    assert (tmp_path / "comp4_det_test_dog.txt").read_text() == ""


def test_devkit_files_give_published_map(tmp_path):
    def read_rows(directory):
        for path in sorted((shared_data("ap") / "cartucho" / directory).iterdir()):
            yield path.stem, [line.split() for line in path.read_text().splitlines()]

    objects = {
        image: [(name, box) for name, *box in rows] for image, rows in read_rows("ground-truth")
    }
    for image, rows in read_rows("detection-results"):
        for name, *numbers in rows:
            with open(tmp_path / f"comp4_det_test_{name}.txt", "a") as file:
                print(image, *numbers, file=file)
    voc = write_voc_annotations(tmp_path / "voc", objects, size=(640, 480))
    for metric, expected in [("voc12", 31.05), ("voc07", 31.70)]:
        evaluation = tfrcnn.evaluate(voc, detections=tmp_path, metric=metric)
        assert 100 * evaluation.map == pytest.approx(expected, abs=0.005)
