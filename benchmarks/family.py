"""Trains the five recipes with one small backbone, and tabulates their mAP and speed.

Usage: python -m benchmarks.family RECORDS WORK_DIR [TRAIN_SPLIT TEST_SPLIT]
Results that are already in WORK_DIR are reused.
"""

import logging
import statistics
import sys
import time
from pathlib import Path

import tfrcnn
from tfrcnn.checkpoint.model_directory import load_model
from tfrcnn.data.records.reader import open_records
from tfrcnn.evaluation.metrics import MATCH_IOU, compute_best_ious, score_detections
from tfrcnn.evaluation.tables import GroundTruthTable
from tfrcnn.exporting.options import ExportOptions
from tfrcnn.exporting.preview import PreviewDetector
from tfrcnn.models.fusion import compute_low_rank_factors

SMALL = {
    "backbone.name": "mobilenet_v3_large",
    "backbone.frozen_stages": 3,
    "image.min_size": 384,
    "image.max_size": 512,
    "head.fc_width": 512,
    "head.dropout": 0,
    "head.smooth_l1_knee": 0.111,
    "optimizer.name": "adamw",
    "optimizer.learning_rate": 5e-4,
    "optimizer.backbone_rate_factor": 0.2,
    "optimizer.schedule": "cosine",
    "optimizer.warmup_steps": 20,
    "train.steps": 200,
}
PRECOMPUTED = {"proposals.train_after_nms": 300, "proposals.test_after_nms": 300}
RPN = {"anchors": "auto", "rpn.channels": 128, "proposals.train_after_nms": 500}
RPN |= {"proposals.train_before_nms": 3000, "proposals.test_before_nms": 3000}
RECIPES = {
    "rcnn_vgg16": PRECOMPUTED
    | {"pooling.warp_size": 64, "pooling.warp_context": 8, "pooling.size": 4},
    "sppnet_vgg16": PRECOMPUTED,
    "fast_rcnn_vgg16": PRECOMPUTED,
    "faster_rcnn_vgg16_alternating": RPN | {"train.steps": 480},
    "faster_rcnn_vgg16": RPN,
}


def train_recipe(preset, data, split, model_dir):
    """Returns the duration in seconds."""
    if not (duration_file := model_dir / "seconds.txt").exists():
        start_time = time.perf_counter()
        config = tfrcnn.load_config(preset, SMALL | RECIPES[preset])
        tfrcnn.train(config, data, model_dir, split=split, val_split=[])
        duration_file.write_text(f"{time.perf_counter() - start_time:.0f}")
    return duration_file.read_text()


def evaluate_recipe(model_dir, records, regress=True, svd=False):
    """Returns the mAP, the milliseconds per image, and the oracle mAP of the proposals."""
    model = load_model(model_dir, {"detections.regress": regress})
    options = ExportOptions(svd_factors=compute_low_rank_factors(model) if svd else None)
    detector = PreviewDetector(model, options)
    next(detector.detect_records(records))
    start_time = time.perf_counter()
    detections = list(detector.detect_records(records))
    milliseconds = 1000 * (time.perf_counter() - start_time) / len(records)
    mean_ap = 100 * score_detections(records.annotations, records.class_names, detections).map
    return mean_ap, milliseconds, compute_oracle_map(records, detections)


def compute_oracle_map(records, detections):
    """Returns the 11-point mAP of a classifier that selects exactly the matching proposals."""
    _, ious = compute_best_ious(records.annotations, [result.proposals for result in detections])
    is_recalled = ious[:, -1] >= MATCH_IOU
    ground_truth = GroundTruthTable.from_annotations(records.annotations)
    classes = ground_truth.class_indices[ground_truth.is_counted]
    return 100 * statistics.mean(
        (int(10 * is_recalled[classes == index].mean()) + 1) / 11 for index in {*classes}
    )


def main(data, work_dir, train_split="train", test_split="test"):
    logging.getLogger("tfrcnn").addHandler(logging.StreamHandler())
    logging.getLogger("tfrcnn").setLevel(logging.INFO)
    if not (proposal_records := Path(work_dir, "records")).exists():
        tfrcnn.propose(data, proposal_records)
    records = open_records(proposal_records, test_split)
    print("| recipe | oracle | mAP | without regression | with SVD | training s | ms | with SVD |")
    print("|---" * 8 + "|")
    for preset in RECIPES:
        model_dir = Path(work_dir, preset)
        seconds = train_recipe(preset, proposal_records, train_split, model_dir)
        mean_ap, milliseconds, oracle_map = evaluate_recipe(model_dir, records)
        unregressed_map, *_ = evaluate_recipe(model_dir, records, regress=False)
        svd_map, svd_milliseconds, _ = evaluate_recipe(model_dir, records, svd=True)
        print(
            f"| `{preset}` | {oracle_map:.1f} | {mean_ap:.1f} | {unregressed_map:.1f} "
            f"| {svd_map:.1f} | {seconds} | {milliseconds:.0f} | {svd_milliseconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
