"""The compiled training step on a GPU."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfrcnn
from tests.tiny import tiny_model
from tests.training import runs
from tfrcnn.models.train_step import compute_gradients
from tfrcnn.ops.kernels.target import use_kernel_target

pytestmark = pytest.mark.gpu

# Square images give one batch shape, and so one compilation for each run.
ONE_SHAPE = {"image.max_size": 64, "pyramid.strides": [8]}
# A GPU adds in varying order, and near ties in NMS can amplify the differences.
WEIGHT_TOLERANCE = 5e-3


def train(data, model_dir, overrides=None, strategy="one_device", **options):
    overrides = ONE_SHAPE | (overrides or {})
    return runs.train(data, model_dir, overrides, val_split=[], strategy=strategy, **options)


@pytest.fixture(scope="module")
def baseline_dir(shapes, tmp_path_factory):
    train(shapes, model_dir := tmp_path_factory.mktemp("baseline"))
    return model_dir


def test_compiled_losses_and_gradients_equal_the_cpu(shapes):
    model = tiny_model(ONE_SHAPE, class_names=["a", "b", "c"])
    batch = next(iter(tfrcnn.dataset(model.config, shapes)))
    variables = [weight.value for weight in model.trainable_weights]

    def differentiate(batch):
        gradients, losses = compute_gradients(model, batch, variables)
        return tf.concat([tf.reshape(gradient, [-1]) for gradient in gradients], 0), losses

    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        gradients, losses = tf.function(differentiate, jit_compile=True, autograph=False)(batch)
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(True)
    with tf.device("CPU:0"), use_kernel_target("cpu"):
        expected_gradients, expected_losses = tf.function(differentiate, autograph=False)(batch)
    for name, expected in expected_losses.items():
        assert_allclose(losses[name], expected, rtol=1e-3, atol=1e-5, err_msg=name)
    assert tf.norm(gradients - expected_gradients) < 0.01 * tf.norm(expected_gradients)


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_follows_float32(shapes, baseline_dir, tmp_path, precision):
    train(shapes, tmp_path, {"precision": precision})
    actual, expected = (runs.read_metrics(path)[0]["loss"] for path in (tmp_path, baseline_dir))
    assert actual == pytest.approx(expected, rel=0.1)
    assert all(np.isfinite(array).all() for array in runs.read_latest_arrays(tmp_path).values())


def test_mirrored_strategy_equals_one_device(shapes, baseline_dir, tmp_path):
    devices = tf.config.list_logical_devices("GPU")[:2]
    train(shapes, tmp_path, strategy=tf.distribute.MirroredStrategy(devices))
    runs.assert_equal_checkpoints(tmp_path, baseline_dir, WEIGHT_TOLERANCE)


def test_resumed_run_equals_uninterrupted_run(shapes, baseline_dir, tmp_path):
    class Crash(tfrcnn.Callback):
        def on_train_batch_end(self, state, logs):
            if state.step == 3:
                raise RuntimeError("crash")

    with pytest.raises(RuntimeError, match="crash"):
        train(shapes, tmp_path, callbacks=[Crash()])
    train(shapes, tmp_path)
    runs.assert_equal_checkpoints(tmp_path, baseline_dir, WEIGHT_TOLERANCE)
