import io
import logging
import random
import re

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from rich.console import Console
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfrcnn
from tests.tiny import tiny_config
from tests.training import runs
from tests.training.runs import SHALLOW
from tfrcnn.checkpoint import model_directory
from tfrcnn.data.records.reader import open_records
from tfrcnn.training.checkpoints import CheckpointStore
from tfrcnn.training.stage import format_error


def test_tensorboard_matches_json_lines(reference_run):
    events = EventAccumulator(str(reference_run / "tensorboard")).Reload()
    *_, loss_row, validation_row = runs.read_metrics(reference_run)
    for name in ("loss", "rpn_box", "rate", "images_per_second", "map", "ap/circle"):
        actual = tf.make_ndarray(events.Tensors(name)[-1].tensor_proto)
        assert actual == pytest.approx((loss_row | validation_row)[name])
    assert "validation/0" in events.Tags()["tensors"]


def test_model_records_its_training_images(shapes, reference_run):
    expected = {image_hash[:16] for image_hash in open_records(shapes, "train").image_hashes}
    assert set(model_directory.read_model(reference_run)[1]["trained_images"]) == expected


def test_minutes_run_the_whole_schedule_with_a_progress_bar(shapes, tmp_path, monkeypatch):
    console = Console(file=io.StringIO(), force_terminal=True, width=100)
    monkeypatch.setattr("tfrcnn.utils.progress.Console", lambda **_: console)
    overrides = {"train.steps": None, "train.minutes": 0.1, "train.checkpoint_every": 1000}
    random_state = random.getstate()
    result = runs.train(shapes, tmp_path, SHALLOW | overrides, val_split=[])
    assert CheckpointStore(tmp_path).read_latest().state.progress == 1
    assert result.history[-1]["rate"] == pytest.approx(0.02 * 0.01)
    assert re.search(rf"100%.* step {result.steps}  loss \d", console.file.getvalue())
    assert random.getstate() == random_state


def test_mirrored_float16_is_close_to_float32(shapes, reference_run, tmp_path):
    overrides = SHALLOW | {"precision": "mixed_float16", "train.steps": 2}
    result = runs.train(shapes, tmp_path, overrides, val_split=[], strategy="mirrored")
    expected = runs.read_metrics(reference_run)[0]["loss"]
    assert result.history[0]["loss"] == pytest.approx(expected, rel=0.1)


def test_compiled_bfloat16_is_close_to_float32_and_is_cached(shapes, reference_run, tmp_path):
    overrides = SHALLOW | {"precision": "mixed_bfloat16", "train.xla": True}
    overrides |= {"image.max_size": 64}  # one batch shape
    environment = {"XDG_CACHE_HOME": str(tmp_path / "cache directory"), "TF_XLA_FLAGS": ""}
    data, model_dir = next(shapes.glob("train-*")), tmp_path / "run"

    def train_and_list_cache(steps):
        process = runs.start_process(
            data, model_dir, overrides | {"train.steps": steps}, **environment
        )
        status, stderr = runs.wait_for_exit(process)
        assert status == 0 and "Compiled the step for" in stderr, stderr
        return sorted(tmp_path.glob("cache directory/tfrcnn/xla/*/*"))

    cache_entries = train_and_list_cache(steps=1)
    assert train_and_list_cache(steps=2) == cache_entries != []
    loss = np.mean([row["loss"] for row in runs.read_metrics(model_dir)])
    assert loss == pytest.approx(runs.read_metrics(reference_run)[0]["loss"], rel=0.15)


def test_image_with_2000_boxes_trains_untruncated(tmp_path, caplog):
    (source := tmp_path / "voc").mkdir()
    Image.effect_noise((500, 400), 60).save(source / "full.png")
    objects = "".join(
        f"<object><name>cell</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
        f"<xmax>{x + 9}</xmax><ymax>{y + 9}</ymax></bndbox></object>"
        for x in range(0, 500, 10)
        for y in range(0, 400, 10)
    )
    (source / "full.xml").write_text(f"<annotation>{objects}</annotation>")
    tfrcnn.prepare(source, tmp_path / "records")
    config = tiny_config(SHALLOW | {"train.steps": 2, "train.batch_size": 1})
    config = config.with_explicit_keys(config.explicit_keys - {"detections.max_per_image"})
    with caplog.at_level(logging.INFO, "tfrcnn"):
        config = tfrcnn.train(config, tmp_path / "records", tmp_path / "run").config
    assert config.detections.max_per_image >= 2000 and "anchors can reach 100.0%" in caplog.text
    assert np.sum(next(iter(tfrcnn.dataset(config, tmp_path / "records")))["classes"]) == 2000


@pytest.mark.parametrize(
    "accumulate, expected", [(1, "--set train.accumulate=2"), (4, "lower image.min_size than 64")]
)
def test_out_of_memory_error_names_the_key_to_change(accumulate, expected):
    error = tf.errors.ResourceExhaustedError(None, None, "Out of memory while allocating 9 GiB")
    assert expected in format_error(error, tiny_config({"train.accumulate": accumulate}), step=0)
