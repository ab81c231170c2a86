"""Computes the mAP of a model, or of any program's detections, and analyzes the errors.

Usage: tfrcnn evaluate --data DATA --model MODEL [--json FILE] [--report FILE.html]
       tfrcnn evaluate --data DATA --detections DIR|FILE [the same options]

DATA is records, or annotations in any format that `tfrcnn prepare` reads.
"""

import sys
from collections.abc import Sequence

from absl import flags

import tfrcnn
from tfrcnn.cli.command import Command, UsageError
from tfrcnn.cli.shared_flags import define_data, define_overrides, parse_overrides

COMMAND = Command(__doc__)
FLAGS = COMMAND.flags
STRING_FLAGS = {
    "model": "A training directory, a .keras file, an export or a server's URL.",
    "detections": "Instead of a model: a directory of comp4_det_test_CLASS.txt files, COCO results "
    "JSON or the JSON Lines of `tfrcnn detect`. --data then needs no images.",
    "json": "Write the metrics, the thresholds and the diagnosis to this file.",
    "report": "Write the diagnosis, with charts and example errors, to this HTML file.",
    "write_devkit": "Write the detections to this directory as comp4_det_test_CLASS.txt files.",
    "write_coco": "Write the detections to this file as COCO results JSON.",
    "labels": "The label map of a SavedModel from the Object Detection API.",
    "similar": "A YAML file of similar classes, with lines like `- [cat, dog]`. By default, VOC's.",
    "encoding": "The encoding of annotations that are not UTF-8 and declare none.",
    "coco_annotations": "The COCO annotation file whose image and category ids COCO results use. "
    "By default, the data's own ids.",
}
define_data(FLAGS, default_split="val")
flags.DEFINE_enum(
    "metric",
    "voc07",
    ["voc07", "voc12", "coco"],
    "voc07 (11-point AP), voc12 (area AP), or coco (the mean over IoU 0.5 to 0.95).",
    flag_values=FLAGS,
)
flags.DEFINE_enum(
    "iou_type",
    "bbox",
    ["bbox", "segm"],
    "Whether --metric coco compares boxes or masks.",
    flag_values=FLAGS,
)
for name, help_text in STRING_FLAGS.items():
    flags.DEFINE_string(name, None, help_text, flag_values=FLAGS)
flags.DEFINE_enum(
    "exif_boxes",
    None,
    ["upright", "stored"],
    "The orientation in which EXIF-rotated images were annotated, as for `tfrcnn prepare`.",
    flag_values=FLAGS,
)
flags.DEFINE_integer(
    "coco_cap",
    100,
    "How many detections of each image and class --metric coco counts.",
    flag_values=FLAGS,
)
define_overrides(FLAGS)


def run_evaluation() -> None:
    if (FLAGS.model is None) == (FLAGS.detections is None):
        raise UsageError("give either --model or --detections")
    evaluation = tfrcnn.evaluate(
        FLAGS.data,
        FLAGS.model,
        detections=FLAGS.detections,
        split=FLAGS.split,
        metric=FLAGS.metric,
        iou_type=FLAGS.iou_type,
        overrides=parse_overrides(FLAGS.set),
        labels=FLAGS.labels,
        similar=FLAGS.similar,
        encoding=FLAGS.encoding,
        exif_boxes=FLAGS.exif_boxes,
        coco_annotations=FLAGS.coco_annotations,
        coco_cap=FLAGS.coco_cap,
        json_path=FLAGS.json,
        report_path=FLAGS.report,
        devkit_dir=FLAGS.write_devkit,
        coco_path=FLAGS.write_coco,
    )
    evaluation.print()


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(run_evaluation, argv)


if __name__ == "__main__":
    sys.exit(main())
