"""Exports a model as the next numbered version under a base directory.

Usage: tfrcnn export --model MODEL --export_dir BASE [--format saved_model|onnx|litert]
           [--device cpu|gpu] [--xla] [--set KEY=VALUE]...
       To trade accuracy for speed, add [--svd] [--bfloat16|--float16]
       or --optimize --data RECORDS
"""

import sys
from collections.abc import Sequence
from functools import partial

from absl import flags

import tfrcnn
from tfrcnn.cli.command import Command
from tfrcnn.cli.shared_flags import define_data, define_overrides, parse_overrides
from tfrcnn.utils.text import escape_text

COMMAND = Command(__doc__)
FLAGS = COMMAND.flags
define_string = partial(flags.DEFINE_string, flag_values=FLAGS)
define_bool = partial(flags.DEFINE_bool, flag_values=FLAGS)

define_string("model", None, "A training directory, a .keras file or voc.", required=True)
define_string("export_dir", None, "The base directory that a server watches.", required=True)
flags.DEFINE_enum(
    "format",
    None,
    ["saved_model", "onnx", "litert"],
    "TF Serving loads saved_model; litert is int8. The default is saved_model, or the format "
    "that --optimize finds.",
    flag_values=FLAGS,
)
flags.DEFINE_enum("device", "cpu", ["cpu", "gpu"], "What the export runs on.", flag_values=FLAGS)
define_bool("xla", False, "With --device gpu: run the model compiled by XLA, in batches.")
define_overrides(FLAGS)
define_bool("svd", False, "Truncate the fully connected layers of the box head by SVD.")
define_bool("bfloat16", False, "Compute in bfloat16.")
define_bool("float16", False, "With --xla: compute in float16.")
define_bool("optimize", False, "Measure the lossy options on --data and keep the fastest.")
define_data(FLAGS, default_split="val", required=False)
flags.DEFINE_float(
    "max_loss", 1, "The points of mAP that --optimize may lose.", lower_bound=0, flag_values=FLAGS
)


def run_export() -> None:
    from tfrcnn.exporting.instructions import format_instructions

    options: dict = {name: FLAGS[name].value for name in FLAGS if name != "set"}
    version_directory = tfrcnn.export(**options, overrides=parse_overrides(FLAGS.set))
    instructions = format_instructions(version_directory, FLAGS.device, FLAGS.xla)
    print(escape_text(f"Wrote {version_directory}\n{instructions}", keep="\n"))


def main(argv: Sequence[str] | None = None) -> int:
    return COMMAND.run(run_export, argv)


if __name__ == "__main__":
    sys.exit(main())
