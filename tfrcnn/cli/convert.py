"""Converts the state dict of torchvision's Faster R-CNN or Mask R-CNN into a model directory.

Usage: tfrcnn convert --config PRESET --weights FILE --model_dir DIR [--labels FILE]
"""

import sys
from collections.abc import Sequence

from absl import flags

import tfrcnn
from tfrcnn.cli.command import Command
from tfrcnn.cli.shared_flags import define_overrides, parse_overrides

COMMAND = Command(__doc__)
FLAGS = COMMAND.flags
flags.DEFINE_string(
    "config",
    None,
    "The file's network: faster_rcnn_resnet50_fpn, faster_rcnn_mobilenet_fpn, "
    "faster_rcnn_mobilenet_320_fpn, mask_rcnn_resnet50_fpn or a YAML file.",
    flag_values=FLAGS,
    required=True,
)
flags.DEFINE_string(
    "weights", None, "A .pth or .safetensors file.", flag_values=FLAGS, required=True
)
flags.DEFINE_string("model_dir", None, "The directory to write.", flag_values=FLAGS, required=True)
flags.DEFINE_string(
    "labels",
    None,
    "A label map, or one class name per line. A file with 91 outputs gets COCO's names without it.",
    flag_values=FLAGS,
)
define_overrides(FLAGS)


def run_convert() -> None:
    config = tfrcnn.load_config(FLAGS.config, parse_overrides(FLAGS.set))
    tfrcnn.convert(config, FLAGS.weights, FLAGS.model_dir, FLAGS.labels)


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(run_convert, argv)


if __name__ == "__main__":
    sys.exit(main())
