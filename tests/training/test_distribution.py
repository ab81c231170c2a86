import json

import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfrcnn
from tests.tiny import tiny_model
from tests.training import runs
from tests.training.runs import SHALLOW
from tfrcnn.data.images.pil_io import open_rgb
from tfrcnn.data.records.reader import open_records
from tfrcnn.training.batch_size import adapt_batch_size, scale_preset_steps
from tfrcnn.training.validation import Validator

TOLERANCE = 2e-5  # the steps change the weights by about 1e-3
ADDRESSES = ["127.0.0.1:1"]  # never contacted: each TF_CONFIG with it is rejected first
GIB = 2**30


def test_mirrored_matches_single_device(shapes, reference_run, tmp_path):
    runs.train(shapes, tmp_path, SHALLOW, strategy="mirrored", val_split=[])
    runs.assert_equal_checkpoints(tmp_path, reference_run, TOLERANCE)


def test_accumulation_with_compiled_update_matches_full_batch(shapes, reference_run, tmp_path):
    overrides = SHALLOW | {"train.accumulate": 2, "train.xla": "auto"}
    runs.train(shapes, tmp_path, overrides, val_split=[])
    runs.assert_equal_checkpoints(tmp_path, reference_run, TOLERANCE)


def test_multi_worker_resume_after_sigkill_matches_single_device(shapes, reference_run, tmp_path):
    overrides = SHALLOW | {"train.checkpoint_every": 1}
    chief, worker = runs.start_two_workers(shapes, tmp_path, overrides)
    runs.wait_for_checkpoint(chief, tmp_path)
    worker.kill()
    runs.wait_for_exit(worker)
    assert runs.wait_for_exit(chief)[0] != 0

    processes = runs.start_two_workers(shapes, tmp_path, SHALLOW)
    for status, stderr in [runs.wait_for_exit(process) for process in processes]:
        assert status == 0 and "Resuming at step" in stderr, stderr
    runs.assert_equal_checkpoints(tmp_path, reference_run, TOLERANCE)
    assert [row["step"] for row in runs.read_metrics(tmp_path) if "map" in row] == [6]


def test_distributed_validation_matches_single_images(shapes):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    records = open_records(shapes, "val")
    with strategy.scope():
        model = tiny_model(SHALLOW)
    results = Validator(model, records, strategy).detect()
    assert len(results) == 5
    for index, actual in enumerate(results):
        expected = model(open_rgb(records.read_image(index))[None])
        assert_allclose(actual.scores, expected["scores"][0, : expected["count"][0]], atol=1e-5)


def test_indivisible_batch_size_is_rejected(shapes, tmp_path):
    with pytest.raises(tfrcnn.ConfigError, match="Set it to a multiple of 2"):
        runs.train(shapes, tmp_path, {"train.batch_size": 3}, strategy="mirrored")


@pytest.mark.parametrize("strategy", ["auto", "one_device"])
@pytest.mark.parametrize(
    "jobs, task_type, index, message",
    [
        (["worker", "evaluator"], "evaluator", 0, "task type 'evaluator'"),
        (["master"], "master", 0, "task type 'master'"),
        (["worker", "ps"], "ps", 0, "task type 'ps'"),
        (["worker", "master"], "worker", 0, "at most one chief"),
        (["worker"], "worker", 1, "has to list the workers"),
        (["worker"], "worker", -1, "has to list the workers"),
        (["worker"], "chief", 0, "has to list the workers"),
    ],
)
def test_invalid_tf_config_is_rejected(
    jobs, task_type, index, message, strategy, shapes, tmp_path, monkeypatch
):
    task = {"type": task_type, "index": index}
    tf_config = {"cluster": dict.fromkeys(jobs, ADDRESSES), "task": task}
    monkeypatch.setenv("TF_CONFIG", json.dumps(tf_config))
    with pytest.raises(tfrcnn.ConfigError, match=message):
        runs.train(shapes, tmp_path, strategy=strategy)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "preset, overrides, image_count, replica_count, gpu_memory_bytes, expected",
    [
        ("faster_rcnn_small", {}, 5000, 1, None, 4),
        ("faster_rcnn_small", {}, 5000, 3, None, 6),
        ("faster_rcnn_small", {}, 5000, 1, 80 * GIB, 16),
        ("faster_rcnn_small", {}, 100, 1, 80 * GIB, 4),
        ("faster_rcnn_small", {"train.batch_size": 4}, 5000, 1, 80 * GIB, 4),
        ("faster_rcnn_resnet50_fpn", {}, 5000, 1, 8 * GIB, 2),
        ("faster_rcnn_resnet50_fpn", {}, 5000, 4, 80 * GIB, 32),
    ],
)
def test_default_batch_size(
    preset, overrides, image_count, replica_count, gpu_memory_bytes, expected
):
    config = tfrcnn.load_config(preset, overrides)
    adapted = adapt_batch_size(config, image_count, replica_count, gpu_memory_bytes)
    assert adapted.train.batch_size == expected


@pytest.mark.parametrize("overrides, expected", [({}, 17_500), ({"train.steps": 100}, 100)])
def test_preset_steps_scale_with_adapted_batch_size(overrides, expected):
    config = adapt_batch_size(tfrcnn.load_config("faster_rcnn_vgg16", overrides), 5000, 1, 80 * GIB)
    assert scale_preset_steps(config, preset_batch_size=2).train.steps == expected
