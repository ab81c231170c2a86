"""Detectors with known results, and a minimal HTTP client."""

import base64
import threading
import time

import numpy as np
import urllib3

from tests.images import create_image, encode_image
from tfrcnn.inference.detector import Detector
from tfrcnn.structures.detections import create_detections

CLASS_NAMES, CLASS_IDS = ("<b>cat</b>", "кіт"), (3, 17)
TIMEOUT_SECONDS = 120


class StubDetector(Detector):
    """Detects the left half of an image with score 0.75, and its first proposal or all of it."""

    class_names, class_ids = CLASS_NAMES, CLASS_IDS

    def __init__(self, has_masks=False, uses_precomputed_proposals=False):
        self.has_masks, self.uses_precomputed_proposals = has_masks, uses_precomputed_proposals
        self.has_started, self.may_finish = threading.Event(), threading.Event()
        self.may_finish.set()

    def _detect_batch(self, images):
        self.has_started.set()
        assert self.may_finish.wait(TIMEOUT_SECONDS)
        return list(map(self._detect_image, images))

    def _detect_image(self, image):
        height, width = image.rgb.shape[:2]
        box = [0, 0, height, width] if image.proposals is None else image.proposals[0]
        outputs = {
            "boxes": np.array([[0, 0, height, width / 2], box], np.float32),
            "scores": np.array([0.75, image.rgb[0, 0, 0] / 512], np.float32),
            "classes": np.array([1, 2]),
            "count": 2 if image.rgb.any() else 0,
        }
        if self.has_masks:
            outputs["masks"] = np.tile(np.tri(28, dtype=np.float32), (2, 1, 1))
        return create_detections(outputs, CLASS_NAMES, CLASS_IDS, height, width)


def encode_base64(content):
    return {"b64": base64.b64encode(content).decode()}


def create_request():
    instance = encode_base64(encode_image(create_image()))
    return {"signature_name": "encoded_image", "instances": [instance]}


def send_request(method, url, **options):
    return urllib3.PoolManager(retries=False, timeout=TIMEOUT_SECONDS).request(
        method, url, **options
    )


def predict(url, request=None):
    return send_request("POST", f"{url}:predict", json=request or create_request())


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
