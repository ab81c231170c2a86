"""`tfrcnn export`: version numbers, metadata, guards and the registry."""

import dataclasses
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfrcnn
from tests.exporting.models import (
    CLASS_IDS,
    CLASS_NAMES,
    TRAINED_IMAGES,
    assert_same_masks,
    create_model,
)
from tests.images import assert_same_detections, create_image
from tfrcnn.checkpoint.model_directory import save_model
from tfrcnn.cli.__main__ import main
from tfrcnn.data.records.label_map import read_label_map
from tfrcnn.exporting import registry
from tfrcnn.exporting.instructions import format_instructions
from tfrcnn.exporting.publishing import list_class_id_changes
from tfrcnn.exporting.verification import detections_agree
from tfrcnn.inference import export_layout

VERSION_1_EXPORT = Path(__file__).parents[1] / "compatibility/version_1/export/1"


class WeightsExporter(tfrcnn.Exporter):
    def write(self, model, directory, options):
        np.savez(Path(directory, "weights.npz"), *model.get_weights())


@pytest.fixture
def weights_format(monkeypatch):
    monkeypatch.setattr(registry, "_EXPORTERS", dict(registry._EXPORTERS))
    tfrcnn.register_exporter("weights", WeightsExporter())
    return "weights"


def test_export_takes_next_number_and_removes_staging_directory(version_directory):
    names = sorted(path.name for path in version_directory.parent.iterdir())
    assert names == ["10", "2027-notes", "9"]
    assert version_directory.name == "10"


def test_export_stores_classes_config_and_trained_images(model, version_directory, export_detector):
    extras = version_directory / "assets.extra"
    assert read_label_map(extras / "label_map.pbtxt") == {1: 'the "dog"', 7: "cat", 30: "кіт"}
    assert tfrcnn.load_config(extras / "config.yaml").to_flat_dict() == model.config.to_flat_dict()
    assert "max_batch_size { value: 64 }" in (extras / "batching_parameters.txt").read_text()
    assert (export_detector.class_names, export_detector.class_ids) == (CLASS_NAMES, CLASS_IDS)
    assert export_detector.trained_images == TRAINED_IMAGES
    assert export_detector.high_bit_depth == "stretch"


def test_version_1_metadata_is_migrated():
    metadata = export_layout.read_metadata(str(VERSION_1_EXPORT))
    assert metadata.names_by_id == {1: "circle", 2: "square", 3: "triangle"}
    assert (metadata.high_bit_depth, metadata.trained_images) == ("high_byte", frozenset())


@pytest.mark.parametrize(
    "content, message",
    [('{"format_version": 99}', "newer tfrcnn"), ("[]", "no readable"), ("{", "no readable")],
)
def test_invalid_metadata_is_rejected(tmp_path, content, message):
    (tmp_path / "assets.extra").mkdir()
    (tmp_path / "assets.extra/export.json").write_text(content)
    with pytest.raises(tfrcnn.InputError, match=message):
        export_layout.read_metadata(str(tmp_path))


def test_version_without_its_model_file_is_skipped(tmp_path, version_directory):
    (tmp_path / "1").symlink_to(version_directory)
    shutil.copytree(version_directory / "assets.extra", tmp_path / "2/assets.extra")
    assert export_layout.find_version(str(tmp_path)) == str(tmp_path / "1")


def test_export_that_disagrees_is_not_published(version_directory, tmp_path, monkeypatch):
    other_model = create_model()
    for weight in other_model.trainable_weights:
        weight.assign(-weight)

    def copy_earlier_export(module, directory, signatures):
        shutil.copytree(version_directory, directory, dirs_exist_ok=True)

    monkeypatch.setattr(tf.saved_model, "save", copy_earlier_export)
    with pytest.raises(tfrcnn.InputError, match="disagree on encoded_image, proposals, serving"):
        tfrcnn.export(other_model, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_comparison_ignores_order_but_not_values(mask_model_detector):
    (expected,) = mask_model_detector.detect([create_image()])
    assert detections_agree(expected, expected[::-1])
    assert not detections_agree(expected, expected[:0])
    for changes in [
        {"boxes": expected.boxes + 2},
        {"scores": expected.scores * np.nan},
        {"labels": ["cow"] * len(expected)},
        {"proposals": expected.proposals + 2},
        {"masks": ~np.asarray(expected.masks)},
    ]:
        assert not detections_agree(expected, dataclasses.replace(expected, **changes)), changes


def test_invalid_paths_are_rejected(model, version_directory, tmp_path):
    (tmp_path / "file").touch()
    save_model(model, tmp_path / "run")
    for source, base_directory, message in [
        (tmp_path, tmp_path / "out", "holds no model.npz"),
        (version_directory, tmp_path / "out", "holds no model.npz"),
        (model, tmp_path / "[old]", "glob pattern"),
        (model, version_directory, "is one version"),
        (model, tmp_path / "run", "is a training directory"),
        (model, tmp_path / "file", "is a file"),
        (model, tmp_path / "file/base", "is a file"),
        (model, "", "Expected a local path"),
    ]:
        with pytest.raises(tfrcnn.InputError, match=message):
            tfrcnn.export(source, base_directory)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"device": "GPU"}, "Did you mean 'gpu'"),
        ({"format": "onx"}, "Did you mean 'onnx'"),
        ({"optimize": True}, "--optimize and --data go together"),
        ({"data": "records"}, "--optimize and --data go together"),
        ({"optimize": True, "data": "records", "svd": True}, "cannot be combined"),
        ({"format": "litert", "bfloat16": True}, "litert does not support --bfloat16"),
        ({"format": "onnx", "xla": True}, "onnx does not support --xla"),
        ({"xla": True}, "--xla needs --device gpu"),
        ({"float16": True}, "--float16 needs --device gpu --xla"),
        ({"float16": True, "bfloat16": True}, "at most one"),
    ],
)
def test_conflicting_options_are_rejected(model, tmp_path, options, message):
    with pytest.raises(tfrcnn.InputError, match=message):
        tfrcnn.export(model, tmp_path, **options)


