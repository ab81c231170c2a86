"""Checks of training that take too long for the tests.

Usage: python -m benchmarks.robustness kills|memory|pipeline RECORDS
"""

import itertools
import random
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tfrcnn
from tests.training import runs
from tfrcnn.training.checkpoints import CheckpointStore

KILL_COUNT, STEPS_BETWEEN_KILLS = 20, 15
MEMORY_STEPS = 5000
PIPELINE_BATCHES = 300


def check_kills(data, directory):
    """Kills a run at random moments. It saves at each step, so many kills fall into a save."""
    overrides = {"train.steps": KILL_COUNT * STEPS_BETWEEN_KILLS, "train.checkpoint_every": 1}
    overrides |= {"train.validate_every": 10**6}
    rng, steps = random.Random(0), []
    assert (
        runs.wait_for_exit(runs.start_process(data, directory / "uninterrupted", overrides))[0] == 0
    )
    for _ in range(KILL_COUNT):
        previous_step = _get_latest_step(directory / "killed")
        process = runs.start_process(data, directory / "killed", overrides)
        if in_training := rng.random() < 0.8:
            while (
                _get_latest_step(directory / "killed") == previous_step and process.poll() is None
            ):
                time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.6 if in_training else 6))
        process.kill()
        assert runs.wait_for_exit(process)[0] < 0, "the run ended before its kill"
        steps.append(_get_latest_step(directory / "killed"))
    assert runs.wait_for_exit(runs.start_process(data, directory / "killed", overrides))[0] == 0
    expected, actual = (
        runs.read_latest_arrays(directory / name) for name in ("uninterrupted", "killed")
    )
    difference = max(np.abs(expected[name] - actual[name]).max() for name in expected)
    print(f"Killed after steps {steps}. Largest difference in any saved array: {difference}")


def check_memory(data, directory):
    overrides = {"train.steps": MEMORY_STEPS, "train.checkpoint_every": MEMORY_STEPS // 10}
    overrides |= {"augment.scales": "0.7,1,1.5", "train.batch_size": 2}
    process, step = (
        runs.start_process(data, directory, overrides | {"train.validate_every": 10**6}),
        0,
    )
    while process.poll() is None:
        if step < (step := _get_latest_step(directory)):
            status = Path(f"/proc/{process.pid}/status").read_text()
            kilobytes = int(re.search(r"VmRSS:\s*(\d+)", status)[1])
            print(f"step {step}: {kilobytes // 1024} MB", flush=True)
        time.sleep(0.1)
    assert CheckpointStore(directory).read_latest().state.step == MEMORY_STEPS


def check_pipeline(data, _):
    config = tfrcnn.load_config("faster_rcnn_vgg16", {"train.batch_size": 8})
    batches = iter(tfrcnn.dataset(config, data))
    next(batches)
    start_time = time.perf_counter()
    images = sum(len(batch["images"]) for batch in itertools.islice(batches, PIPELINE_BATCHES))
    print(f"{images / (time.perf_counter() - start_time):.0f} images/s at 600 pixels")


def _get_latest_step(directory):
    return max((int(path.stem[5:]) for path in directory.glob("checkpoints/*.npz")), default=0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work_dir:
        check = {"kills": check_kills, "memory": check_memory, "pipeline": check_pipeline}[
            sys.argv[1]
        ]
        check(sys.argv[2], Path(work_dir))
