"""Times the small preset on inputs and interfaces that it was not tuned to.

Usage: python -m benchmarks.wide MODEL_DIR RECORDS IMAGE_DIR
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

import tfrcnn
from benchmarks.workload import read_images
from tfrcnn.checkpoint.model_directory import read_config
from tfrcnn.config.loading import override
from tfrcnn.models.fusion import InferenceModel

IMAGE_SIZES = {"thumbnails": (64, 48), "photos": (500, 375), "12-megapixel photos": (4000, 3000)}
IMAGES_PER_DIRECTORY = 48
CROWDED = {"detections.max_per_image": 1000, "proposals.test_after_nms": 1000}


def print_timing(name, call, image_count=1, repeats=3):
    call()
    seconds = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start_time)
    print(f"| {name} | {1000 * statistics.median(seconds) / image_count:.0f} |", flush=True)


def create_command(*arguments):
    return lambda: subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True
    )


def main(model_dir, data, image_dir, work_dir):
    images, version = read_images(image_dir), tfrcnn.export(model_dir, work_dir / "export")
    export = tfrcnn.load(version)
    print("| task | ms per image, or per command |\n|---|---|")
    for name, size in IMAGE_SIZES.items():
        (directory := work_dir / name).mkdir()
        for index in range(IMAGES_PER_DIRECTORY):
            image = Image.fromarray(images[index % len(images)]).resize(size)
            image.save(directory / f"{index}.jpg", quality=92)
        print_timing(
            f"a directory of {name}",
            lambda f=directory: tfrcnn.detect(export, f),
            IMAGES_PER_DIRECTORY,
            2,
        )
    large = tf.constant([(directory / "0.jpg").read_bytes()])
    print_timing(
        "`encoded_image`, 12 megapixels", lambda: export.call_signature("encoded_image", large)
    )
    for size in (1, 16):
        batch = tf.constant(np.resize(images, [size, *images[0].shape]))
        print_timing(
            f"`serving_default`, {size}",
            lambda b=batch: export.call_signature("serving_default", b),
            size,
        )

    config = override(read_config(model_dir), {"detections.min_score": 0})
    for name, classes, overrides in [
        ("80 classes", 80, {}),
        ("1,000 classes", 1000, {}),
        ("1,000 proposals and detections", 20, CROWDED),
    ]:
        model = tfrcnn.build(override(config, overrides), [str(n) for n in range(classes)])
        detect = InferenceModel(model).detect
        print_timing(f"{name}, untrained", lambda detect=detect: detect(images[0][None]))
    image_count = len(tfrcnn.evaluate(data, export).annotations)
    print_timing("`evaluate`", lambda: tfrcnn.evaluate(data, export), image_count, repeats=1)

    print_timing("importing TensorFlow", create_command("-c", "import tensorflow"))
    for name, model in [("export", version), ("model directory", model_dir), ("bundled", "voc")]:
        detect = create_command(
            "-m", "tfrcnn.cli.detect", "--model", model, work_dir / "photos/0.jpg"
        )
        print_timing(f"`tfrcnn detect`, one photo, {name}", detect)
    train = ["-m", "tfrcnn.cli.train", "--data", data, "--set=train.steps=1", "--val_split="]
    first_step = lambda: create_command(*train, "--model_dir", tempfile.mkdtemp(dir=work_dir))()  # noqa: E731
    print_timing("`tfrcnn train`, one step and its checkpoint", first_step, repeats=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(*sys.argv[1:], Path(temporary))
