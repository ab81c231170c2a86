import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

import tfrcnn
from tests.exporting.models import CLASS_IDS, TRAINED_IMAGES, assert_same_masks
from tests.images import assert_same_detections, create_image, encode_image
from tests.tiny import tiny_config
from tfrcnn.data import resizing
from tfrcnn.exporting import onnx_preprocessing
from tfrcnn.exporting.onnx import OnnxExporter
from tfrcnn.exporting.onnx_conversion import convert_to_onnx

# Upscaled, downscaled by area, and with a short side that float64 rounds down to 63.
IMAGE_SIZES = [(48, 72), (70, 41), (333, 500), (49, 60), (30, 200)]


@pytest.fixture(scope="module")
def onnx_directory(mask_model, tmp_path_factory):
    return Path(tfrcnn.export(mask_model, tmp_path_factory.mktemp("onnx"), format="onnx"))


def create_runner(runtime, content):
    """Returns a function from the only input to the outputs by name."""
    if runtime == "openvino":
        core = pytest.importorskip("openvino").Core()
        return core.compile_model(
            core.read_model(content), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
        )
    session = onnxruntime.InferenceSession(content)
    (input_node,), names = session.get_inputs(), [node.name for node in session.get_outputs()]
    return lambda value: dict(zip(names, session.run(names, {input_node.name: value}), strict=True))


def test_detector_matches_model_at_any_size(onnx_directory, mask_model_detector):
    detector = tfrcnn.load(onnx_directory.parent)
    assert (detector.class_ids, detector.trained_images) == (CLASS_IDS, TRAINED_IMAGES)
    images = [create_image(seed, *size) for seed, size in enumerate(IMAGE_SIZES)]
    results = zip(detector.detect(images), mask_model_detector.detect(images), strict=True)
    for actual, expected in results:
        assert_same_detections(actual, expected)
        assert_same_masks(actual, expected)
        np.testing.assert_array_equal(actual.class_ids, expected.class_ids)
        np.testing.assert_allclose(actual.proposals, expected.proposals, atol=0.05)


def test_openvino_matches_onnx_runtime(onnx_directory):
    content = (onnx_directory / "model.onnx").read_bytes()
    run_openvino, run_reference = (create_runner(name, content) for name in ("openvino", "ort"))
    for size in IMAGE_SIZES:
        images = create_image(0, *size)[None]
        actual = run_openvino(images)
        for name, expected in run_reference(images).items():
            np.testing.assert_allclose(actual[name], expected, atol=1e-3, err_msg=name)


def test_file_is_valid_and_holds_class_names(onnx_directory):
    proto = onnx.load(onnx_directory / "model.onnx")
    onnx.checker.check_model(proto)
    assert {node.domain for node in proto.graph.node} == {""}
    properties = {entry.key: entry.value for entry in proto.metadata_props}
    assert json.loads(properties["class_names"]) == {"7": "cat", "1": 'the "dog"', "30": "кіт"}


def test_detect_runs_copied_file_without_tensorflow(onnx_directory, tmp_path):
    shutil.copy(onnx_directory / "model.onnx", tmp_path / "copy.onnx")
    (tmp_path / "image.png").write_bytes(encode_image(create_image()))
    script = (
        "import sys; sys.modules['tensorflow'] = None\n"
        "from tfrcnn.cli.__main__ import main; sys.exit(main(sys.argv[1:]))"
    )
    flags = [f"--model={tmp_path}/copy.onnx", f"--json={tmp_path}/out.jsonl", "--min_score=0"]
    subprocess.run(
        [sys.executable, "-c", script, "detect", *flags, tmp_path / "image.png"], check=True
    )
    assert json.loads((tmp_path / "out.jsonl").read_text())["detections"]


def test_corrupt_file_is_reported(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"truncated")
    with pytest.raises(tfrcnn.InputError, match=r"model\.onnx: could not load it"):
        tfrcnn.load(tmp_path / "model.onnx")


@pytest.mark.parametrize("runtime", ["ort", "openvino"])
@pytest.mark.parametrize("min_size, max_size", [(320, 512), (800, 1333)])
def test_resized_size_matches_float64(runtime, min_size, max_size):
    config = tiny_config({"image.min_size": min_size, "image.max_size": max_size}).image
    proto = convert_to_onnx(
        lambda size: {"size": onnx_preprocessing.compute_resized_size(size, config)},
        tf.TensorSpec([2], tf.int32, "original_size"),
    )
    run = create_runner(runtime, proto.SerializeToString())
    rng = np.random.default_rng(0)
    common_ratios = rng.integers(1, 1300, (500, 1)) * rng.choice([[3, 4], [3, 2], [9, 4]], 500)
    sizes = np.concatenate([rng.integers(1, 12_000, (500, 2)), common_ratios]).astype(np.int32)
    actual = [run(size)["size"] for size in sizes]
    np.testing.assert_array_equal(actual, resizing.compute_resized_size(sizes, config))


@pytest.mark.parametrize("runtime", ["ort", "openvino"])
def test_integer_division_rounds_down(runtime):
    values = np.arange(-40, 40, dtype=np.int32)
    proto = convert_to_onnx(
        lambda x: {"quotient": x // 7, "remainder": x % 7}, tf.TensorSpec([None], tf.int32, "x")
    )
    outputs = create_runner(runtime, proto.SerializeToString())(values)
    np.testing.assert_array_equal([outputs["quotient"], outputs["remainder"]], divmod(values, 7))


def test_large_kernel_becomes_initializer_inside_loop():
    kernel = tf.Variable(tf.random.stateless_normal([1, 1, 512, 512], (0, 0)))

    def convolve_each(batches):
        def convolve(features):
            return tf.concat([tf.nn.conv2d(features, kernel, 1, "SAME"), batches[0]], axis=-1)

        return {"y": tf.map_fn(convolve, batches)}

    proto = convert_to_onnx(convolve_each, tf.TensorSpec([None, 1, 2, 2, 512], name="x"))
    assert [value_info.name for value_info in proto.graph.input] == ["x"]
    batches = np.random.default_rng(0).random((3, 1, 2, 2, 512), np.float32)
    actual = create_runner("ort", proto.SerializeToString())(batches)["y"]
    np.testing.assert_allclose(actual, convolve_each(batches)["y"], atol=1e-3)


def test_open_slices_leave_sizes_unbounded_in_openvino():
    proto = convert_to_onnx(
        lambda x: {"y": tf.zeros_like(tf.reshape(x[:, 1:], [-1]))},
        tf.TensorSpec([None, 31], name="x"),
    )
    run = create_runner("openvino", proto.SerializeToString())
    assert run(np.ones((2, 31), np.float32))["y"].shape == (60,)


def test_unconvertible_op_is_named():
    with pytest.raises(tfrcnn.InputError, match="Lgamma"):
        convert_to_onnx(lambda x: {"y": tf.math.lgamma(x)}, tf.TensorSpec([2], name="x"))


def test_model_without_rpn_is_rejected():
    with pytest.raises(tfrcnn.InputError, match="needs a model with an RPN"):
        OnnxExporter().check_support(tfrcnn.load_config("fast_rcnn_vgg16"), tfrcnn.ExportOptions())