def test_base_directory_keeps_its_format(model, version_directory):
    with pytest.raises(tfrcnn.InputError, match="holds saved_model exports"):
        tfrcnn.export(model, version_directory.parent, format="onnx")


def test_registered_exporter_writes_numbered_versions(model, weights_format, tmp_path):
    model.save(tmp_path / "model.keras")
    for number, source in enumerate([model, tmp_path / "model.keras"], 1):
        version = Path(tfrcnn.export(source, tmp_path / "base", format=weights_format))
        assert version == tmp_path / "base" / str(number)
        assert len(np.load(version / "weights.npz")) == len(model.weights)
        metadata = json.loads((version / "assets.extra/export.json").read_text())
        assert (metadata["format"], metadata["class_ids"]) == ("weights", list(CLASS_IDS))
    with pytest.raises(tfrcnn.InputError, match="holds weights exports"):
        tfrcnn.export(model, tmp_path / "base")
    with pytest.raises(tfrcnn.InputError, match="weights does not support --svd"):
        tfrcnn.export(model, tmp_path / "base", format=weights_format, svd=True)


def test_invalid_registrations_are_rejected():
    with pytest.raises(tfrcnn.InputError, match="built-in"):
        tfrcnn.register_exporter("onnx", WeightsExporter())
    with pytest.raises(tfrcnn.InputError, match="Expected an instance"):
        tfrcnn.register_exporter("weights", WeightsExporter)


def test_renumbering_classes_logs_warning(model, weights_format, tmp_path, caplog, monkeypatch):
    for _ in range(2):
        tfrcnn.export(model, tmp_path, format=weights_format)
    assert "renumbers" not in caplog.text
    monkeypatch.setattr(model, "class_ids", (2, 1, 30))
    tfrcnn.export(model, tmp_path, format=weights_format)
    assert "renumbers" in caplog.text and "cat goes from id 7 to 2" in caplog.text


@pytest.mark.parametrize(
    "new, expected",
    [
        ({1: "cat", 2: "dog", 3: "bird"}, []),
        ({2: "dog"}, []),
        ({1: "bird", 2: "cat"}, ["id 1 goes from cat to bird", "cat goes from id 1 to 2"]),
    ],
)
def test_list_class_id_changes(new, expected):
    assert list_class_id_changes({1: "cat", 2: "dog"}, new) == expected


def test_instructions_name_host_and_container_paths(version_directory):
    lines = format_instructions(str(version_directory), "cpu").splitlines()
    commands = [shlex.split(line) for line in lines if line.startswith("  ")]
    commands = {arguments[0]: arguments for arguments in commands}
    assert f"--model_base_path={version_directory.parent}" in commands["tensorflow_model_server"]
    assert f"{version_directory.parent}:/models/detector:ro" in commands["docker"]
    assert commands["docker"][-1] == "tensorflow/serving:2.22.0"
    assert commands["docker"][-1] in (Path(__file__).parents[2] / "deploy/compose.yaml").read_text()
    assert commands["--enable_batching"][1] == (
        "--batching_parameters_file=/models/detector/10/assets.extra/batching_parameters.txt"
    )
    request = json.loads(Path(commands["curl"][2].removeprefix("@")).read_text())
    assert request["signature_name"] == "encoded_image"


def test_command_exports_masks_for_gpu(mask_model, mask_model_detector, tmp_path, capsys):
    save_model(mask_model, tmp_path / "run")
    paths = [f"--model={tmp_path}/run", f"--export_dir={tmp_path}/base"]
    assert main(["export", *paths, "--device=gpu", "--set=detections.max_per_image=3"]) == 0
    assert "tensorflow/serving:2.22.0-gpu" in capsys.readouterr().out

    detector, images = tfrcnn.load(tmp_path / "base"), [create_image(seed) for seed in range(9)]
    (actual,), (expected,) = detector.detect(images[-1:]), mask_model_detector.detect(images[-1:])
    assert_same_detections(actual, expected[:3])
    assert_same_masks(actual, expected[:3])
    outputs = detector.saved_model(np.stack(images))  # two batches inside the graph
    assert outputs["detection_masks"].shape == (9, 3, 14, 14)
    np.testing.assert_allclose(outputs["detection_scores"][-1], actual.scores, atol=1e-4)
