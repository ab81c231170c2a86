import os
import re
import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfrcnn
from tests.tiny import tiny_model
from tests.training import runs
from tests.training.runs import SHALLOW
from tfrcnn.checkpoint import model_directory
from tfrcnn.data.records.reader import open_records
from tfrcnn.training.callbacks.metrics_logger import MetricsLogger
from tfrcnn.training.checkpoints import CheckpointStore, lock_model_directory
from tfrcnn.training.state import TrainerState

VERSION_1 = Path(__file__).parents[1] / "compatibility/version_1"
# The overrides with which write_version_1.py started each run.
VERSION_1_TINY = {
    "backbone.weights": "none",
    "image.min_size": 64,
    "image.max_size": 96,
    "pyramid.strides": [4, 8],
    "pyramid.outputs": 2,
    "pyramid.channels": 8,
    "rpn.channels": 8,
    "rpn.samples": 32,
    "proposals.train_before_nms": 100,
    "proposals.train_after_nms": 30,
    "proposals.test_before_nms": 100,
    "proposals.test_after_nms": 20,
    "pooling.size": 3,
    "head.light_channels": 4,
    "head.light_width": 16,
    "head.fc_width": 16,
    "head.samples": 16,
    "detections.max_per_image": 10,
    "optimizer.warmup_steps": 2,
    "optimizer.learning_rate": 0.005,
    "precision": "float32",
}
VERSION_1_RUN = VERSION_1_TINY | {
    "optimizer.average_decay": 0.9,
    "head.dropout": 0.2,
    "augment.color": 0.2,
    "train.steps": 43,
    "train.checkpoint_every": 40,
}
VERSION_1_STAGES = VERSION_1_TINY | {"pyramid.strides": [2, 4], "train.steps": 8}
VERSION_1_SVM = {"proposals.source": "given", "head.classifier": "svm", "head.kind": "fc"}


