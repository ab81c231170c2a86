"""Times training and detection on a GPU beside torchvision, and counts the compiled shapes.

Usage: python -m benchmarks.gpu_speed VOC_DIRECTORY [NETWORK...]
Without a GPU it prints the shape counts only.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import tfrcnn
from benchmarks import workload
from benchmarks.speed import run_module

NETWORKS = ("resnet50_fpn", "vgg16")
CASES = (("train", 2), ("train", 8), ("detect", 1), ("detect", 8))
# The second run of tfrcnn finds its compilations in the cache, as a resumed run does.
ENGINES = {
    "tfrcnn": "tfrcnn",
    "tfrcnn, cached": "tfrcnn",
    "torchvision": "torchvision",
    "torchvision, compiled": "torch.compile",
}
SAMPLE_COUNT = 96


def write_workload(source, work_dir):
    """Writes the records, and the first training images as files for torchvision."""
    from tfrcnn.data.records.reader import open_records
    from tfrcnn.structures.boxes import swap_box_axes

    tfrcnn.prepare(source, work_dir / "records")
    records, samples = open_records(work_dir / "records", "train"), []
    for index, annotation in enumerate(records.annotations[:SAMPLE_COUNT]):
        (work_dir / f"{index}.jpg").write_bytes(records.read_image(index))
        samples.append(
            {
                "path": f"{index}.jpg",
                "height": annotation.height,
                "width": annotation.width,
                "boxes": swap_box_axes(annotation.boxes).tolist(),
                "labels": annotation.classes.tolist(),
            }
        )
    (work_dir / "samples.json").write_text(json.dumps(samples))
    return records


def print_shape_counts(records):
    from tfrcnn.data.batch_shapes import measure_batch_shapes

    print("| preset | batch | compiled shapes | padding |\n" + "|---" * 4 + "|")
    for network in ("small", *workload.NETWORKS):
        for batch_size in (2, 8):
            config = tfrcnn.load_config(f"faster_rcnn_{network}", {"train.batch_size": batch_size})
            shapes, padding = measure_batch_shapes(records, config)
            print(f"| faster_rcnn_{network} | {batch_size} | {len(shapes)} | {padding:.0%} |")


def print_timings(networks, work_dir):
    print(
        "\n| network | task | batch | engine | images/s | tfrcnn's factor | first step, s "
        "| all shapes, s | peak GB |\n" + "|---" * 9 + "|"
    )
    for network in networks:
        for task, batch_size in CASES:
            rates = []
            for label, engine in ENGINES.items():
                result = run_module("gpu_engines", engine, task, network, batch_size, work_dir)
                rates.append(result["images_per_second"])
                print(
                    f"| {network} | {task} | {batch_size} | {label} | {rates[-1]:.0f} "
                    f"| {rates[0] / rates[-1]:.2f} | {result['first_step_seconds']:.0f} "
                    f"| {result['warm_up_seconds']:.0f} | {result['peak_gb']:.1f} |",
                    flush=True,
                )


def main(source, *networks):
    import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    tf.config.set_visible_devices([], "GPU")  # the engines' processes need all of its memory
    with tempfile.TemporaryDirectory() as work_dir:
        os.environ["XDG_CACHE_HOME"] = work_dir  # an empty compilation cache
        print_shape_counts(write_workload(source, Path(work_dir)))
        if gpus:
            print(f"\n{tf.config.experimental.get_device_details(gpus[0])['device_name']}")
            print_timings(networks or NETWORKS, work_dir)


if __name__ == "__main__":
    main(*sys.argv[1:])
