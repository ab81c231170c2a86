"""Loads `tfrcnn serve` from many clients, and compares it with the detector in one process.

Usage, on Linux: python -m benchmarks.serve_load [IMAGE_DIRECTORY] [--model MODEL]
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import urllib3

import tfrcnn
from tfrcnn.inference.payloads import create_predict_request
from tfrcnn.structures.detections import Detections

DEFAULT_IMAGES = Path(__file__).parents[2] / "shared/data/voc2007/JPEGImages"
IMAGE_COUNT = 16
BASELINE_FRACTION = 0.2  # of --seconds
MEMORY_SAMPLE_COUNT = 100


def repeat_until[Item](items: Sequence[Item], deadline: float, start: int = 0) -> Iterator[Item]:
    repeated = itertools.islice(itertools.cycle(items), start, None)
    return itertools.takewhile(lambda _: time.monotonic() < deadline, repeated)


def get_resident_megabytes(process_id: int) -> float:
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


def are_equal(actual: Detections, expected: Detections) -> bool:
    """Boxes are normalized in a response, which costs them a float32 rounding."""
    return (
        actual.labels == expected.labels
        and np.array_equal(actual.scores, expected.scores)
        and np.allclose(actual.boxes, expected.boxes, rtol=0, atol=1e-3)
    )


def measure_in_process(
    model: str, images: Sequence[bytes], seconds: float
) -> tuple[float, list[Detections]]:
    """Returns the images per second, and each image's detections."""
    detector = tfrcnn.load(model)
    results = detector.detect(images)
    start = time.monotonic()
    count = len(detector.detect(repeat_until(images, start + seconds)))
    return count / (time.monotonic() - start), results


def measure_server(
    model: str, cases: Sequence[tuple[bytes, Detections]], client_count: int, seconds: float
) -> tuple[float, list[bool], list[float]]:
    """Returns the images per second, whether each response was as expected, and memory samples."""
    command = [sys.executable, "-m", "tfrcnn.cli.serve", f"--model={model}", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, http = (
                server.stdout.readline().split()[-1],
                urllib3.PoolManager(maxsize=client_count),
            )
            images, expected = zip(*cases, strict=True)
            if not all(map(are_equal, tfrcnn.load(url).detect(images), expected, strict=True)):
                sys.exit("The server's detections differ from the in-process ones.")

            def post(body: str) -> bytes:
                return http.request("POST", f"{url}:predict", body=body).data

            # The clients share the server's cores, so they only send and compare bytes.
            bodies = [json.dumps(create_predict_request("encoded_image", [x])) for x in images]
            exchanges = [(body, post(body)) for body in bodies]
            start = time.monotonic()

            def run_client(index: int) -> list[bool]:
                repeated = repeat_until(exchanges, start + seconds, index)
                return [post(body) == response for body, response in repeated]

            with ThreadPoolExecutor(client_count) as pool:
                futures, memory = [pool.submit(run_client, n) for n in range(client_count)], []
                while wait(futures, timeout=seconds / MEMORY_SAMPLE_COUNT).not_done:
                    memory.append(get_resident_megabytes(server.pid))
            outcomes = [outcome for future in futures for outcome in future.result()]
            return len(outcomes) / (time.monotonic() - start), outcomes, memory
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="?", type=Path, default=DEFAULT_IMAGES)
    parser.add_argument("--model", default="voc")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()

    images = [path.read_bytes() for path in sorted(options.images.glob("*.jpg"))[:IMAGE_COUNT]]
    baseline, expected = measure_in_process(
        options.model, images, BASELINE_FRACTION * options.seconds
    )
    cases = list(zip(images, expected, strict=True))
    throughput, outcomes, memory = measure_server(
        options.model, cases, options.clients, options.seconds
    )
    # Measured before and after, since the machine's speed drifts.
    later_baseline, _ = measure_in_process(
        options.model, images, BASELINE_FRACTION * options.seconds
    )
    baseline = (baseline + later_baseline) / 2
    print(f"in process: {baseline:.1f} images/s")
    print(f"{options.clients} clients: {throughput:.1f} images/s ({throughput / baseline:.0%})")
    print(f"{outcomes.count(False)} of {len(outcomes)} responses differ from the in-process result")
    quarters = [f"{np.median(samples):.0f}" for samples in np.array_split(memory, 4)]
    print("the server's memory in MB, by quarter:", *quarters)


if __name__ == "__main__":
    main()
