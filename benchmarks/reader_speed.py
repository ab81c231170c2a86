"""Times `tfrcnn.prepare` on one data set in each annotation format, and on ten times as much.

Each image is a 500 x 375 JPEG of about VOC's file size, with 8 boxes. The import of TensorFlow is
not timed.

Usage: python -m benchmarks.reader_speed [IMAGE_COUNT]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import tfrcnn
from data_prep.images import load_training_decoder
from tests.data_prep.format_writers import CLASSES, WRITERS

IMAGE_SIZE = (500, 375)
OBJECTS = [(CLASSES[index % 2], 40 * index, 30, 40 * index + 90, 200) for index in range(8)]


def write_source(directory: Path, format_name: str, image_count: int) -> None:
    """Writes the annotations, and one image under `image_count` names."""
    stems = [f"{index:06}" for index in range(image_count)]
    WRITERS[format_name](directory, dict.fromkeys(stems, OBJECTS), IMAGE_SIZE)
    texture = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)
    first_image = directory / f"{stems[0]}.jpg"
    Image.fromarray(texture).resize(IMAGE_SIZE).save(first_image, quality=85)
    for stem in stems[1:]:
        (directory / f"{stem}.jpg").hardlink_to(first_image)


def measure_throughput(format_name: str, image_count: int) -> float:
    """Returns images per second."""
    with tempfile.TemporaryDirectory() as scratch:
        write_source(Path(scratch, "source/train"), format_name, image_count)
        start = time.perf_counter()
        summary = tfrcnn.prepare(Path(scratch, "source"), Path(scratch, "records"))
        return summary.splits["train"].images / (time.perf_counter() - start)


def main(image_count: int = 300) -> None:
    load_training_decoder()
    counts = (image_count, 10 * image_count)
    print("| format |", " | ".join(f"images/s, {count:,} images" for count in counts), "|")
    print("|---|---|---|")
    for format_name in WRITERS:
        rates = (f"{measure_throughput(format_name, count):,.0f}" for count in counts)
        print(f"| {format_name} |", " | ".join(rates), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
