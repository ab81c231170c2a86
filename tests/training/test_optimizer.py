import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfrcnn
from tests.tiny import tiny_model
from tfrcnn.config import OptimizerConfig
from tfrcnn.layers import Dense
from tfrcnn.training.lr_schedule import TimeBudgetSchedule, compute_learning_rate
from tfrcnn.training.optimizer import INITIAL_LOSS_SCALE, OptimizerWrapper


class SingleLayerModel:
    def __init__(self):
        self.layer = Dense(3)
        self.layer.build((None, 2))

    def named_weights(self):
        return {"head/kernel": self.layer.kernel, "head/bias": self.layer.bias}


@pytest.mark.parametrize("name", ["sgd", "sgdw", "adamw"])
def test_updates_match_reference_formulas(name):
    rng, model, learning_rate = np.random.default_rng(0), SingleLayerModel(), 0.1
    config = OptimizerConfig(name=name, weight_decay=0.3, clip_norm=1)
    optimizer = OptimizerWrapper(model, config, scales_loss=False)
    kernel, momentum, velocity = model.layer.kernel.numpy(), 0, 0
    for step in range(1, 5):
        gradient = np.float32(rng.normal(size=(2, 3)))
        optimizer.apply_gradients([tf.constant(gradient), tf.zeros(3)], tf.constant(learning_rate))

        gradient /= max(np.linalg.norm(gradient), 1)
        if name == "sgd":
            gradient += 0.3 * kernel
        else:
            kernel *= 1 - learning_rate * 0.3
        momentum, velocity = 0.9 * momentum + gradient, 0.999 * velocity + 0.001 * gradient**2
        adam_step = 0.1 * momentum / (1 - 0.9**step) / np.sqrt(velocity / (1 - 0.999**step))
        kernel -= learning_rate * (adam_step if name == "adamw" else momentum)
    assert_allclose(model.layer.kernel, kernel, atol=1e-4)
    if name == "adamw":
        slot = optimizer.named_variables()["optimizer/detector_head_kernel_velocity"]
        assert_allclose(slot, velocity, rtol=1e-3)


def test_overflow_skips_the_update_and_halves_the_loss_scale():
    model, learning_rate = SingleLayerModel(), tf.constant(0.1)
    optimizer = OptimizerWrapper(model, OptimizerConfig(bias_rate_factor=1), scales_loss=True)
    optimizer.apply_gradients([tf.fill([2, 3], np.inf), tf.ones(3)], learning_rate)
    assert_array_equal(model.layer.bias, 0)
    assert optimizer.loss_scale == INITIAL_LOSS_SCALE / 2
    gradients = [tf.zeros([2, 3]), tf.fill([3], INITIAL_LOSS_SCALE / 2)]
    optimizer.apply_gradients(gradients, learning_rate)
    assert_allclose(model.layer.bias, -0.1, rtol=1e-6)


def test_layer_decay_scales_the_learning_rate_by_depth():
    model = tiny_model()
    config = OptimizerConfig(
        momentum=0, weight_decay=0, bias_rate_factor=1, backbone_rate_factor=0.5, layer_decay=0.5
    )
    optimizer = OptimizerWrapper(model, config, scales_loss=False)
    for weight in optimizer.weights.values():
        weight.assign(tf.zeros(weight.shape))
    gradients = [-tf.ones(weight.shape) for weight in optimizer.weights.values()]
    optimizer.apply_gradients(gradients, tf.constant(1.0))
    rates = {name: weight.numpy().flat[0] for name, weight in optimizer.weights.items()}
    backbone_rates = [rate for name, rate in rates.items() if name.startswith("backbone/")]
    assert backbone_rates == sorted(backbone_rates) and rates["rpn/conv/kernel"] == 1
    assert (backbone_rates[0], backbone_rates[-1]) == (0.5**model.backbone.depth_count, 0.5)


@pytest.mark.parametrize(
    "preset, overrides, step, progress, expected",
    [
        ("faster_rcnn_vgg16", {}, 49_999, 49_999 / 70_000, 1e-3),
        ("faster_rcnn_vgg16", {}, 50_000, 50_000 / 70_000, 1e-4),
        ("faster_rcnn_vgg16", {"train.batch_size": 16}, 0, 0, 8e-3),
        ("faster_rcnn_resnet50_fpn", {"train.batch_size": 16}, 499, 0.001, 0.01),
        ("faster_rcnn_resnet50_fpn", {"train.batch_size": 16}, 10, 0.1, 0.02),
        ("faster_rcnn_vgg16", {"optimizer.schedule": "cosine"}, 9, 0.5, 0.505e-3),
    ],
)
def test_learning_rate(preset, overrides, step, progress, expected):
    config = tfrcnn.load_config(preset, overrides)
    actual = compute_learning_rate(config, step, tf.constant(progress, "float32"))
    assert_allclose(actual, expected, rtol=1e-5)


def test_time_budget_schedule_ends_on_time_despite_a_pause():
    schedule, elapsed_seconds, progress = TimeBudgetSchedule(progress=0), 0, []
    while schedule.progress < 1:
        elapsed_seconds += 300 if len(progress) == 200 else 1
        schedule.advance(step_seconds=1, remaining_seconds=980 - elapsed_seconds)
        progress.append(schedule.progress)
    assert elapsed_seconds == 980
    assert np.diff(progress).min() >= 0 and np.diff(progress).max() < 0.003
