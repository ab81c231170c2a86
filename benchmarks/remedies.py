"""Ablations: each setting's effect on mAP and time, from short runs of equal duration.

Usage: python -m benchmarks.remedies RECORDS WORK_DIR [TRAIN_SPLIT TEST_SPLIT]
A run that is already in WORK_DIR is not trained again.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import tfrcnn
from tfrcnn.data.records.reader import open_records
from tfrcnn.evaluation.metrics import score_detections

SEEDS, HALF_STEPS = (1, 2), 75
# The paper's parts on a small network: one map, crop and max-pool, two fc layers, hard NMS.
BASE = {
    "image.min_size": 256,
    "image.max_size": 352,
    "image.adapt_to_objects": False,
    "pyramid.enabled": False,
    "pooling.method": "crop_max",
    "head.kind": "fc",
    "head.fc_width": 512,
    "augment.scales": [1],
    "train.batch_size": 2,
    "train.steps": 2 * HALF_STEPS,
}
PYRAMID = {"pyramid.enabled": True, "pyramid.strides": [8, 16], "pyramid.outputs": None}
TRAINING_CHANGES = {
    "none": {},
    "feature pyramid": PYRAMID,
    "pyramid and group norm": PYRAMID | {"group_norm": True},
    "RoIAlign": {"pooling.method": "align"},
    "RoIAlign, legacy": {"pooling.method": "align_legacy"},
    "light head": {"head.kind": "light"},
    "hard example mining": {"head.hard_mining": True},
    "GIoU loss": {"head.box_loss": "giou"},
}
DETECTION_CHANGES = {
    "Soft-NMS": {"detections.nms": "soft"},
    "class-agnostic NMS": {"detections.class_agnostic": True},
    "tiles": {"tiles.size": 400},
}


def train_model(data, split, model_dir, overrides):
    """Returns the milliseconds per step in the second half."""
    if not (model_dir / "model.npz").exists():
        config = tfrcnn.load_config(
            overrides=BASE | overrides | {"train.checkpoint_every": HALF_STEPS}
        )
        tfrcnn.train(config, data, model_dir, split=split, val_split=[])
    rows = map(json.loads, (model_dir / "metrics.jsonl").read_text().splitlines())
    half, end = (row for row in rows if row["step"] % HALF_STEPS == 0)
    return 1000 * (end["seconds"] - half["seconds"]) / HALF_STEPS


def evaluate_model(model_dir, records, overrides):
    """Returns the mAP and the milliseconds per image."""
    detector = tfrcnn.load(model_dir, overrides)
    detector.detect([records.read_image(0)])
    start_time = time.perf_counter()
    detections = list(detector.detect_records(records))
    milliseconds = 1000 * (time.perf_counter() - start_time) / len(records)
    return 100 * score_detections(
        records.annotations, records.class_names, detections
    ).map, milliseconds


def main(data, work_dir, train_split="trainval", test_split="test"):
    records = open_records(data, test_split)
    print("| change | mAP | by seed | ms per step | ms per image |\n" + "|---" * 5 + "|")
    for name in TRAINING_CHANGES | DETECTION_CHANGES:
        trained, runs = name if name in TRAINING_CHANGES else "none", []
        for seed in SEEDS:
            model_dir = Path(work_dir, f"{trained} {seed}")
            step_ms = train_model(
                data, train_split, model_dir, TRAINING_CHANGES[trained] | {"train.seed": seed}
            )
            runs.append((*evaluate_model(model_dir, records, DETECTION_CHANGES.get(name)), step_ms))
        mean_ap, image_ms, step_ms = map(statistics.mean, zip(*runs, strict=True))
        by_seed = ", ".join(f"{run[0]:.1f}" for run in runs)
        print(
            f"| {name} | {mean_ap:.1f} | {by_seed} | {step_ms:.0f} | {image_ms:.0f} |", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
