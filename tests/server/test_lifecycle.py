import http.client
import signal
import subprocess
import sys
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfrcnn
from tests.server.stubs import TIMEOUT_SECONDS, StubDetector, predict, send_request, wait_until
from tfrcnn.inference.server import application, versions


@pytest.fixture
def detector():
    return StubDetector()


def block_detector(detector):
    detector.has_started.clear()
    detector.may_finish.clear()


def send_headers_only(url, content_length):
    """Returns the status of a predict request whose body is never sent."""
    parts = urllib.parse.urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=TIMEOUT_SECONDS)
    connection.request("POST", f"{parts.path}:predict", headers={"Content-Length": content_length})
    with connection.getresponse() as response:
        connection.close()
        return response.status


def test_default_is_loopback_and_checks_host_header(detector):
    with tfrcnn.serve(detector, port=0, model_name="pets") as server:
        assert server.url.startswith("http://127.0.0.1:") and server.url.endswith("/v1/models/pets")
        for host, expected_status in [("localhost:1", 200), ("example.invalid", 400)]:
            assert send_request("GET", server.url, headers={"Host": host}).status == expected_status


def test_port_in_use_is_reported_before_loading(detector):
    with (
        tfrcnn.serve(detector, port=0) as server,
        pytest.raises(tfrcnn.ServerError, match="--port"),
    ):
        tfrcnn.serve("no such model", port=urllib.parse.urlsplit(server.url).port)


def test_oversized_body_gets_413(detector):
    with tfrcnn.serve(detector, port=0, max_body_bytes=1000) as server:
        assert send_headers_only(server.url, 10**12) == 413
        response = send_request("POST", f"{server.url}:predict", body=iter([b" " * 600] * 2))
        assert response.status == 413 and "--max_body_bytes=1000" in response.json()["error"]


def test_full_queue_gets_503_and_recovers(detector):
    with tfrcnn.serve(detector, port=0, max_queue_length=1) as server, ThreadPoolExecutor() as pool:
        block_detector(detector)
        pending = pool.submit(predict, server.url)
        assert detector.has_started.wait(TIMEOUT_SECONDS)
        statuses = [predict(server.url).status, send_request("GET", server.url).status]
        detector.may_finish.set()
        assert [*statuses, pending.result().status, predict(server.url).status] == [
            503,
            200,
            200,
            200,
        ]


def test_stalled_upload_leaves_queue(detector, monkeypatch):
    with tfrcnn.serve(detector, port=0, max_queue_length=1) as server:
        with monkeypatch.context() as patch:
            patch.setattr(application, "UPLOAD_TIMEOUT_SECONDS", 0.05)
            assert send_headers_only(server.url, 10) == 408
        assert predict(server.url).status == 200


def test_model_failure_gets_500_without_details(detector, monkeypatch):
    with tfrcnn.serve(detector, port=0) as server:
        monkeypatch.setattr(detector, "_detect_batch", lambda images: 1 / 0)
        response = predict(server.url)
    assert (response.status, response.json()) == (500, {"error": "See the server's log."})


def test_close_waits_for_requests_in_progress(detector):
    with tfrcnn.serve(detector, port=0) as server, ThreadPoolExecutor() as pool:
        block_detector(detector)
        pending = pool.submit(predict, server.url)
        assert detector.has_started.wait(TIMEOUT_SECONDS)
        closing = pool.submit(server.close)
        with pytest.raises(TimeoutError):
            closing.result(timeout=0.5)
        detector.may_finish.set()
        assert pending.result().status == 200


def test_new_version_is_served_without_failed_request(tmp_path, monkeypatch, caplog):
    def load_stub(directory, **_):
        if (tmp_path / directory / "saved_model.pb").read_text() != "complete":
            raise tfrcnn.InputError("truncated")
        return StubDetector(has_masks=directory.endswith("10"))

    def write_version(number, content):
        (tmp_path / str(number)).mkdir(exist_ok=True)
        (tmp_path / str(number) / "saved_model.pb").write_text(content)

    def send_requests():
        statuses = set()
        while not is_done.is_set():
            statuses.add(predict(server.url).status)
        return statuses

    def get_version():
        return send_request("GET", server.url).json()["model_version_status"][0]["version"]

    monkeypatch.setattr("tfrcnn.api.serve.load", load_stub)
    monkeypatch.setattr(versions, "POLL_INTERVAL_SECONDS", 0.01)
    write_version(9, "complete")
    is_done = threading.Event()
    with tfrcnn.serve(tmp_path, port=0) as server, ThreadPoolExecutor() as pool:
        clients = [pool.submit(send_requests) for _ in range(2)]
        try:
            write_version(10, "partial")
            wait_until(lambda: "still serving version 9: truncated" in caplog.text)
            write_version(10, "complete")
            wait_until(lambda: get_version() == "10")
        finally:
            is_done.set()
        assert [client.result() for client in clients] == [{200}] * 2
        assert "detection_masks" in predict(server.url).json()["predictions"][0]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_command_exits_cleanly_on_signal(signal_number):
    program = """
import sys, tfrcnn.api.serve
from tests.server.stubs import StubDetector
from tfrcnn.cli.__main__ import main
tfrcnn.api.serve.load = lambda *_, **__: StubDetector()
sys.exit(main(["serve", "--model=stub", "--port=0"]))"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        try:
            assert predict(process.stdout.readline().split()[-1]).status == 200
            process.send_signal(signal_number)
            _, error_output = process.communicate(timeout=TIMEOUT_SECONDS)
            assert (process.returncode, error_output) == (0, "")
        finally:
            process.kill()
