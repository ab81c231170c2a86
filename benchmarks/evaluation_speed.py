"""Times `tfrcnn evaluate` on generated detections, from a file in each format.

Usage: python -m benchmarks.evaluation_speed [--images 6600]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import tfrcnn
from tfrcnn.data.records.label_map import format_label_map
from tfrcnn.data.records.schema import serialize_example
from tfrcnn.data.records.tfrecord import frame_record
from tfrcnn.structures.annotation import Annotation
from tfrcnn.structures.boxes import swap_box_axes
from tfrcnn.structures.detections import Detections

CLASS_NAMES = [f"class{index}" for index in range(20)]
DETECTIONS_PER_IMAGE = 100
IMAGE_SIZE = 500


def generate_image(index: int, rng: np.random.Generator) -> tuple[Annotation, Detections]:
    """Returns one to five objects, and detections near them, a third with a random class."""
    count = rng.integers(1, 6)
    corners = rng.uniform(0, 299, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(60, 200, (count, 2))]).astype(np.float32)
    classes = rng.integers(len(CLASS_NAMES), size=count)
    annotation = Annotation(
        image_id=f"{index:06}",
        filename=f"{index:06}.jpg",
        height=IMAGE_SIZE,
        width=IMAGE_SIZE,
        boxes=boxes,
        classes=classes + 1,
        difficult=rng.random(count) < 0.1,
        crowd=np.zeros(count, bool),
    )
    targets = rng.integers(count, size=DETECTIONS_PER_IMAGE)
    random_classes = rng.integers(len(CLASS_NAMES), size=len(targets))
    predicted = np.where(rng.random(len(targets)) < 1 / 3, random_classes, classes[targets])
    detections = Detections(
        boxes=swap_box_axes(boxes[targets]) + rng.uniform(-30, 30, (len(targets), 4)),
        scores=np.sort(rng.random(len(targets), np.float32))[::-1],
        labels=[CLASS_NAMES[class_index] for class_index in predicted],
        width=IMAGE_SIZE,
        height=IMAGE_SIZE,
    )
    return annotation, detections


def write_inputs(directory: Path, image_count: int) -> None:
    """Writes records without pixels, and the same detections in the three formats."""
    rng = np.random.default_rng(0)
    (directory / "label_map.pbtxt").write_text(format_label_map(CLASS_NAMES))
    with (
        open(directory / "val.record", "wb") as records,
        open(directory / "detections.jsonl", "w") as lines,
    ):
        for index in range(image_count):
            annotation, detections = generate_image(index, rng)
            records.write(frame_record(serialize_example(annotation, b"", CLASS_NAMES)))
            print(json.dumps({"image": annotation.filename} | detections.to_dict()), file=lines)
    tfrcnn.evaluate(
        directory,
        detections=directory / "detections.jsonl",
        devkit_dir=directory / "devkit",
        coco_path=directory / "coco.json",
    )


def measure_cpu_seconds(directory: Path, *flags: str) -> float:
    """Runs the command in a new process, so that its start is included."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "tfrcnn.cli.evaluate", f"--data={directory}", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=6600)
    image_count = parser.parse_args().images
    with tempfile.TemporaryDirectory() as name:
        write_inputs(directory := Path(name), image_count)
        print(f"CPU seconds for {image_count * DETECTIONS_PER_IMAGE:,} detections")
        for source, metric in [
            ("devkit", "voc07"),
            ("detections.jsonl", "voc07"),
            ("coco.json", "voc07"),
            ("coco.json", "coco"),
        ]:
            flags = [f"--detections={directory / source}", f"--metric={metric}"]
            print(f"{source:18}{metric:7}{measure_cpu_seconds(directory, *flags):5.1f}")


if __name__ == "__main__":
    main()