@contextmanager
def limit_file_size(max_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_version_1_run_resumes_to_the_same_weights(tmp_path):
    model_dir, data = shutil.copytree(VERSION_1 / "run", tmp_path / "run"), VERSION_1 / "records"
    tfrcnn.train(None, data, model_dir, overrides=VERSION_1_RUN, val_split=[])
    actual = runs.read_latest_arrays(model_dir)
    for key, expected in np.load(VERSION_1 / "resumed_state.npz").items():
        assert_allclose(actual[key], expected, atol=1e-5, err_msg=key)

    # The same command, and the stored config file, still select the run that was just saved.
    assert tfrcnn.train(None, data, model_dir, overrides=VERSION_1_RUN, val_split=[]).steps == 43
    assert tfrcnn.train(VERSION_1 / "config.yaml", data, model_dir, val_split=[]).steps == 43


@pytest.mark.parametrize(
    "name, records, overrides, incomplete_paths",
    [
        ("alternating_run", "records", {"train.alternating": True}, ["stage-4/model.npz"]),
        ("svm_run", "records_with_proposals", VERSION_1_SVM, []),
    ],
)
def test_version_1_multi_stage_run_resumes(name, records, overrides, incomplete_paths, tmp_path):
    model_dir = shutil.copytree(VERSION_1 / name, tmp_path / name)
    for path in ["model.npz", *incomplete_paths]:
        (model_dir / path).unlink()
    overrides = VERSION_1_STAGES | overrides
    tfrcnn.train(None, VERSION_1 / records, model_dir, overrides=overrides, val_split=[])
    assert model_directory.read_config(model_dir) == model_directory.read_config(VERSION_1 / name)
    actual = model_directory.read_model(model_dir)[0]
    for key, expected in model_directory.read_model(VERSION_1 / name)[0].items():
        assert_allclose(actual[key], expected, atol=1e-2, err_msg=key)


def test_corrupt_checkpoint_falls_back_to_previous(shapes, reference_run, completed_run, info_log):
    latest_path = completed_run / "checkpoints" / "step-000000006.npz"
    content = bytearray(latest_path.read_bytes())
    content[len(content) // 2] ^= 1
    latest_path.write_bytes(content)
    for name in ("step-000000008.npz.partial", "step-000000009.npz.tfrcnn.partial"):
        (completed_run / "checkpoints" / name).write_bytes(b"truncated")
    with (completed_run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 3, "sec')

    with runs.mock_validation(0.5):
        runs.train(shapes, completed_run, SHALLOW)
    assert "step-000000006.npz is corrupt" in info_log.text
    assert "Resuming at step 4" in info_log.text
    runs.assert_equal_checkpoints(completed_run, reference_run)
    assert len(os.listdir(completed_run / "checkpoints")) == 2
    assert [row["step"] for row in runs.read_metrics(completed_run)] == [2, 4, 6, 6]


def test_rerun_keeps_one_validation_row(shapes, completed_run):
    with runs.mock_validation(0.5):
        runs.train(shapes, completed_run, SHALLOW)
    assert [row["map"] for row in runs.read_metrics(completed_run) if "map" in row] == [0.5]


def test_sigterm_saves_a_checkpoint_and_log_has_no_control_codes(shapes, tmp_path):
    overrides = SHALLOW | {"train.steps": 10_000, "train.checkpoint_every": 20}
    process = runs.start_process(shapes, tmp_path, overrides)
    runs.wait_for_checkpoint(process, tmp_path)
    process.send_signal(signal.SIGTERM)
    status, stderr = runs.wait_for_exit(process)
    step = CheckpointStore(tmp_path).read_latest().state.step
    assert status == 130 and step >= 20 and f"Saved at step {step}." in stderr
    assert stderr.startswith("No pretrained weights") and "\x1b" not in stderr


def test_full_disk_keeps_older_checkpoints(reference_run, completed_run):
    with limit_file_size(2**20), pytest.raises(tfrcnn.InputError, match="write .*step-000000008"):
        CheckpointStore(completed_run).save({"large": np.zeros(2**20)}, {}, TrainerState(step=8))
    assert len(os.listdir(completed_run / "checkpoints")) == 2
    runs.assert_equal_checkpoints(completed_run, reference_run)


def test_full_disk_error_names_the_log_directory(tmp_path):
    with (
        pytest.raises(tfrcnn.TrainingError, match=re.escape(f"logs in {tmp_path}")),
        limit_file_size(0),
    ):
        MetricsLogger(str(tmp_path), validation=None)


def test_changed_config_or_data_is_rejected(shapes, completed_run):
    with pytest.raises(tfrcnn.TrainingError, match="train.batch_size: 4 there, 2 now"):
        runs.train(shapes, completed_run, SHALLOW | {"train.batch_size": 2})
    with pytest.raises(tfrcnn.TrainingError, match="max_per_image: 10 there, 1 now"):
        runs.train(shapes, completed_run, SHALLOW | {"detections.max_per_image": 1})
    with pytest.raises(tfrcnn.TrainingError, match="data: 14 images.* there, 5 images"):
        runs.train(shapes, completed_run, SHALLOW, split="val")


def test_changed_proposals_are_rejected(proposed, tmp_path, monkeypatch):
    overrides = SHALLOW | {"proposals.source": "given", "train.steps": 1}
    runs.train(proposed, tmp_path, overrides, val_split=[])
    records = open_records(proposed, "train")
    records = records.with_proposals(image.proposals[:5] for image in records.annotations)
    monkeypatch.setattr("tfrcnn.training.datasets.open_records", lambda *_: records)
    with pytest.raises(tfrcnn.TrainingError, match=r"proposals: \w+ there, \w+ now"):
        runs.train(proposed, tmp_path, overrides, val_split=[])


def test_resumed_run_keeps_its_adapted_batch_size(shapes, completed_run, monkeypatch):
    monkeypatch.setattr("tfrcnn.api.train.get_gpu_memory_bytes", lambda: 2**40)
    monkeypatch.setattr("tfrcnn.training.batch_size.MIN_STEPS_PER_EPOCH", 1)
    with runs.mock_validation(0.5):
        assert runs.train(shapes, completed_run, SHALLOW).config.train.batch_size == 4


def test_locked_directory_is_rejected(shapes, tmp_path):
    with (
        lock_model_directory(str(tmp_path)),
        pytest.raises(tfrcnn.TrainingError, match="another run is training"),
    ):
        runs.train(shapes, tmp_path)


def test_model_without_checkpoints_is_not_overwritten(shapes, tmp_path):
    model_directory.save_model(tiny_model(SHALLOW), tmp_path)
    with pytest.raises(tfrcnn.TrainingError, match="no usable checkpoint"):
        runs.train(shapes, tmp_path)


@pytest.mark.parametrize("name", ["metrics.jsonl", "settings_used.yaml"])
def test_foreign_file_is_not_overwritten(name, shapes, tmp_path):
    (tmp_path / name).write_text('{"step": 1, "accuracy": 0.9}\n')
    with pytest.raises(tfrcnn.InputError, match=f"would overwrite .*{name}"):
        runs.train(shapes, tmp_path)


def test_non_finite_loss_stops_before_saving(shapes, tmp_path):
    overrides = SHALLOW | {
        "optimizer.learning_rate": 1e9,
        "optimizer.clip_norm": None,
        "train.checkpoint_every": 1,
    }
    message = r"at step \d the .*(class|box|gradient).* on .*train_00"
    with pytest.raises(tfrcnn.TrainingError, match=message):
        runs.train(shapes, tmp_path, overrides, val_split=[])
    assert all(np.isfinite(array).all() for array in runs.read_latest_arrays(tmp_path).values())
