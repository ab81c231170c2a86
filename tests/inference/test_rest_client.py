import json
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import tfrcnn
from tests.images import assert_same_detections, create_image, encode_image

ROW = {
    "detection_boxes": [[0.25, 0.5, 0.75, 1.0], [0, 0, 0, 0]],
    "detection_scores": [0.5, 0],
    "detection_classes": [17.0, 0],
    "detection_class_names": ["cat", ""],
    "num_detections": 1.0,
}
NO_RESPONSE = None


class ScriptedHandler(BaseHTTPRequestHandler):
    """Returns the responses in the server's `script`, and after them ROW for each image."""

    def do_GET(self):
        self.send_json(200, self.server.metadata)

    def do_POST(self):
        count = len(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["instances"])
        self.server.batch_sizes.append(count)
        self.server.has_request.set()
        script = self.server.script
        response = script.pop(0) if script else (200, {"predictions": [ROW] * count})
        if response is NO_RESPONSE:
            self.server.finished.wait()
        else:
            self.send_json(*response)

    def send_json(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.metadata, server.script, server.batch_sizes = {"outputs": ROW}, [], []
        server.finished, server.has_request = threading.Event(), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1/models/detector"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.mark.parametrize("url_suffix", ["/", ":predict", "/versions/1"])
def test_url_forms(url, export, url_suffix):
    (actual,) = tfrcnn.load(url + url_suffix).detect([create_image()])
    assert_same_detections(actual, export.detect([create_image()])[0])


def test_unknown_model_reports_the_server_error(url):
    with pytest.raises(tfrcnn.InputError, match="404: Servable not found"):
        tfrcnn.load(url + "2")


def test_client_does_not_import_tensorflow(url):
    program = (
        "import sys, numpy, tfrcnn; sys.modules['tensorflow'] = None;"
        f"print(tfrcnn.load({url!r}).detect([numpy.zeros((30, 40, 3), 'uint8')])[0].width)"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"40"]


def test_images_are_sent_in_batches(server):
    results = tfrcnn.load(server.url, batch_size=3).detect([create_image()] * 7)
    assert sorted(server.batch_sizes) == [1, 3, 3]
    assert [detections.boxes.tolist() for detections in results] == [[[36, 12, 72, 36]]] * 7


def test_retries_on_a_busy_server_are_bounded(server):
    detector = tfrcnn.load(server.url, retries=1)
    server.script = [(503, {"error": "queue is full"})]
    assert detector.detect([create_image()])[0].labels == ["cat"]
    server.script = [(503, {"error": "queue is full"})] * 5
    with pytest.raises(tfrcnn.InputError, match="503: queue is full"):
        detector.detect([create_image()])
    assert len(server.batch_sizes) == 4


def test_stalled_server_times_out(server):
    detector = tfrcnn.load(server.url, timeout=0.3, retries=0)
    server.script = [NO_RESPONSE]
    with pytest.raises(tfrcnn.InputError, match="timed out"):
        detector.detect([create_image()])


def test_gateway_timeout_halves_the_batch_size(server):
    detector = tfrcnn.load(server.url, retries=0)
    server.script = [(504, {"error": "Timed out"})] * 2
    assert len(detector.detect([create_image()] * 4)) == 4
    assert server.batch_sizes == [4, 2, 1, 1, 1, 1]


def test_gateway_timeout_on_a_single_image_names_the_server_flag(server):
    server.script = [(504, {"error": "Timed out"})] * 9
    with pytest.raises(tfrcnn.ServerError, match="504: Timed out.*--rest_api_timeout_in_ms"):
        tfrcnn.load(server.url).detect([create_image()] * 4)
    assert server.batch_sizes == [4, 2, 1, 1]


def test_ctrl_c_does_not_wait_for_a_stalled_server(server, tmp_path):
    (tmp_path / "a.png").write_bytes(encode_image(create_image()))
    server.script = [NO_RESPONSE] * 9
    program = (
        "import signal, sys; from tfrcnn.cli.detect import main;"
        "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main())"
    )
    command = [sys.executable, "-c", program, "--model", server.url, tmp_path / "a.png"]
    with subprocess.Popen(command) as process:
        try:
            assert server.has_request.wait(timeout=120)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=50) == 130  # the client's own timeout is 60 s
        finally:
            process.kill()
    assert server.batch_sizes == [1]


def test_abandoned_requests_are_not_retried(server):
    def read_frames():
        yield create_image()
        server.has_request.wait()
        raise KeyboardInterrupt

    detector = tfrcnn.load(server.url, batch_size=1, timeout=0.3)
    server.script = [NO_RESPONSE] * 9
    with pytest.raises(KeyboardInterrupt):
        detector.detect(read_frames())
    for thread in threading.enumerate():
        if thread.name == "tfrcnn-request":
            thread.join()
    assert server.batch_sizes == [1]


def test_rejected_batch_is_resent_as_single_images(server):
    server.script = [(400, {"error": "Invalid JPEG"})] * 2
    error, (_, actual) = tfrcnn.load(server.url).attempt([create_image(), create_image()])
    assert str(error).startswith("images[0]: ") and "400: Invalid JPEG" in str(error)
    assert actual.labels == ["cat"] and server.batch_sizes == [2, 1, 1]


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ((500, b"<h1>Proxy error</h1>"), "500: <h1>Proxy error"),
        ((200, b"hello"), "200: hello"),
        ((200, {"predictions": []}), "holds no detections"),
        ((200, {"predictions": [0.5]}), "holds no detections"),
    ],
)
def test_unexpected_responses(server, response, message):
    server.script = [response]
    with pytest.raises(tfrcnn.InputError, match=message):
        tfrcnn.load(server.url).detect([create_image()])


def test_invalid_urls(server):
    server.metadata = {"outputs": "logits"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        closed_port = listener.getsockname()[1]
    for url, message in [
        (server.url, "not a tfrcnn model"),
        (server.url.removesuffix("/v1/models/detector"), "/v1/models/NAME"),
        (f"http://127.0.0.1:{closed_port}/v1/models/detector", "Check that the server runs"),
    ]:
        with pytest.raises(tfrcnn.InputError, match=message):
            tfrcnn.load(url, retries=0)
