import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tfrcnn.layers import Conv
from tfrcnn.ops.kernels import onednn

TRAIN_AND_SERVE = """
import sys
import numpy as np
import tfrcnn
from tests.training import runs
data, model, export = sys.argv[1:]
runs.train(data, model, {"train.steps": 1, "train.batch_size": 1, "train.xla": False})
for device in ("cpu", "gpu"):
    version = tfrcnn.export(model, export + device, device=device)
    tfrcnn.load(version).detect([np.zeros((90, 70, 3), np.uint8)])
"""


@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"groups": 2}, {"padding": 0}])
def test_conv3d_kernel_equals_conv2d(monkeypatch, options):
    layer = Conv(6, 3, **options)
    features = tf.constant(np.random.default_rng(0).normal(size=(1, 9, 8, 4)), tf.float32)

    def compute_values_and_gradients(is_slow):
        monkeypatch.setattr(onednn, "is_slow_on_single_images", lambda: is_slow)
        with tf.GradientTape() as tape:
            tape.watch(features)
            outputs = tf.sin(layer(features))
        return outputs, *tape.gradient(outputs, [features, layer.kernel])

    for expected, actual in zip(
        compute_values_and_gradients(False), compute_values_and_gradients(True), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
def test_no_convolution_uses_reference_kernel_with_avx2(shapes, tmp_path):
    environment = {
        "TF_ENABLE_ONEDNN_OPTS": "1",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "ONEDNN_VERBOSE": "1",
    }
    command = [sys.executable, "-c", TRAIN_AND_SERVE, shapes, tmp_path / "run", tmp_path / "export"]
    log = subprocess.check_output(command, env=os.environ | environment, text=True, timeout=240)
    assert "exec,cpu,convolution," in log
    assert "exec,cpu,convolution,ref" not in log
