import hashlib
import inspect
import json
import subprocess
import sys
import typing

import pytest

import tfrcnn
from tests.evaluation.cases import (
    CLASSES,
    HEIGHT,
    WIDTH,
    StubDetector,
    create_annotation,
    create_detections,
    encode_noise,
    write_json,
    write_records,
    write_voc_annotations,
)
from tests.images import create_exif, create_image, encode_image, to_stored_pixels
from tests.tiny import tiny_model
from tfrcnn.cli.evaluate import main
from tfrcnn.utils.errors import InputError

BOX, DISJOINT_BOX = [10, 10, 100, 100], [200, 200, 300, 300]


@pytest.fixture
def records(tmp_path):
    annotation = create_annotation(("cat", BOX), ("dog", DISJOINT_BOX))
    return write_records(tmp_path / "records", [annotation])


@pytest.fixture
def detections(tmp_path):
    line = {"image": "a.jpg", "detections": [{"label": "cat", "score": 0.125, "box": BOX}]}
    return write_json(tmp_path / "detections.jsonl", line)


@pytest.mark.parametrize("metric", ["voc07", "voc12", "coco"])
def test_every_output_names_its_metric(records, detections, tmp_path, capsys, metric):
    output = tmp_path / "new"
    flags = [f"--metric={metric}", f"--json={output}/a.json", f"--report={output}/a.html"]
    assert main([f"--data={records}", f"--detections={detections}", *flags]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"cat 1 100.0 100.0 0.125", "dog 1 0.0", "car 0 n/a"} <= set(lines)
    assert any(line.startswith(f"mAP 50.0 ({metric}") for line in lines)
    written = json.loads((output / "a.json").read_text())
    assert (written["metric"], written["map"]) == (metric, pytest.approx(0.5))
    assert written["classes"] == pytest.approx({"cat": 1, "dog": 0, "car": None})
    assert written["thresholds"] == dict.fromkeys(CLASSES, 0.125)
    assert written["diagnosis"]["gains"]["missed"] == 0.5
    assert f"mAP by {metric}" in (output / "a.html").read_text("utf-8")


def test_class_names_are_printed_as_plain_text(tmp_path, capsys):
    names = ["[/b]", "[red]x", ":dog:", "a\x1b[2Jb"]
    records = write_records(tmp_path / "records", [create_annotation()], names)
    tfrcnn.evaluate(records, StubDetector(names, [create_detections()])).print()
    assert {*names[:3], r"a\x1b[2Jb"} <= set(capsys.readouterr().out.split())


