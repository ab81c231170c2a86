"""Short training runs, in this process or in subprocesses."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from unittest import mock

import numpy as np

import tfrcnn
from tests.tiny import TINY, tiny_config
from tfrcnn.evaluation.metrics import Metrics
from tfrcnn.training.checkpoints import CheckpointStore

# Enables all that has state or draws random numbers. Every step exceeds this clip_norm.
STATEFUL = {
    "optimizer.name": "sgd",
    "optimizer.learning_rate": 0.02,
    "optimizer.clip_norm": 0.5,
    "optimizer.average_decay": 0.9,
    "head.dropout": 0.2,
    "augment.min_crop": 0.7,
    "augment.color": 0.2,
    "train.steps": 6,
    "train.checkpoint_every": 2,
}
# One stage of the backbone and no compilation, since tracing dominates a short run.
SHALLOW = {"pyramid.strides": [4], "train.xla": False}


def train(data, model_dir, overrides=None, **options):
    # Rows of metrics at checkpoints only, however slow the machine is.
    with mock.patch("tfrcnn.training.callbacks.step_window.LOG_INTERVAL_SECONDS", float("inf")):
        return tfrcnn.train(tiny_config(STATEFUL | (overrides or {})), data, model_dir, **options)


def mock_validation(*maps):
    """Makes the validations return these mAPs in turn, without running the model."""
    stack, module = ExitStack(), "tfrcnn.training.validation_loop"
    metrics = [Metrics("voc07", {"circle": value}) for value in maps]
    stack.enter_context(mock.patch(f"{module}.score_detections", side_effect=metrics))
    stack.enter_context(mock.patch(f"{module}.Validator.detect", return_value=[]))
    return stack


def start_process(data, model_dir, overrides=None, **environment):
    values = TINY | STATEFUL | (overrides or {})
    flags = [f"--data={data}", f"--model_dir={model_dir}"]
    flags += [f"--set={key}={value}" for key, value in values.items()]
    return subprocess.Popen(
        [sys.executable, "-m", "tfrcnn.cli.train", *flags],
        env=os.environ | environment,
        stderr=subprocess.PIPE,
        text=True,
    )


def start_two_workers(data, model_dir, overrides=None):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]}
    tasks = [{"cluster": cluster, "task": {"type": "worker", "index": index}} for index in (0, 1)]
    return [start_process(data, model_dir, overrides, TF_CONFIG=json.dumps(task)) for task in tasks]


def wait_for_exit(process):
    """Returns the exit status and stderr."""
    try:
        stderr = process.communicate(timeout=240)[1]
    finally:
        process.kill()
    return process.returncode, stderr


def wait_for_checkpoint(process, model_dir):
    while not list(model_dir.glob("checkpoints/*.npz")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


def read_latest_arrays(model_dir):
    return CheckpointStore(model_dir).read_latest().arrays


def read_metrics(model_dir):
    return [json.loads(line) for line in (model_dir / "metrics.jsonl").read_text().splitlines()]


def assert_equal_checkpoints(actual_dir, expected_dir, tolerance=0):
    actual, expected = read_latest_arrays(actual_dir), read_latest_arrays(expected_dir)
    assert actual.keys() == expected.keys()
    for key in expected:
        np.testing.assert_allclose(actual[key], expected[key], rtol=0, atol=tolerance, err_msg=key)
