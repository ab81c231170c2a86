"""Copies records and adds proposals, which R-CNN, SPPnet and Fast R-CNN train on.

Usage: tfrcnn propose --data RECORDS --output RECORDS [--model MODEL_DIR] [--count N]
Running the same command again resumes it.
"""

import sys
from collections.abc import Sequence

from absl import flags

import tfrcnn
from tfrcnn.cli.command import Command

COMMAND = Command(__doc__)
FLAGS = COMMAND.flags
flags.DEFINE_multi_string("data", None, "The records to read.", flag_values=FLAGS, required=True)
flags.DEFINE_string("output", None, "The directory to write.", flag_values=FLAGS, required=True)
flags.DEFINE_string(
    "model", None, "A training directory whose RPN replaces Selective Search.", flag_values=FLAGS
)
flags.DEFINE_integer(
    "count", 2000, "Maximum number of proposals per image.", lower_bound=1, flag_values=FLAGS
)


def run_propose() -> None:
    tfrcnn.propose(FLAGS.data, FLAGS.output, model=FLAGS.model, count=FLAGS.count)


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(run_propose, argv)


if __name__ == "__main__":
    sys.exit(main())