def test_evaluating_file_does_not_import_tensorflow(records, detections, tmp_path):
    voc = write_voc_annotations(tmp_path / "voc", {"a": [("cat", BOX)]})
    script = f"""
import sys, tfrcnn
for data in {[str(records), str(voc)]}:
    print(tfrcnn.evaluate(data, detections={str(detections)!r}, report_path="a.html").map)
print("tensorflow" in sys.modules)"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["0.5", "1.0", "False"]


def test_signature_and_type_hints_resolve():
    parameters = inspect.signature(tfrcnn.evaluate).parameters
    assert typing.get_type_hints(tfrcnn.evaluate).keys() == {*parameters, "return"}


@pytest.mark.parametrize("orientation", [3, 6])
def test_exif_rotated_annotations_and_their_records_agree(tmp_path, detections, orientation):
    source = write_voc_annotations(tmp_path / "voc" / "val", {"a": [("cat", BOX)]})
    pixels = to_stored_pixels(create_image(0, HEIGHT, WIDTH), orientation)
    (source / "a.jpg").write_bytes(encode_image(pixels, "JPEG", exif=create_exif(orientation)))
    exif_boxes = "stored" if orientation == 3 else None
    if exif_boxes:
        line = detections.read_text().replace(str(BOX), str([300, 200, 390, 290]))
        detections.write_text(line)
    tfrcnn.prepare(source.parent, tmp_path / "records", exif_boxes=exif_boxes)
    assert tfrcnn.evaluate(tmp_path / "records", detections=detections).map == 1
    assert tfrcnn.evaluate(source.parent, detections=detections, exif_boxes=exif_boxes).map == 1


def test_model_object_gives_same_detections_on_annotations_and_records(shapes, tmp_path):
    detector_classes = tfrcnn.evaluate(
        shapes, detections=write_json(tmp_path / "a.json", [])
    ).classes
    model = tiny_model(class_names=tuple(detector_classes))
    tfrcnn.evaluate(shapes, model, coco_path=tmp_path / "expected.json")
    tfrcnn.evaluate(shapes.parent / "voc", model, coco_path=tmp_path / "actual.json")
    expected = json.loads((tmp_path / "expected.json").read_text())
    assert json.loads((tmp_path / "actual.json").read_text()) == expected != []


def test_model_on_annotations_without_images_is_rejected(tmp_path):
    voc = write_voc_annotations(tmp_path / "voc", {"a": [("cat", BOX)]})
    with pytest.raises(InputError, match="a.xml: no image"):
        tfrcnn.evaluate(voc, StubDetector(CLASSES, None))


@pytest.mark.parametrize(
    ("trained_on", "expected"), [(encode_noise(), 1), (b"other", 0)], ids=[1, 0]
)
def test_training_images_are_counted(records, trained_on, expected):
    detector = StubDetector(CLASSES, [create_detections()])
    assert tfrcnn.evaluate(records, detector).trained_image_count is None
    detector.trained_images = frozenset([hashlib.sha256(trained_on).hexdigest()[:16]])
    written = json.loads(tfrcnn.evaluate(records, detector).to_json())
    assert written["trained_image_count"] == expected
    assert ("trained on 1 of these 1 images" in written["findings"][0]) == bool(expected)


@pytest.mark.parametrize("class_names", [["bird", "Dog", "cat"], None])
def test_model_classes_are_matched_by_name(records, class_names):
    rows = [("Dog", 0.9, DISJOINT_BOX), ("bird", 0.8, DISJOINT_BOX), ("cat", 0.7, BOX)]
    evaluation = tfrcnn.evaluate(records, StubDetector(class_names, [create_detections(*rows)]))
    assert evaluation.classes == {"cat": 1, "dog": 1, "car": None, "bird": None}


def test_classes_missing_from_model_warn(records, caplog):
    assert tfrcnn.evaluate(records, StubDetector(["cat", "car"], [create_detections()])).map == 0
    assert "the model has no class 'dog'" in caplog.text


def test_model_without_common_class_is_rejected_before_inference(records):
    with pytest.raises(InputError, match=r"none of its classes \('RBC'\).*'cat', 'dog', 'car'"):
        tfrcnn.evaluate(records, StubDetector(["RBC"], None))


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"json_path": "."}, "is a directory"),
        ({"devkit_dir": "records/val.record"}, "is a file"),
        ({"json_path": "a", "report_path": "./a"}, "another output"),
    ],
)
def test_outputs_are_checked_before_inference(records, monkeypatch, outputs, message):
    monkeypatch.chdir(records.parent)
    with pytest.raises(InputError, match=message):
        tfrcnn.evaluate(records, StubDetector(CLASSES, None), **outputs)


@pytest.mark.parametrize("flag", ["--json", "--report", "--write_coco"])
def test_output_replaces_only_its_own_type(records, detections, tmp_path, flag):
    arguments = [f"--data={records}", f"--detections={detections}"]
    assert [main([*arguments, f"{flag}={tmp_path}/output"]) for _ in range(2)] == [0, 0]
    (tmp_path / "a.jpg").write_bytes(encode_noise())
    (tmp_path / "page.html").write_text("<!doctype html><title>Notes</title>")
    write_json(tmp_path / "instances.json", {"images": [], "annotations": []})
    write_json(tmp_path / "results.json", [{"image_id": 1, "category_id": 1, "bbox": BOX}])
    for path in {*tmp_path.glob("*.*"), *records.iterdir()}:
        content = path.read_bytes()
        assert main([*arguments, f"{flag}={path}"]) == 1
        assert path.read_bytes() == content


def test_devkit_output_does_not_replace_its_input(records, detections, tmp_path):
    directory = tmp_path / "devkit"
    for _ in range(2):
        tfrcnn.evaluate(records, detections=detections, devkit_dir=directory)
    with pytest.raises(InputError, match="is also an input"):
        tfrcnn.evaluate(records, detections=directory, devkit_dir=directory)


@pytest.mark.parametrize("flags", [[], ["--model=a", "--detections=b"]])
def test_requires_exactly_one_of_model_and_detections(records, capsys, flags):
    assert main([f"--data={records}", *flags]) == 2
    assert "either --model or --detections" in capsys.readouterr().err
