"""Writes the fixtures in `version_1/`. It runs on commit cfbf0e3 only, whose formats they have.

Usage, in a checkout of that commit: PYTHONPATH=. python write_version_1.py OUTPUT_DIRECTORY
"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

import keras
import numpy as np
from PIL import Image

import tfrcnn
from tfrcnn.demonstration.shapes import draw_data_set
from tfrcnn.models.folder import load_model, save_model
from tfrcnn.presets import format_config
from tfrcnn.training.checkpoints import Checkpoints
from tfrcnn.training.keeper import Keeper

TINY = {
    "backbone.weights": "none",
    "image.min_size": 64,
    "image.max_size": 96,
    "pyramid.strides": [4, 8],
    "pyramid.outputs": 2,
    "pyramid.channels": 8,
    "rpn.channels": 8,
    "rpn.samples": 32,
    "proposals.train_before_nms": 100,
    "proposals.train_after_nms": 30,
    "proposals.test_before_nms": 100,
    "proposals.test_after_nms": 20,
    "pooling.size": 3,
    "head.light_channels": 4,
    "head.light_width": 16,
    "head.fc_width": 16,
    "head.samples": 16,
    "detections.max_per_image": 10,
    "optimizer.warmup_steps": 2,
    "optimizer.learning_rate": 0.005,
    "precision": "float32",
}
RESUMABLE = {
    "optimizer.average_decay": 0.9,
    "head.dropout": 0.2,
    "augment.color": 0.2,
    "train.steps": 43,
    "train.checkpoint_every": 40,
}
PROPOSALS = np.array([[4, 4, 60, 50], [30, 20, 120, 90], [0, 40, 70, 95]], np.float32)


def create_config(overrides):
    return tfrcnn.load_config("faster_rcnn_small", TINY | overrides)


def write_records():
    with tempfile.TemporaryDirectory() as source:
        images = draw_data_set(Path(source), {"train": 8, "val": 2})
        tfrcnn.prepare(source, "records")
        image = Image.open(images["val"][0]).resize((128, 96))
    image.save("image.png")
    Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 64 + 9000).save("image_16_bit.png")
    tfrcnn.propose("records", "records_with_proposals", count=20)


def write_interrupted_run():
    """`run` is interrupted at step 40. `resumed_state.npz` is its state at step 43."""
    config, save_checkpoint = create_config(RESUMABLE), Keeper.save_checkpoint
    Path("config.yaml").write_text(format_config(config))

    def save_and_interrupt(keeper, position):
        save_checkpoint(keeper, position)
        raise KeyboardInterrupt

    with (
        mock.patch.object(Keeper, "save_checkpoint", save_and_interrupt),
        suppress(KeyboardInterrupt),
    ):
        tfrcnn.train(config, "records", "run")
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree("run", directory, dirs_exist_ok=True)
        tfrcnn.train(config, "records", directory)
        arrays = Checkpoints(directory).newest().arrays
    weights = {name: array for name, array in arrays.items() if not name.startswith("optimizer/")}
    np.savez_compressed("resumed_state.npz", **weights)


def write_multi_stage_runs():
    shallow = {"pyramid.strides": [2, 4], "train.steps": 8}
    tfrcnn.train(create_config(shallow | {"train.alternating": True}), "records", "alternating_run")
    svm = shallow | {"proposals.source": "given", "head.classifier": "svm", "head.kind": "fc"}
    tfrcnn.train(create_config(svm), "records_with_proposals", "svm_run")


def write_models():
    load_model("run").save("faster_rcnn.keras")
    load_model("svm_run").save("fast_rcnn.keras")
    # Two levels of one stride, of which version 1 pools large RoIs from the second.
    keras.utils.set_random_seed(0)
    overrides = {"backbone.name": "resnet18", "pyramid.strides": [4, 4], "group_norm": True}
    model = tfrcnn.build(create_config(overrides | {"anchors.sizes": [128, 256]}), ["cat", "dog"])
    for layer in (model.rpn.objectness, model.head.scores):
        layer.kernel.assign(layer.kernel * 10)
    save_model(model, "repeated_stride_model")
    model.save("repeated_stride.keras")
    tfrcnn.export("run", "export")


def write_detections():
    expected = {}
    for name in ("run", "alternating_run", "svm_run", "repeated_stride_model", "export"):
        detector, images = tfrcnn.load(name), ["image.png", "image_16_bit.png"]
        results = detector.detect(images, proposals=[PROPOSALS] * 2 if name == "svm_run" else ())
        expected[name] = {
            image: {"boxes": r.boxes.tolist(), "scores": r.scores.tolist(), "labels": r.labels}
            for image, r in zip(images, results, strict=True)
        }
    Path("detections.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with chdir(sys.argv[1]):
        write_records()
        write_interrupted_run()
        write_multi_stage_runs()
        write_models()
        write_detections()
        for path in [*Path().rglob("tensorboard")]:
            shutil.rmtree(path)
        for path in [*Path().rglob(".lock")]:
            path.unlink()
