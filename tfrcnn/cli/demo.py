"""Trains on a synthetic data set, and writes drawn detections, a report and a SavedModel.

Usage: tfrcnn demo [--output DIR]
"""

import sys
from collections.abc import Sequence

from absl import flags

import tfrcnn
from tfrcnn.cli.command import Command

COMMAND = Command(__doc__)
FLAGS = COMMAND.flags
flags.DEFINE_string("output", "demo_output", "The output directory.", flag_values=FLAGS)
flags.DEFINE_float("minutes", 2, "The training duration.", flag_values=FLAGS)


def demo() -> None:
    tfrcnn.demo(FLAGS.output, FLAGS.minutes)


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(demo, argv)


if __name__ == "__main__":
    sys.exit(main())
