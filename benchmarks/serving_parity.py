"""Scores one model through every path: the checkpoint, each signature, ONNX and `serve`.

Usage: python -m benchmarks.serving_parity MODEL RECORDS [SPLIT]
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tfrcnn
from tfrcnn.inference import interface
from tfrcnn.inference.detector import DecodedImage, Detector, get_first_row
from tfrcnn.inference.payloads import encode_example
from tfrcnn.structures.detections import Detections


class StringSignatureDetector(Detector):
    """Passes a record's encoded image to one of the string signatures of a SavedModel."""

    def __init__(self, detector: Any, signature: str, serialize: Callable[[Any], bytes]) -> None:
        self._detector, self._signature, self._serialize = detector, signature, serialize
        self.class_names = detector.class_names

    def _detect_batch(self, images: Sequence[DecodedImage]) -> list[Detections]:
        (image,) = images
        outputs = self._detector.call_signature(self._signature, [self._serialize(image.source)])
        return [interface.parse_signature_outputs(get_first_row(outputs), *image.rgb.shape[:2])]


def main(model: str, records: str, split: str = "val") -> None:
    with tempfile.TemporaryDirectory() as directory:
        saved_model = tfrcnn.load(tfrcnn.export(model, Path(directory, "saved_model")))
        onnx = tfrcnn.load(tfrcnn.export(model, Path(directory, "onnx"), format="onnx"))
    with tfrcnn.serve(saved_model, port=0) as server:
        sources = {
            "checkpoint": model,
            "serving_default": saved_model,
            "encoded_image": StringSignatureDetector(saved_model, "encoded_image", bytes),
            "tf_example": StringSignatureDetector(saved_model, "tf_example", encode_example),
            "ONNX Runtime": onnx,
            "tfrcnn serve": server.url,
        }
        for name, source in sources.items():
            print(f"{name:16}{100 * tfrcnn.evaluate(records, source, split=split).map:.3f} mAP")


if __name__ == "__main__":
    main(*sys.argv[1:])
