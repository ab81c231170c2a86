"""The gRPC client against a loopback servicer that is built on TF Serving's own messages."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import get_model_metadata_pb2, predict_pb2, prediction_service_pb2_grpc

import tfrcnn
from tests.images import assert_same_detections, create_image


class Servicer(prediction_service_pb2_grpc.PredictionServiceServicer):
    """Fails with each status code in `script`, and after that runs the export."""

    def __init__(self, export):
        self.export, self.script, self.requests = export, [], []
        self.input_names = ["input_tensor"]

    def GetModelMetadata(self, request, context):
        if request.model_spec.name != "detector" or request.metadata_field != ["signature_def"]:
            context.abort(grpc.StatusCode.NOT_FOUND, "Servable not found")
        signatures = get_model_metadata_pb2.SignatureDefMap()
        signature = signatures.signature_def["encoded_image"]
        for name in self.input_names:
            signature.inputs[name].name = f"{name}:0"
        for name in self.export.saved_model.signatures["encoded_image"].structured_outputs:
            signature.outputs[name].name = f"{name}:0"
        response = get_model_metadata_pb2.GetModelMetadataResponse()
        response.metadata["signature_def"].Pack(signatures)
        return response

    def Predict(self, request, context):
        self.requests.append(request)
        if self.script:
            context.abort(self.script.pop(0), "scripted failure")
        strings = tf.make_ndarray(request.inputs["input_tensor"])
        outputs = self.export.call_signature(request.model_spec.signature_name, strings)
        response = predict_pb2.PredictResponse()
        for name, tensor in outputs.items():
            response.outputs[name].CopyFrom(tf.make_tensor_proto(tensor.numpy()))
        # TF Serving sends typed fields by default, and `tensor_content` on request.
        scores = response.outputs["detection_scores"]
        scores.ClearField("tensor_content")
        scores.float_val.extend(outputs["detection_scores"].numpy().flat)
        return response


@pytest.fixture
def servicer(export):
    servicer, server = Servicer(export), grpc.server(ThreadPoolExecutor(2))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(servicer, server)
    servicer.address = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    servicer.url = f"{servicer.address}/detector"
    server.start()
    yield servicer
    server.stop(grace=None).wait()


def test_results_match_the_export(servicer, export):
    images = [create_image(seed, 40 + 9 * seed) for seed in range(5)]
    results = tfrcnn.load(servicer.url).detect(images)
    for actual, expected in zip(results, export.detect(images), strict=True):
        assert_same_detections(actual, expected)
    assert len(servicer.requests) == 2


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/v1/models/detector", {}),
        ("/detector/versions/10", {"version": {"value": 10}}),
        ("/detector/labels/stable", {"version_label": "stable"}),
    ],
)
def test_url_forms(servicer, path, expected):
    tfrcnn.load(servicer.address + path).detect([create_image()])
    model_spec = servicer.requests[0].model_spec
    assert model_spec == type(model_spec)(
        name="detector", signature_name="encoded_image", **expected
    )


def test_proposals_are_normalized_and_padded(servicer):
    servicer.input_names.append("proposal_boxes")
    proposals = [[[0, 12, 36, 48]], [[0, 0, 72, 48]] * 2]
    tfrcnn.load(servicer.url).detect([create_image()] * 2, proposals=proposals)
    actual = tf.make_ndarray(servicer.requests[0].inputs["proposal_boxes"])
    np.testing.assert_array_equal(actual, [[[0.25, 0, 1, 0.5], [0] * 4], [[0, 0, 1, 1]] * 2])


@pytest.mark.parametrize(
    ("status", "expected_batch_sizes"),
    [
        ("UNAVAILABLE", [4, 4]),
        ("DEADLINE_EXCEEDED", [4, 2, 2]),
        ("INVALID_ARGUMENT", [4, 1, 1, 1, 1]),
    ],
)
def test_recovery_from_a_failed_request(servicer, status, expected_batch_sizes):
    servicer.script = [grpc.StatusCode[status]]
    assert len(tfrcnn.load(servicer.url).detect([create_image()] * 4)) == 4
    batch_sizes = [len(request.inputs["input_tensor"].string_val) for request in servicer.requests]
    assert batch_sizes == expected_batch_sizes


def test_invalid_urls(servicer):
    for url, message in [
        (f"{servicer.url}2", "NOT_FOUND: Servable not found"),
        (servicer.address, "grpc://HOST:8500/NAME"),
    ]:
        with pytest.raises(tfrcnn.InputError, match=message):
            tfrcnn.load(url)


def test_client_does_not_import_tensorflow(servicer):
    program = (
        "import sys, numpy, tfrcnn; sys.modules['tensorflow'] = None;"
        f"print(tfrcnn.load({servicer.url!r}).detect([numpy.zeros((30, 40, 3), 'uint8')])[0].width)"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"40"]
