"""Times the bundled detector on a video file and on the same frames as decoded arrays.

Usage: python -m benchmarks.video_speed [VIDEO]
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import tfrcnn

DEFAULT_VIDEO = "../shared/data/video/car-detection.mp4"
WARMUP_FRAME_COUNT = 20
ROUNDS = 3  # the cases alternate, so that drift in the machine affects all of them


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def main(video: str = DEFAULT_VIDEO) -> None:
    detector = tfrcnn.load()
    frames = list(tfrcnn.read_video(video))
    detector.detect(frames[:WARMUP_FRAME_COUNT])
    with tempfile.TemporaryDirectory() as directory:
        json_path = Path(directory, "detections.jsonl")
        cases = {
            "decoded arrays": lambda: detector.detect(frames, min_score=0.5),
            "--json": lambda: tfrcnn.detect(detector, video, json_path=json_path),
            "--json --track --draw": lambda: tfrcnn.detect(
                detector, video, json_path=json_path, track=True, draw_dir=directory
            ),
        }
        rounds = [[*map(measure_seconds, cases.values())] for _ in range(ROUNDS)]
    seconds = dict(zip(cases, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    for name, duration in seconds.items():
        relative_speed = seconds["decoded arrays"] / duration
        print(f"{name:22} {len(frames) / duration:5.1f} frames/s  {relative_speed:4.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
