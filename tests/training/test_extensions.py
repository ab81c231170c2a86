"""A user's callback, augmentation, backbone and RoI heads, added with public names only."""

from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tfrcnn
from tests.training import runs
from tests.training.runs import SHALLOW


class Recorder(tfrcnn.Callback):
    def __init__(self, stop_step=None):
        self.stop_step, self.events, self.logs = stop_step, [], {}

    def on_train_begin(self, state, logs):
        self.events.append(("begin", state.step))

    def on_train_batch_end(self, state, logs):
        self.events.append(("batch", state.step))
        state.stop_training = state.step == self.stop_step

    def on_validation_end(self, state, logs):
        self.events.append(("validation", state.step))

    def on_train_end(self, state, logs):
        self.events.append(("end", state.step))
        self.logs = logs


class RoIHeadsWithFifthLoss(tfrcnn.models.StandardRoIHeads):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.offset = self.add_weight(shape=(1,), initializer="zeros", name="offset")

    def compute_losses(self, images, features, proposals, ground_truth, seeds, training=True):
        losses = super().compute_losses(images, features, proposals, ground_truth, seeds, training)
        return losses | {"offset": (self.offset - 1) ** 2 * tf.ones_like(losses["head_class"])}


def create_backbone():
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((None, None, 3)),
        keras.layers.Conv2D(8, 8, strides=8),
        keras.layers.BatchNormalization(momentum=0.5, name="norm"),
        keras.layers.ReLU(),
    ]
    return tfrcnn.KerasBackbone(keras.Sequential(layers))


def invert_colors(example, rng):
    return example | {"image": 255 - example["image"]}


def test_callback_stops_the_run_and_transform_changes_it(shapes, reference_run, tmp_path):
    recorder = Recorder(stop_step=3)
    with runs.mock_validation(0.5):
        options = {"callbacks": [recorder], "transform": invert_colors}
        result = runs.train(shapes, tmp_path, SHALLOW, **options)
    batches = [("batch", step) for step in (1, 2, 3)]
    assert recorder.events == [("begin", 0), *batches, ("validation", 3), ("end", 3)]
    assert {"loss", "rpn_box", "learning_rate", "map"} <= recorder.logs.keys()
    assert (result.steps, result.map, result.stopped_early) == (3, 0.5, True)
    assert result.history[0]["loss"] != runs.read_metrics(reference_run)[0]["loss"]


def test_transform_error_in_the_pipeline_is_reported(shapes, tmp_path):
    transform = mock.Mock(
        wraps=invert_colors, side_effect=[mock.DEFAULT, *[KeyError("pixels")] * 99]
    )
    with pytest.raises(tfrcnn.TrainingError, match="KeyError: 'pixels'\n.*in `transform`"):
        runs.train(shapes, tmp_path, SHALLOW, transform=transform)


def test_custom_parts_train_resume_and_reload(shapes, tmp_path):
    backbone, overrides = create_backbone(), {"train.xla": False, "train.steps": 3}
    options = {"backbone": backbone, "roi_heads": RoIHeadsWithFifthLoss, "val_split": []}
    result = runs.train(shapes, tmp_path, overrides, **options)
    expected = runs.read_latest_arrays(tmp_path)
    assert result.history[0]["offset"] > result.history[1]["offset"]
    assert not any(np.any(weight) for weight in backbone.weights if weight.name == "moving_mean")

    (tmp_path / "checkpoints/step-000000003.npz").unlink()
    runs.train(shapes, tmp_path, overrides, val_split=[])  # the checkpoint names both parts
    for key, actual in runs.read_latest_arrays(tmp_path).items():
        assert_array_equal(actual, expected[key], err_msg=key)

    model = tfrcnn.load_model(tmp_path)
    assert model.roi_heads.offset.numpy() > 0
    assert any(np.any(weight) for weight in model.weights if weight.name == "moving_mean")


def test_batch_normalization_trains_on_two_devices(shapes, tmp_path):
    options = {"backbone": create_backbone(), "strategy": "mirrored", "val_split": []}
    runs.train(shapes, tmp_path, {"train.steps": 2}, **options)
    arrays = runs.read_latest_arrays(tmp_path)
    assert any(array.any() for key, array in arrays.items() if key.endswith("moving_mean"))
