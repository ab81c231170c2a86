"""A SavedModel as a server sees it: without tfrcnn, Keras or eager execution."""

import os

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import tfrcnn
from tests.exporting import c_api_client
from tests.images import create_image, encode_image
from tfrcnn.inference.batching import BATCH_SIZE


def read_meta_graph(version_directory):
    with open(os.path.join(version_directory, "saved_model.pb"), "rb") as file:
        (meta_graph,) = SavedModel.FromString(file.read()).meta_graphs
    return meta_graph


def list_compiled_functions(meta_graph):
    functions = meta_graph.graph_def.library.function
    return [function for function in functions if function.attr["_XlaMustCompile"].b]


@pytest.fixture(scope="module")
def run_in_session(version_directory):
    with tf.Graph().as_default():
        session = tf.compat.v1.Session()
        meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], str(version_directory))

    def run_in_session(signature_name, value):
        signature = meta_graph.signature_def[signature_name]
        fetches = {name: tensor.name for name, tensor in signature.outputs.items()}
        return session.run(fetches, {signature.inputs["input_tensor"].name: value})

    yield run_in_session
    session.close()


def test_loading_logs_nothing(version_directory, caplog):
    tf.saved_model.load(version_directory)
    assert not caplog.records


def test_session_replays_each_warmup_request(version_directory, run_in_session):
    signatures = set()
    path = version_directory / "assets.extra/tf_serving_warmup_requests"
    for record in tf.data.TFRecordDataset(str(path)):
        request = PredictionLog.FromString(record.numpy()).predict_log.request
        value = tf.make_ndarray(request.inputs["input_tensor"])
        assert run_in_session(request.model_spec.signature_name, value)["num_detections"] > [0]
        signatures.add(request.model_spec.signature_name)
    assert signatures == {"serving_default", "encoded_image", "tf_example"}


def test_graph_has_stock_ops_no_xla_and_one_copy_of_model(version_directory):
    meta_graph = read_meta_graph(version_directory)
    functions = meta_graph.graph_def.library.function
    nodes = [*meta_graph.graph_def.node, *(node for f in functions for node in f.node_def)]
    ops = {node.op for node in nodes}
    assert "DecodeJpeg" in ops and ops <= set(vars(tf.raw_ops))
    assert not [op for op in ops if "PyFunc" in op or op.startswith("Xla")]
    assert not list_compiled_functions(meta_graph)
    assert sum(any(node.op == "Conv2D" for node in f.node_def) for f in functions) == 1
    assert not any("GPU" in node.device for node in nodes)


def test_variables_are_only_those_of_fused_model(model, version_directory):
    variables = tf.train.list_variables(str(version_directory / "variables/variables"))
    assert sum(np.prod(shape) for _, shape in variables) < model.count_params()


@pytest.mark.skipif(not c_api_client.find_library(), reason="needs libtensorflow")
def test_c_api_gives_same_scores(version_directory, model_detector):
    (expected,) = model_detector.detect([create_image()])
    signature = read_meta_graph(version_directory).signature_def["serving_default"]
    tensor_names = signature.inputs["input_tensor"].name, signature.outputs["detection_scores"].name
    scores = c_api_client.run_in_subprocess(version_directory, *tensor_names, create_image()[None])
    np.testing.assert_allclose(scores[: len(expected)], expected.scores, atol=1e-4)


def test_xla_export_batches_images_of_different_sizes(model, model_detector, tmp_path):
    version_directory = tfrcnn.export(model, tmp_path, device="gpu", xla=True)
    assert len(list_compiled_functions(read_meta_graph(version_directory))) == 1

    # Two batches, of which the first has two padded sizes.
    sizes = [(48, 72), (72, 48), *[(40 + index, 70) for index in range(BATCH_SIZE - 1)]]
    images = [create_image(seed, *size) for seed, size in enumerate(sizes)]
    detector = tfrcnn.load(version_directory)
    outputs = detector.call_signature("encoded_image", list(map(encode_image, images)))
    for row, expected in enumerate(model_detector.detect(images)):
        assert outputs["num_detections"][row] == len(expected) > 0
        actual_scores = outputs["detection_scores"][row, : len(expected)]
        np.testing.assert_allclose(actual_scores, expected.scores, atol=1e-4)
