"""Detects objects in images and videos. Boxes are x1 y1 x2 y2 in pixels of the upright image.

Usage: tfrcnn detect [--model MODEL] [--min_score S] [--json FILE] [--draw DIR] IMAGE|DIR|VIDEO...
"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

import tfrcnn
from tfrcnn import bundled
from tfrcnn.cli.command import Command, UsageError
from tfrcnn.cli.shared_flags import define_overrides, parse_overrides
from tfrcnn.utils.errors import InputError
from tfrcnn.utils.text import escape_text

if TYPE_CHECKING:
    from tfrcnn.api.detect import FileResult
    from tfrcnn.inference.video_detection import VideoSummary

COMMAND = Command(__doc__, takes_arguments=True)
FLAGS = COMMAND.flags
flags.DEFINE_string(
    "model",
    None,
    "A training directory, a .keras file, an export, or a URL such as "
    "http://localhost:8501/v1/models/detector or grpc://localhost:8500/detector. "
    "By default, the bundled detector for the 20 classes of PASCAL VOC.",
    flag_values=FLAGS,
)
flags.DEFINE_string(
    "labels", None, "The label map of an Object Detection API SavedModel.", flag_values=FLAGS
)
flags.DEFINE_float(
    "min_score", 0.5, "The confidence threshold.", lower_bound=0, upper_bound=1, flag_values=FLAGS
)
flags.DEFINE_string(
    "thresholds",
    None,
    "A JSON file with a threshold for each class, such as the output of `evaluate --json`.",
    flag_values=FLAGS,
)
flags.DEFINE_list("classes", None, "The class names to keep. By default, all.", flag_values=FLAGS)
flags.DEFINE_string("json", None, "A file for the results, as JSON Lines.", flag_values=FLAGS)
flags.DEFINE_string(
    "draw", None, "A directory for copies of the inputs with the detections.", flag_values=FLAGS
)
flags.DEFINE_string(
    "write_annotations",
    None,
    "A new directory for a data set of the images and their detections, to correct and train on.",
    flag_values=FLAGS,
)
flags.DEFINE_string(
    "annotation_format",
    None,
    "The format of --write_annotations: voc (the default), coco or yolo.",
    flag_values=FLAGS,
)
flags.DEFINE_bool("track", False, "Adds track ids to a video's detections.", flag_values=FLAGS)
define_overrides(FLAGS)


def detect(*paths: str) -> None:
    if not paths:
        raise UsageError("name at least one image, directory or video")
    results = tfrcnn.detect(
        bundled.DIRECTORY if FLAGS.model is None else FLAGS.model,
        paths,
        min_score=FLAGS.min_score,
        thresholds=FLAGS.thresholds,
        classes=FLAGS.classes or None,
        json_path=FLAGS.json,
        draw_dir=FLAGS.draw,
        write_annotations=FLAGS.write_annotations,
        annotation_format=FLAGS.annotation_format,
        track=FLAGS.track,
        labels=FLAGS.labels,
        overrides=parse_overrides(FLAGS.set),
        on_result=_print_result,
    )
    if failure_count := len(results.failures):
        file_count = failure_count + len(results.detections) + len(results.videos)
        raise InputError(f"could not read {failure_count} of {file_count} files.")


def _print_result(path: str, result: FileResult) -> None:
    if isinstance(result, InputError):
        print(f"error: {escape_text(result)}", file=sys.stderr)
        return
    if isinstance(result, tfrcnn.Detections):
        heading, *rows = _format_detections(result)
    else:
        heading, *rows = _format_video_summary(result)
    print(*map(escape_text, [f"{path}: {heading}", *rows]), sep="\n", flush=True)


def _format_detections(detections: tfrcnn.Detections) -> list[str]:
    threshold = "their class's threshold" if FLAGS.thresholds else f"{FLAGS.min_score:g}"
    return [f"{len(detections)} found with a score of {threshold} or more"] + [
        f"  {score:.2f} {''.join(f'{value:6.0f}' for value in box)}  {label}"
        for score, box, label in zip(
            detections.scores, detections.boxes, detections.labels, strict=True
        )
    ]


def _format_video_summary(summary: VideoSummary) -> list[str]:
    counts = summary.detection_counts
    tracks = "" if summary.track_count is None else f", {summary.track_count:,} tracks"
    return [f"{summary.frame_count:,} frames, {counts.total():,} detections{tracks}"] + [
        f"  {count:8,}  {label}" for label, count in counts.most_common()
    ]


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(detect, argv)


if __name__ == "__main__":
    sys.exit(main())
