import numpy as np
import pytest
from google.protobuf.json_format import ParseDict
from tensorflow_serving.apis.get_model_metadata_pb2 import SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusResponse

import tfrcnn
from tests.images import assert_same_detections, create_exif, create_image, encode_image
from tests.server.stubs import StubDetector, create_request, encode_base64, predict, send_request
from tfrcnn.inference.inputs import ImageInput
from tfrcnn.inference.payloads import encode_example

PIXELS = create_image(height=4, width=6).tolist()
ROTATED_JPEG = encode_image(create_image(), "JPEG", exif=create_exif(6))


@pytest.fixture(scope="module")
def url():
    with tfrcnn.serve(StubDetector(), port=0) as server:
        yield server.url


def test_client_results_equal_in_process_results():
    detector, images = StubDetector(has_masks=True), [ROTATED_JPEG, create_image(1, 30, 20)]
    with tfrcnn.serve(detector, port=0) as server:
        results = tfrcnn.load(server.url).detect(images)
    for actual, expected in zip(results, detector.detect(images), strict=True):
        assert_same_detections(actual, expected)
        assert actual.class_ids.tolist() == [3, 17]
        assert actual.masks.to_rle() == expected.masks.to_rle()


@pytest.mark.parametrize("is_upright", [True, False])
def test_proposals_refer_to_orientation_of_signature(is_upright):
    detector = StubDetector(uses_precomputed_proposals=True)
    image = ImageInput("a", ROTATED_JPEG, np.array([[5, 10, 20, 40]], np.float32), is_upright)
    with tfrcnn.serve(detector, port=0) as server:
        [actual] = tfrcnn.load(server.url).detect_inputs([image])
    assert_same_detections(actual, detector.detect_inputs([image])[0])


def test_row_and_columnar_formats_agree_and_are_padded(url):
    images = [PIXELS, np.zeros((4, 6, 3), int).tolist()]
    rows = predict(url, {"instances": images}).json()["predictions"]
    assert rows[0]["detection_boxes"] == [[0, 0, 1, 0.5], [0, 0, 1, 1]]
    assert rows[1] == {
        "detection_boxes": [[0] * 4] * 2,
        "detection_scores": [0, 0],
        "detection_classes": [0, 0],
        "detection_class_names": ["", ""],
        "num_detections": 0,
    }
    named_rows = [{"input_tensor": image} for image in images]
    assert predict(url, {"instances": named_rows}).json() == {"predictions": rows}
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    for inputs in (images, {"input_tensor": images}):
        assert predict(f"{url}/versions/1", {"inputs": inputs}).json() == {"outputs": columns}


def test_status_and_metadata_parse_as_tf_serving_messages(url):
    [status] = ParseDict(
        send_request("GET", url).json(), GetModelStatusResponse()
    ).model_version_status
    assert (status.version, status.state) == (1, status.AVAILABLE)
    metadata = send_request("GET", f"{url}/versions/1/metadata").json()["metadata"]
    signatures = ParseDict(metadata["signature_def"], SignatureDefMap()).signature_def
    assert signatures.keys() == {"serving_default", "encoded_image", "tf_example"}
    [row] = predict(url).json()["predictions"]
    assert signatures["encoded_image"].outputs.keys() == row.keys()


@pytest.mark.parametrize(
    ("request_body", "message"),
    [
        ([1], "either 'instances' or 'inputs'"),
        ({"instances": [PIXELS], "inputs": [PIXELS]}, "either 'instances' or 'inputs'"),
        ({"instances": []}, "1 to 1024 images"),
        ({"instances": [0] * 1025}, "1 to 1024 images"),
        ({"inputs": {"input_tensor": 1}}, "a list for each input"),
        ({"instances": [PIXELS], "signature_name": ["x"]}, "one of serving_default"),
        ({"instances": [{"image": PIXELS}]}, "Expected the inputs ['input_tensor']"),
        *[
            ({"instances": [PIXELS, pixels]}, "instance 1: Expected integers from 0 to 255")
            for pixels in ([[[0.5] * 3]], [[[256] * 3]], [[[1] * 4]], [[1], []], None, {"b64": ""})
        ],
        *[
            (create_request() | {"instances": [instance]}, message)
            for instance, message in [
                (__file__, 'Expected {"b64"'),
                ({"b64": "a"}, 'Expected {"b64"'),
                (encode_base64(b"text"), "instance 0: not an image"),
            ]
        ],
        (create_request() | {"signature_name": "tf_example"}, "not a tf.train.Example"),
    ],
)
def test_invalid_request_gets_400_with_cause(url, request_body, message):
    response = predict(url, request_body)
    assert response.status == 400 and message in response.json()["error"]


@pytest.mark.parametrize("body", [b"", b"\xff{", b"[" * 200_000], ids=len)
def test_malformed_json_gets_400(url, body):
    response = send_request("POST", f"{url}:predict", body=body)
    assert response.status == 400 and "not JSON" in response.json()["error"]


@pytest.mark.parametrize("suffix", ["2", "/versions/2", "/labels/stable"])
def test_unknown_model_or_version_gets_404(url, suffix):
    response = send_request("GET", url + suffix)
    assert response.status == 404 and response.json()["error"]


def test_example_signature_reads_serialized_example(url):
    example = encode_example(encode_image(create_image()))
    request = {"signature_name": "tf_example", "instances": [encode_base64(example)]}
    assert predict(url, request).json() == predict(url).json()
