"""Trains a detector. Running the same command again resumes it.

Usage: tfrcnn train --data RECORDS --model_dir DIR [--config PRESET|FILE] [--set KEY=VALUE]...
"""

import sys
from collections.abc import Sequence

from absl import flags

import tfrcnn
from tfrcnn.cli.command import Command
from tfrcnn.cli.shared_flags import define_data, define_overrides, parse_overrides

COMMAND = Command(__doc__)
FLAGS = COMMAND.flags
define_data(FLAGS, default_split="train")
flags.DEFINE_string(
    "model_dir",
    None,
    "The directory for the model, the checkpoints and the logs.",
    flag_values=FLAGS,
    required=True,
)
flags.DEFINE_string(
    "config",
    None,
    "A preset, a YAML file or a pipeline.config. Default: --init_from's, or faster_rcnn_small.",
    flag_values=FLAGS,
)
define_overrides(FLAGS)
flags.DEFINE_multi_string(
    "val_data", None, "The validation records, if they are not in --data.", flag_values=FLAGS
)
flags.DEFINE_list(
    "val_split",
    None,
    "Splits to validate on. Default: val, unless it shares images with the training splits.",
    flag_values=FLAGS,
)
flags.DEFINE_string(
    "labels",
    None,
    "A label map or a list of class names, to replace the one beside the records.",
    flag_values=FLAGS,
)
flags.DEFINE_string(
    "init_from", None, "A model to fine-tune; voc is the bundled one.", flag_values=FLAGS
)
flags.DEFINE_enum(
    "strategy",
    "auto",
    ["auto", "one_device", "mirrored", "multi_worker"],
    "The distribution strategy.",
    flag_values=FLAGS,
)


def train() -> None:
    overrides = parse_overrides(FLAGS.set)
    from tfrcnn.api.train import select_config  # imports TensorFlow, which --help does not need

    tfrcnn.train(
        select_config(FLAGS.config, overrides, FLAGS.init_from),
        FLAGS.data,
        FLAGS.model_dir,
        split=FLAGS.split,
        val_data=FLAGS.val_data,
        val_split=FLAGS.val_split,
        labels=FLAGS.labels,
        init_from=FLAGS.init_from,
        strategy=FLAGS.strategy,
    )


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(train, argv)


if __name__ == "__main__":
    sys.exit(main())
