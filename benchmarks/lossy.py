"""Trains briefly, runs `export --optimize`, and times the result beside the float32 peers.

Usage: python -m benchmarks.lossy RECORDS IMAGE_DIR WORK_DIR [NETWORK...]
A model or an export that is already in WORK_DIR is reused.
"""

import subprocess
import sys
from pathlib import Path

from benchmarks.speed import HEADER, compare_engines, run_engine
from benchmarks.workload import MAX_SIZE, MIN_SIZE

SHORT_RUN = [
    f"image.min_size={MIN_SIZE}",
    f"image.max_size={MAX_SIZE}",
    "backbone.frozen_stages=4",
    "train.steps=120",
    "train.batch_size=1",
    "optimizer.reference_batch=1",
    "optimizer.schedule=cosine",
    "optimizer.warmup_steps=20",
    "optimizer.clip_norm=10",
]
RECIPES = {
    "vgg16": ["anchors=auto", "optimizer.learning_rate=0.002"],
    "resnet50_fpn": [
        "optimizer.name=adamw",
        "optimizer.learning_rate=0.0002",
        "optimizer.backbone_rate_factor=0.05",
    ],
}


def run_command(command, *arguments):
    subprocess.run(
        [sys.executable, "-m", f"tfrcnn.cli.{command}", *map(str, arguments)], check=True
    )


def train_and_export(data, network, work_dir):
    model, export = Path(work_dir, network), Path(work_dir, f"{network}_optimized")
    overrides = [f"--set={override}" for override in SHORT_RUN + RECIPES[network]]
    paths = [f"--data={data}", f"--model_dir={model}", "--val_split="]
    if not (model / "model.npz").exists():
        run_command("train", f"--config=faster_rcnn_{network}", *paths, *overrides)
    if not export.exists():
        run_command(
            "export", "--model", model, "--export_dir", export, "--optimize", "--data", data
        )


def main(data, image_dir, work_dir, *networks):
    for network in networks or RECIPES:
        train_and_export(data, network, work_dir)
        run_engine("write_onnx", network, image_dir, work_dir)
        print(HEADER)
        compare_engines(
            ("optimized", "onnxruntime", "openvino"), "detect", network, image_dir, work_dir
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
