"""Times `tfrcnn detect` on one image in a new process, for each form of the bundled detector.

Usage: python -m benchmarks.cold_start [IMAGE]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tfrcnn

DEFAULT_IMAGE = "../shared/data/voc2007/JPEGImages/000007.jpg"
RUN_COUNT = 3


def time_detect_command(model: str, image: str) -> float:
    command = [sys.executable, "-m", "tfrcnn.cli", "detect", "--model", model, image]
    start_time = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start_time


def main(image: str = DEFAULT_IMAGE) -> None:
    with tempfile.TemporaryDirectory() as directory:
        models = {"checkpoint": "voc"} | {
            name: tfrcnn.export("voc", Path(directory, name), format=name)
            for name in ("saved_model", "onnx")
        }
        for name, model in models.items():
            seconds = statistics.median(time_detect_command(model, image) for _ in range(RUN_COUNT))
            print(f"{name:12}{seconds:5.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
